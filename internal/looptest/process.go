package looptest

import (
	"bytes"
	"context"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/spf13/cobra"
	authenticationv1 "k8s.io/api/authentication/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/klog/v2"
	"k8s.io/klog/v2/textlogger"

	"github.com/tropopause/tropopause/internal/loopstatus"
	"github.com/tropopause/tropopause/internal/manager"
	"github.com/tropopause/tropopause/internal/process"
)

// Command makes a fresh manager command, with no state from an earlier run.
type Command func() *cobra.Command

// Only is a manager that has just these controllers.
func Only(declarations ...func() manager.Controller) Command {
	return func() *cobra.Command {
		m := manager.Manager{Name: "manager"}
		for _, declare := range declarations {
			m.Controllers = append(m.Controllers, declare())
		}
		return manager.NewCommand(m)
	}
}

// Process is a manager that runs inside the test.
type Process struct {
	*proxy
	// URL is that of the manager's HTTPS server.
	URL string

	env     *Env
	command Command
	args    []string
	client  *http.Client
	logs    logBuffer
	cancel  context.CancelFunc
	exited  chan struct{}
	err     error
}

// Start runs a manager, without leader election unless the arguments turn it on,
// and waits until it is ready. It stops when the test ends.
func (e *Env) Start(command Command, args ...string) *Process {
	e.t.Helper()
	p := e.Launch(command, nil, args...)
	p.WaitUntilReady()
	return p
}

// Launch is Start without the wait. The interceptor, which may be nil, sees
// every request from the first.
func (e *Env) Launch(command Command, interceptor Interceptor, args ...string) *Process {
	e.t.Helper()
	return e.launch(command, args, e.newProxy(-1, interceptor))
}

func (e *Env) launch(command Command, args []string, proxy *proxy) *Process {
	e.t.Helper()
	p := &Process{proxy: proxy, env: e, command: command, args: args, exited: make(chan struct{})}
	args = append([]string{"--leader-elect=false", "--use-service-account-credentials", "--service-account-prefix=" + Prefix}, args...)
	e.applyRBAC(command, args)
	cmd := command()
	p.run(cmd, lastValue(args, "--service-account-namespace=", metav1.NamespaceSystem), lastValue(args, "--service-account-prefix=", "")+cmd.Name(), args)
	return p
}

// StartAs is Start under a service account of kube-system whose roles the test has made.
// It applies no RBAC and adds no flag for accounts or election. The process cannot be restarted.
func (e *Env) StartAs(account string, command Command, args ...string) *Process {
	e.t.Helper()
	p := &Process{proxy: e.newProxy(-1, nil), env: e, exited: make(chan struct{})}
	p.run(command(), metav1.NamespaceSystem, account, args)
	p.WaitUntilReady()
	return p
}

func (p *Process) run(cmd *cobra.Command, namespace, account string, args []string) {
	e := p.env
	e.t.Helper()
	// On an address of its own, no other test can take the port before the manager does.
	host, port := fmt.Sprintf("127.0.%d.%d", 1+rand.N(254), 1+rand.N(254)), strconv.Itoa(Must(process.FreePort(0))(e.t))
	p.URL = "https://" + host + ":" + port
	p.client = Must(rest.HTTPClientFor(e.Config))(e.t)
	cmd.SetArgs(slices.Concat(Must(e.ControlPlane.ServingArgs(host, host))(e.t), []string{
		"--bind-address=" + host,
		"--secure-port=" + port,
		"--kubeconfig=" + p.writeKubeconfig(namespace, account),
		"--client-ca-file=" + e.ControlPlane.CAFile(),
		"--authentication-skip-lookup",
	}, args))

	ctx := klog.NewContext(context.Background(), textlogger.NewLogger(textlogger.NewConfig(textlogger.Output(&p.logs))))
	ctx, p.cancel = context.WithCancel(ctx)
	go func() {
		defer close(p.exited)
		p.err = cmd.ExecuteContext(ctx)
	}()
	e.t.Cleanup(func() {
		p.cancel()
		<-p.exited
		p.server.CloseClientConnections()
		p.server.Close()
		if denials := p.TakeDenials(); len(denials) > 0 {
			e.t.Errorf("the authorizer denied requests that no rule declares: %q", denials)
		}
		if e.t.Failed() {
			e.t.Logf("the manager's log:\n%s", p.Logs())
		}
	})
}

