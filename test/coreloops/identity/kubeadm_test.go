package identity

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	auditv1 "k8s.io/apiserver/pkg/apis/audit/v1"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"
	"k8s.io/klog/v2/textlogger"

	"github.com/tropopause/tropopause/internal/coremanager"
	"github.com/tropopause/tropopause/internal/looptest"
	"github.com/tropopause/tropopause/internal/manager"
	"github.com/tropopause/tropopause/internal/manifest"
	"github.com/tropopause/tropopause/internal/process"
)

// kubeadmArgs are those in the static pod that kubeadm 1.34.3 writes for a cluster with a pod range.
const kubeadmArgs = `
	--allocate-node-cidrs=true
	--authentication-kubeconfig=/etc/kubernetes/controller-manager.conf
	--authorization-kubeconfig=/etc/kubernetes/controller-manager.conf
	--bind-address=127.0.0.1
	--client-ca-file=/etc/kubernetes/pki/ca.crt
	--cluster-cidr=10.244.0.0/16
	--cluster-name=kubernetes
	--cluster-signing-cert-file=/etc/kubernetes/pki/ca.crt
	--cluster-signing-key-file=/etc/kubernetes/pki/ca.key
	--controllers=*,bootstrapsigner,tokencleaner
	--kubeconfig=/etc/kubernetes/controller-manager.conf
	--leader-elect=true
	--requestheader-client-ca-file=/etc/kubernetes/pki/front-proxy-ca.crt
	--root-ca-file=/etc/kubernetes/pki/ca.crt
	--service-account-private-key-file=/etc/kubernetes/pki/sa.key
	--service-cluster-ip-range=10.96.0.0/12
	--use-service-account-credentials=true`

const (
	managerUser = "system:kube-controller-manager"
	accountUser = "system:serviceaccount:kube-system:"
)

// layOutLikeKubeadm returns what stands for /etc/kubernetes.
func (s scene) layOutLikeKubeadm() string {
	dir := s.t.TempDir()
	s.check(os.Mkdir(filepath.Join(dir, "pki"), 0o700))
	for name, source := range map[string]string{
		"ca.crt": s.ControlPlane.CAFile(), "ca.key": keyFileOf(s.ControlPlane.CAFile()),
		"sa.key": s.ControlPlane.ServiceAccountKeyFile(), "front-proxy-ca.crt": s.newAuthority().CertFile,
	} {
		s.check(os.Symlink(source, filepath.Join(dir, "pki", name)))
	}
	s.check(s.ControlPlane.WriteKubeconfig(filepath.Join(dir, "controller-manager.conf"), managerUser))
	return dir
}

// startLikeKubeadm runs the core manager, and applies no RBAC. Stop returns its log.
func (s scene) startLikeKubeadm(dir, args string) (ready func() error, stop func() string) {
	t, m := s.t, coremanager.Declare()
	m.SecurePort = looptest.Must(process.FreePort(0))(t)
	cmd := manager.NewCommand(m)
	cmd.SetArgs(strings.Fields(strings.ReplaceAll(args, "/etc/kubernetes", dir)))
	log := looptest.Must(os.CreateTemp(dir, "log"))(t)
	ctx, cancel := context.WithCancel(klog.NewContext(t.Context(), textlogger.NewLogger(textlogger.NewConfig(textlogger.Output(log)))))
	exited := make(chan error, 1)
	go func() { exited <- cmd.ExecuteContext(ctx) }()
	stop = sync.OnceValue(func() string {
		cancel()
		err := errors.Join(<-exited, log.Close())
		text := string(looptest.Must(os.ReadFile(log.Name()))(t))
		if err != nil || t.Failed() {
			t.Errorf("the manager ended with %v, and logged:\n%s", err, text)
		}
		return text
	})
	t.Cleanup(func() { stop() })
	return func() error { return s.probe(m.SecurePort) }, stop
}

// probe trusts any certificate, as the kubelet does: the manager makes its own.
func (s scene) probe(port int) error {
	client := looptest.Must(rest.HTTPClientFor(&rest.Config{TLSClientConfig: rest.TLSClientConfig{Insecure: true}}))(s.t)
	response, err := client.Get(fmt.Sprintf("https://127.0.0.1:%d/readyz", port))
	if err != nil {
		return err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("%s: %s", response.Status, body)
	}
	return err
}

