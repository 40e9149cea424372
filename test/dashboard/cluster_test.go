//go:build realnodes

package dashboard_test

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"testing"

	authenticationv1 "k8s.io/api/authentication/v1"
	v1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tropopause/tropopause/internal/cloudlooptest"
	"github.com/tropopause/tropopause/internal/looptest"
	"github.com/tropopause/tropopause/internal/manifest"
	"github.com/tropopause/tropopause/internal/process"
	"github.com/tropopause/tropopause/internal/programs"
)

const (
	serviceName   = "tropopause-dashboard"
	viewerAccount = "tropopause-dashboard-viewer"
	dashboardPort = 10288
	proxyPath     = "/api/v1/namespaces/kube-system/services/https:" + serviceName + ":/proxy/"
)

var screenshots = flag.String("screenshots", "", "a folder in which to save pictures of the page")

// cluster has the chart's Service and viewer, and kubectl proxy.
type cluster struct {
	*cloudlooptest.Scene
	t *testing.T
	// url is the dashboard's, for a person who has no right but the viewer's role.
	url string
}

func newCluster(t *testing.T) *cluster {
	c := &cluster{Scene: cloudlooptest.New(t), t: t}
	helm := exec.CommandContext(t.Context(), must(programs.Find(t.Context(), "helm", os.Stderr))(t), "template", "../../deploy/chart",
		"--kube-version="+programs.KubernetesVersion, "--set=provider=local,dashboard.enabled=true", "--show-only=templates/dashboard.yaml")
	helm.Env, helm.Stderr = []string{"HOME=" + t.TempDir()}, t.Output()
	c.Check(manifest.Apply(t.Context(), c.Config, must(helm.Output())(t)))
	c.placePod()

	const person = "kim"
	must(c.Client.RbacV1().ClusterRoleBindings().Create(t.Context(), &rbacv1.ClusterRoleBinding{
		ObjectMeta: metav1.ObjectMeta{Name: person},
		RoleRef:    rbacv1.RoleRef{Kind: "ClusterRole", Name: "tropopause:" + viewerAccount},
		Subjects:   []rbacv1.Subject{{Kind: rbacv1.UserKind, Name: person}},
	}, metav1.CreateOptions{}))(t)
	kubeconfig := tempFile(t, "kubeconfig")
	c.Check(c.ControlPlane.WriteKubeconfig(kubeconfig, person))
	kubectl := must(programs.Find(t.Context(), "kubectl", os.Stderr))(t)
	c.url = fmt.Sprintf("http://127.0.0.1:%d%s", serve(t, "/version", func(port int) process.Command {
		return process.Command{
			Name: "kubectl proxy", Path: kubectl, Log: tempFile(t, "kubectl.log"),
			Args: []string{"proxy", "--kubeconfig=" + kubeconfig, "--cache-dir=" + t.TempDir(), "--port=" + strconv.Itoa(port)},
		}
	}), proxyPath)
	return c
}

// placePod does the work of a kubelet and of the endpoints loop.
func (c *cluster) placePod() {
	ctx, core, meta := c.t.Context(), c.Client.CoreV1(), metav1.ObjectMeta{Namespace: metav1.NamespaceSystem, Name: serviceName}
	service := must(core.Services(meta.Namespace).Get(ctx, serviceName, metav1.GetOptions{}))(c.t)
	pod := must(core.Pods(meta.Namespace).Create(ctx, &v1.Pod{
		ObjectMeta: meta, Spec: v1.PodSpec{Containers: []v1.Container{{Name: "manager", Image: "manager"}}},
	}, metav1.CreateOptions{}))(c.t)
	pod.Status.PodIP = podAddress
	must(core.Pods(meta.Namespace).UpdateStatus(ctx, pod, metav1.UpdateOptions{}))(c.t)
	must(core.Endpoints(meta.Namespace).Create(ctx, &v1.Endpoints{ObjectMeta: meta, Subsets: []v1.EndpointSubset{{
		Addresses: []v1.EndpointAddress{{IP: podAddress, TargetRef: &v1.ObjectReference{Kind: "Pod", Namespace: pod.Namespace, Name: pod.Name}}},
		Ports:     []v1.EndpointPort{{Name: service.Spec.Ports[0].Name, Port: dashboardPort}},
	}}}, metav1.CreateOptions{}))(c.t)
}

func (c *cluster) manage(controllers string, args ...string) *looptest.Process {
	return c.Start(c.Command, c.arguments(controllers, args...)...)
}

func (c *cluster) arguments(controllers string, args ...string) []string {
	return c.Args(controllers, append([]string{
		"--dashboard-bind-address=" + podAddress, "--dashboard-port=" + strconv.Itoa(dashboardPort), "--cluster-name=demo",
		"--leader-elect", "--leader-elect-lease-duration=120s", "--leader-elect-renew-deadline=100s",
	}, args...)...)
}

func (c *cluster) tokenOf(account string) string {
	return must(c.Client.CoreV1().ServiceAccounts(metav1.NamespaceSystem).
		CreateToken(c.t.Context(), account, &authenticationv1.TokenRequest{}, metav1.CreateOptions{}))(c.t).Status.Token
}

// photograph saves the top of the page in both schemes, if asked to.
func (b *browser) photograph(name string, width, height int) {
	if *screenshots == "" {
		return
	}
	b.resize(width, height)
	b.eval("scrollTo(0, 0)")
	for _, scheme := range []string{"dark", "light"} {
		b.prefer(scheme)
		var picture struct{ Data []byte }
		b.devTools("Page.captureScreenshot", object{}, &picture)
		must(0, os.WriteFile(filepath.Join(*screenshots, name+"-"+scheme+".png"), picture.Data, 0o644))(b.t)
	}
	b.resize(1360, 900)
}
