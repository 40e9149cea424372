package localcluster

import (
	"context"
	"fmt"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tropopause/tropopause/internal/clusterspec/shape"
	"github.com/tropopause/tropopause/internal/manifest"
	"github.com/tropopause/tropopause/internal/process"
)

const (
	viewerAccount = "tropopause-dashboard-viewer"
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

// dashboardPort picks a port anew for each try at starting, since another program may have taken the last.
func dashboardPort(software shape.Software) int {
	if !software.Dashboard || software.DashboardPort != 0 {
		return software.DashboardPort
	}
	// A manager that is given no port serves no dashboard, which DashboardLink then shows.
	port, _ := process.FreePort(0)
	return port
}

// DashboardLink opens the leading cloud manager's dashboard with a token that can do nothing
// else. It is empty if there is no dashboard.
func (c *Cluster) DashboardLink(ctx context.Context) (string, error) {
	var port int
	for _, m := range c.members() {
		if manager := m.running(shape.CloudManager); manager != nil && manager.dashboardPort != 0 && (port == 0 || m.leads(ctx, shape.CloudManager)) {
			port = manager.dashboardPort
		}
	}
	if port == 0 {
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
	return fmt.Sprintf("https://127.0.0.1:%d/#token=%s", port, granted.Status.Token), nil
}