// writersSince gives the user behind each write, by "verb resource/subresource name". Any denial fails the test.
func (s scene) writersSince(start time.Time) map[string]string {
	writers := map[string]string{}
	for line := range bytes.Lines(looptest.Must(os.ReadFile(auditLog))(s.t)) {
		var event auditv1.Event
		// The last line may be incomplete.
		if json.Unmarshal(line, &event) != nil || event.RequestReceivedTimestamp.Time.Before(start) {
			continue
		}
		if event.Annotations["authorization.k8s.io/decision"] == "forbid" {
			s.t.Errorf("%s was denied: %s %s", event.User.Username, event.Verb, event.RequestURI)
		} else if o := event.ObjectRef; o != nil {
			writers[fmt.Sprintf("%s %s %s", event.Verb, strings.TrimSuffix(o.Resource+"/"+o.Subresource, "/"), o.Name)] = event.User.Username
		}
	}
	return writers
}

func TestKubeadmsCommandLineNeedsOnlyTheBuiltInRoles(t *testing.T) {
	s, start := newScene(t), time.Now()
	dir := s.layOutLikeKubeadm()
	s.apply(binding("system:node-bootstrapper", "system:bootstrappers"), binding(nodeClientRole, "system:bootstrappers"), binding(selfNodeClientRole, "system:nodes"),
		clusterInfo("text"), bootstrapToken("abcdef", in(time.Hour)), bootstrapToken("lapsed", in(-time.Hour)),
		account("robot"), tokenOf("robot", "first"),
		clusterRole("whole", "none", selecting("part")), clusterRole("part", "part", reading("pods")))
	ready, stop := s.startLikeKubeadm(dir, kubeadmArgs)
	s.Eventually("a machine with the token can verify the cluster", s.isSignedBy("abcdef"))
	s.obtain(s.obtain(s.withToken("abcdef."+tokenSecret), "join", "worker"), "renewal", "worker")
	s.Eventually("an expired token goes", s.secretIsGone("kube-system", "bootstrap-token-lapsed"))
	s.Eventually("a role is aggregated", s.grantsJust("whole", "pods"))
	s.Eventually("a token Secret is filled in", s.isFilled("first", "robot", s.Config.CAData))
	s.Eventually("every loop has all its permissions", ready)
	const notice = "Controller acts as the process"
	if log := stop(); strings.Count(log, notice) != 1 {
		t.Errorf("the log does not say once whom the token loop acts as:\n%s", log)
	}

	var roles bytes.Buffer
	cmd := manager.NewCommand(coremanager.Declare())
	cmd.SetOut(&roles)
	cmd.SetArgs([]string{"rbac", "--controllers=serviceaccount-token", "--user=" + managerUser})
	s.check(cmd.ExecuteContext(t.Context()))
	// Without this label, they end with the test.
	s.check(manifest.ApplyRBAC(t.Context(), s.Config, bytes.ReplaceAll(roles.Bytes(), []byte("part-of: tropopause"), []byte("part-of: test"))))
	s.apply(tokenOf("robot", "second"))
	_, stop = s.startLikeKubeadm(dir, kubeadmArgs)
	s.Eventually("another is filled in", s.isFilled("second", "robot", s.Config.CAData))
	if log := stop(); strings.Contains(log, notice) {
		t.Errorf("the token loop has a role, and the log says:\n%s", log)
	}

	writers := s.writersSince(start)
	for write, want := range map[string]string{
		"update configmaps cluster-info":                  accountUser + "bootstrap-signer",
		"delete secrets bootstrap-token-lapsed":           accountUser + "token-cleaner",
		"update certificatesigningrequests/approval join": accountUser + "certificate-controller",
		"update certificatesigningrequests/status join":   accountUser + "certificate-controller",
		"patch clusterroles whole":                        accountUser + "clusterrole-aggregation-controller",
		"update secrets first":                            managerUser,
		"update secrets second":                           accountUser + "serviceaccount-token-controller",
	} {
		if writers[write] != want {
			t.Errorf("%s was done by %q, want %s", write, writers[write], want)
		}
	}
}

func TestWithAPrefixTheTokenLoopNeverActsAsTheProcess(t *testing.T) {
	s := newScene(t)
	ready, _ := s.startLikeKubeadm(s.layOutLikeKubeadm(), `--kubeconfig=/etc/kubernetes/controller-manager.conf --bind-address=127.0.0.1 --leader-elect=false
		--controllers=serviceaccount-token --service-account-private-key-file=/etc/kubernetes/pki/sa.key
		--use-service-account-credentials --service-account-prefix=own-`)
	s.Eventually("the manager names the missing right", func() error {
		if err := ready(); !strings.Contains(fmt.Sprint(err), "as "+accountUser+"own-serviceaccount-token-controller, may not update secrets") {
			return errors.Join(errors.New("it does not"), err)
		}
		return nil
	})
}
