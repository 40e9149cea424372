package controlplane_test

import (
	"crypto/tls"
	"errors"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/tropopause/tropopause/internal/controlplane"
	"github.com/tropopause/tropopause/internal/process"
	"github.com/tropopause/tropopause/internal/programs"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func options(t *testing.T) controlplane.Options {
	t.Helper()
	apiServer, err := programs.Find(t.Context(), "kube-apiserver", nil)
	if err != nil {
		t.Fatal(err)
	}
	return controlplane.Options{Dir: filepath.Join(t.TempDir(), "state"), APIServer: apiServer}
}

func start(t *testing.T, o controlplane.Options) *controlplane.ControlPlane {
	t.Helper()
	c, err := controlplane.Start(t.Context(), o)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := c.Stop(); err != nil {
			t.Error(err)
		}
	})
	return c
}

func TestControlPlane(t *testing.T) {
	ctx, o := t.Context(), options(t)
	o.Audit = true
	o.ServiceCIDRs = []string{"fd00:96::/112", "10.96.0.0/16"}
	c := start(t, o)
	admin := kubernetes.NewForConfigOrDie(c.AdminConfig())

	t.Run("is bootstrapped on return", func(t *testing.T) {
		if _, err := admin.RbacV1().ClusterRoles().Get(ctx, "system:controller:node-controller", metav1.GetOptions{}); err != nil {
			t.Error(err)
		}
		delegation := must(admin.CoreV1().ConfigMaps("kube-system").Get(ctx, "extension-apiserver-authentication", metav1.GetOptions{}))
		if delegation.Data["requestheader-client-ca-file"] == "" {
			t.Error("no request-header authority is published")
		}
	})

	t.Run("a kubeconfig gives its user and no more", func(t *testing.T) {
		path := filepath.Join(t.TempDir(), "kubeconfig")
		if err := c.WriteKubeconfig(path, "jane", "pilots"); err != nil {
			t.Fatal(err)
		}
		jane := kubernetes.NewForConfigOrDie(must(clientcmd.BuildConfigFromFlags("", path)))
		user := must(jane.AuthenticationV1().SelfSubjectReviews().Create(ctx, &authenticationv1.SelfSubjectReview{}, metav1.CreateOptions{})).Status.UserInfo
		if diff := cmp.Diff([]string{"jane", "pilots", "system:authenticated"}, append([]string{user.Username}, user.Groups...)); diff != "" {
			t.Error(diff)
		}
		if _, err := jane.CoreV1().Nodes().List(ctx, metav1.ListOptions{}); !apierrors.IsForbidden(err) {
			t.Errorf("listing nodes gave %v, want a denial", err)
		}
	})

	t.Run("a node registers only itself", func(t *testing.T) {
		nodes := kubernetes.NewForConfigOrDie(must(c.Config("system:node:a", "system:nodes"))).CoreV1().Nodes()
		if _, err := nodes.Create(ctx, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "a"}}, metav1.CreateOptions{}); err != nil {
			t.Error(err)
		}
		if _, err := nodes.Create(ctx, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "b"}}, metav1.CreateOptions{}); !apierrors.IsForbidden(err) {
			t.Errorf("registering another node gave %v, want a denial", err)
		}
	})

	t.Run("the folder is private and locked", func(t *testing.T) {
		if mode := must(os.Stat(o.Dir)).Mode().Perm(); mode != 0o700 {
			t.Errorf("mode is %o", mode)
		}
		if _, err := controlplane.Start(ctx, o); !errors.Is(err, process.ErrLocked) {
			t.Errorf("a second start gave %v", err)
		}
	})

	t.Run("etcd refuses the cluster's own administrator", func(t *testing.T) {
		config := c.AdminConfig()
		config.CAData = must(os.ReadFile(filepath.Join(o.Dir, "pki", "etcd-ca.crt")))
		conn := must(tls.Dial("tcp", c.EtcdAddress(), must(rest.TLSConfigFor(config))))
		defer conn.Close()
		// Under TLS 1.3 the refusal arrives after the client's handshake.
		_, _ = conn.Write([]byte("GET /version HTTP/1.0\r\n\r\n"))
		if _, err := conn.Read(make([]byte, 1)); err == nil {
			t.Error("etcd answered")
		}
	})

	t.Run("a restart keeps objects and credentials", func(t *testing.T) {
		if err := c.Stop(); err != nil {
			t.Fatal(err)
		}
		old := c.AdminConfig()
		old.Host = start(t, o).AdminConfig().Host
		if _, err := kubernetes.NewForConfigOrDie(old).CoreV1().Nodes().Get(ctx, "a", metav1.GetOptions{}); err != nil {
			t.Error(err)
		}
	})

	t.Run("the audit log has users but not administrators", func(t *testing.T) {
		log := string(must(os.ReadFile(c.AuditLog())))
		if !strings.Contains(log, `"username":"jane"`) || strings.Contains(log, "system:masters") {
			t.Errorf("audit log:\n%s", log)
		}
	})
}

func TestFailedStartGivesOneLineAndFreesTheFolder(t *testing.T) {
	busy := must(net.Listen("tcp", "127.0.0.1:0"))
	defer busy.Close()
	base := options(t)
	for name, test := range map[string]struct {
		change func(*controlplane.Options)
		want   string
	}{
		"unknown flag":    {func(o *controlplane.Options) { o.APIServerArgs = []string{"--colour"} }, `^kube-apiserver exited .*unknown flag: --colour \(log: .*kube-apiserver.log\)$`},
		"busy port":       {func(o *controlplane.Options) { o.Port = busy.Addr().(*net.TCPAddr).Port }, `^start kube-apiserver: port \d+ is busy.*$`},
		"missing program": {func(o *controlplane.Options) { o.APIServer = filepath.Join(o.Dir, "absent") }, `^start kube-apiserver: .*absent: no such file or directory$`},
		"bad range":       {func(o *controlplane.Options) { o.ServiceCIDRs = []string{"10.96/16"} }, `^service range: .*10.96/16.*$`},
	} {
		t.Run(name, func(t *testing.T) {
			o := base
			test.change(&o)
			_, err := controlplane.Start(t.Context(), o)
			if err == nil || !regexp.MustCompile(test.want).MatchString(err.Error()) {
				t.Errorf("got %v, want %s", err, test.want)
			}
		})
	}
}
