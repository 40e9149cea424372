//go:build realnodes

package realnodes

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"os"
	"runtime"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// requestTimeout is for one request, on a busy machine.
const requestTimeout = 20 * time.Second

// network opens connections in one of the sandbox's network namespaces. All of
// the tests' traffic goes through one, so none can leave the sandbox.
type network struct {
	// namespace is the link in /proc of a process that lives there, and id its target.
	namespace, id string
	http          *http.Client
}

// networkOf returns a node's network, or with no node the router's.
func (c *cluster) networkOf(t *testing.T, node string) *network {
	t.Helper()
	n := &network{id: strings.TrimSpace(c.on(t, node, "readlink", "/proc/self/ns/net"))}
	if n.id == must(os.Readlink("/proc/self/ns/net"))(t) {
		t.Fatal("local-cluster exec ran a command in the machine's own network")
	}
	// Parents come first, and last as long as their namespace does.
	for _, p := range c.processes(t) {
		if id, _ := os.Readlink(p.path("ns/net")); id == n.id {
			n.namespace = p.path("ns/net")
			break
		}
	}
	n.http = &http.Client{Timeout: requestTimeout, Transport: &http.Transport{
		DialContext:       n.dial,
		DisableKeepAlives: true,
		// The manager's health port has a certificate of its own making.
		TLSClientConfig: &tls.Config{InsecureSkipVerify: true},
	}}
	return n
}

func (n *network) dial(ctx context.Context, protocol, address string) (conn net.Conn, err error) {
	// A name would be looked up, and dialed, on other threads.
	if _, err := netip.ParseAddrPort(address); err != nil {
		return nil, err
	}
	done := make(chan struct{})
	go func() {
		defer close(done)
		// The thread is never unlocked, so it ends with this goroutine.
		runtime.LockOSThread()
		if err = n.enter(); err == nil {
			conn, err = new(net.Dialer).DialContext(ctx, protocol, address)
		}
	}()
	<-done
	return conn, err
}

// The main thread cannot end, and /proc/self shows its namespaces. This keeps it
// from ever running the goroutine in dial.
func init() { runtime.LockOSThread() }

func (n *network) enter() error {
	namespace, err := os.Open(n.namespace)
	if err != nil {
		return fmt.Errorf("entering %s: %w", n.id, err)
	}
	defer namespace.Close()
	if id, _ := os.Readlink(fmt.Sprint("/proc/self/fd/", namespace.Fd())); id != n.id {
		return fmt.Errorf("%s is no longer %s", n.namespace, n.id)
	}
	return unix.Setns(int(namespace.Fd()), unix.CLONE_NEWNET)
}

// request returns the body of a page. Any status but 200 is an error that has the body.
func (n *network) request(ctx context.Context, method, url, body string) (string, error) {
	request, err := http.NewRequestWithContext(ctx, method, url, strings.NewReader(body))
	if err != nil {
		return "", err
	}
	response, err := n.http.Do(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	page, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s %s: %s: %s", method, url, response.Status, page)
	}
	return string(page), err
}

// greeting says which pod answered, and whom it took for the client.
type greeting struct{ Pod, Client string }

func parseGreeting(text string) (g greeting, err error) {
	if _, err := fmt.Sscan(text, &g.Pod, &g.Client); err != nil {
		return g, fmt.Errorf("%q is not the workload's answer: %w", text, err)
	}
	return g, nil
}

// greet asks the workload once, from a new port, and never tries again.
func (n *network) greet(ctx context.Context, protocol, address string) (greeting, error) {
	if protocol == "tcp" {
		page, err := n.request(ctx, http.MethodGet, "http://"+address, "")
		if err != nil {
			return greeting{}, err
		}
		return parseGreeting(page)
	}
	conn, err := n.dial(ctx, protocol, address)
	if err != nil {
		return greeting{}, err
	}
	defer conn.Close()
	deadline, ok := ctx.Deadline()
	if !ok {
		deadline = time.Now().Add(requestTimeout)
	}
	if err := conn.SetDeadline(deadline); err != nil {
		return greeting{}, err
	}
	if _, err := io.WriteString(conn, "hello"); err != nil {
		return greeting{}, err
	}
	answer := make([]byte, 512)
	length, err := conn.Read(answer)
	if err != nil {
		return greeting{}, err
	}
	return parseGreeting(string(answer[:length]))
}