func lastValue(args []string, flag, value string) string {
	for _, arg := range args {
		if given, ok := strings.CutPrefix(arg, flag); ok {
			value = given
		}
	}
	return value
}

// Observed returns a kubeconfig for a service account of kube-system, and what gives all
// requests that have been made with it.
func (e *Env) Observed(account string) (kubeconfig string, requests func() []Request) {
	p := &Process{proxy: e.newProxy(-1, nil), env: e}
	e.t.Cleanup(func() {
		p.server.CloseClientConnections()
		p.server.Close()
	})
	return p.writeKubeconfig(metav1.NamespaceSystem, account), p.Requests
}

func (p *Process) writeKubeconfig(namespace, account string) string {
	t := p.env.t
	granted := Must(p.env.Client.CoreV1().ServiceAccounts(namespace).
		CreateToken(t.Context(), account, &authenticationv1.TokenRequest{}, metav1.CreateOptions{}))(t)
	authority := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: p.server.Certificate().Raw})
	path := filepath.Join(t.TempDir(), "kubeconfig")
	if err := clientcmd.WriteToFile(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{"test": {Server: p.server.URL, CertificateAuthorityData: authority}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{"test": {Token: granted.Status.Token}},
		Contexts:       map[string]*clientcmdapi.Context{"test": {Cluster: "test", AuthInfo: "test"}},
		CurrentContext: "test",
	}, path); err != nil {
		t.Fatal(err)
	}
	return path
}

// Get asks the manager's server, as an administrator, and fails on any status but 200.
func (p *Process) Get(path string) (string, error) {
	resp, err := p.client.Get(p.URL + path)
	if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	if err == nil && resp.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s: %s: %s", path, resp.Status, body)
	}
	return string(body), err
}

// Loops is the manager's /debug/loops page.
func (p *Process) Loops() ([]loopstatus.Loop, error) {
	p.env.t.Helper()
	select {
	case <-p.exited:
		p.env.t.Fatalf("the manager has exited: %v", p.err)
	default:
	}
	page, err := p.Get("/debug/loops")
	if err != nil {
		return nil, err
	}
	var loops []loopstatus.Loop
	return loops, json.Unmarshal([]byte(page), &loops)
}

// WaitUntilReady waits until every loop runs or is skipped, and /readyz passes.
func (p *Process) WaitUntilReady() {
	p.env.t.Helper()
	p.env.Eventually("the manager is ready", func() error {
		loops, err := p.Loops()
		for _, loop := range loops {
			if loop.State != loopstatus.Running && loop.State != loopstatus.Skipped {
				return fmt.Errorf("%s is %s: %s", loop.Name, loop.State, loop.Reason)
			}
		}
		if err == nil {
			_, err = p.Get("/readyz")
		}
		return err
	})
}

// Interrupt tells the manager to stop, as a signal would, and does not wait.
func (p *Process) Interrupt() { p.cancel() }

// Stop interrupts the manager, and fails the test unless it stops cleanly.
func (p *Process) Stop() {
	p.env.t.Helper()
	p.cancel()
	if err := p.Wait(); err != nil {
		p.env.t.Fatalf("stopping the manager: %v", err)
	}
}

// Wait returns the manager's error once it has exited.
func (p *Process) Wait() error {
	p.env.t.Helper()
	p.env.Eventually("the manager exits", func() error {
		select {
		case <-p.exited:
			return nil
		default:
			return context.DeadlineExceeded
		}
	})
	return p.err
}

// Restart stops the manager and starts another with the same arguments.
func (p *Process) Restart() *Process {
	p.env.t.Helper()
	p.Stop()
	return p.env.Start(p.command, p.args...)
}

// Logs is what the manager has logged at the default verbosity.
func (p *Process) Logs() string {
	p.logs.mu.Lock()
	defer p.logs.mu.Unlock()
	return p.logs.text.String()
}

type logBuffer struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (b *logBuffer) Write(line []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(line)
}
