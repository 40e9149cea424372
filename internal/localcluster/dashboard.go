package localcluster

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tropopause/tropopause/internal/localcluster/spec"
	"github.com/tropopause/tropopause/internal/manifest"
	"github.com/tropopause/tropopause/internal/process"
)

const (
	dashboardPortFlag = "--dashboard-port="
	viewerAccount     = "tropopause-dashboard-viewer"
	// linkLifetime outlasts any likely run. The token can do nothing but view.
	linkLifetime = 30 * 24 * time.Hour
)

const viewer = `apiVersion: v1
kind: ServiceAccount
metadata: {name: ` + viewerAccount + `, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: "tropopause:` + viewerAccount + `"}
rules: [{nonResourceURLs: [/tropopause/dashboard], verbs: [get]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: "tropopause:` + viewerAccount + `"}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "tropopause:` + viewerAccount + `"}
subjects: [{kind: ServiceAccount, name: ` + viewerAccount + `, namespace: kube-system}]
`

// dashboardServer is where the cloud manager serves its dashboard.
type dashboardServer struct {
	port int
	// chosen says that the port is the user's.
	chosen bool
}

// newDashboardServer returns nil for a cluster that has none. No browser could reach one in a sandbox.
func newDashboardServer(c *spec.Cluster) *dashboardServer {
	if c.Spec.Nodes.Real || c.Spec.CloudManager.Implementation == spec.None {
		return nil
	}
	d := &dashboardServer{}
	for _, arg := range c.Spec.CloudManager.ExtraArgs {
		if value, ok := strings.CutPrefix(strings.ReplaceAll(arg, "_", "-"), dashboardPortFlag); ok {
			// The manager reads it in the same way, and explains a bad one.
			port, _ := strconv.ParseInt(value, 0, 0)
			d.port, d.chosen = int(port), true
		}
	}
	return d
}

// args pick a port anew for each try at starting, since another program may have taken the last.
func (d *dashboardServer) args() []string {
	if d == nil || d.chosen {
		return nil
	}
	if port, err := process.FreePort(0); err == nil {
		d.port = port
	}
	return []string{dashboardPortFlag + strconv.Itoa(d.port)}
}

// DashboardLink opens the dashboard with a token that can do nothing else. It is empty if there is no dashboard.
func (c *Cluster) DashboardLink(ctx context.Context) (string, error) {
	if c.dashboard == nil || c.dashboard.port == 0 {
		return "", nil
	}
	if err := manifest.ApplyRBAC(ctx, c.controlPlane.AdminConfig(), []byte(viewer)); err != nil {
		return "", fmt.Errorf("make the dashboard's viewer: %w", err)
	}
	request := &authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{ExpirationSeconds: new(int64(linkLifetime.Seconds()))}}
	granted, err := c.Client.CoreV1().ServiceAccounts(metav1.NamespaceSystem).CreateToken(ctx, viewerAccount, request, metav1.CreateOptions{})
	if err != nil {
		return "", fmt.Errorf("make a token for the dashboard: %w", err)
	}
	// A browser sends no fragment to any server.
	return fmt.Sprintf("https://127.0.0.1:%d/#token=%s", c.dashboard.port, granted.Status.Token), nil
}
