package localcloud_test

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/tropopause/tropopause/internal/localcloud/cloudapi"
	"github.com/tropopause/tropopause/internal/localcloud/cloudtest"
)

// Every instance and balancer has an address of its own, so ports can be fixed.
const frontPort, backPort, healthPort = 18080, 18081, 18082

// backend answers TCP and UDP with its name and what it was sent.
type backend struct {
	cloudapi.Instance
	sick   atomic.Bool
	probes atomic.Int32
	tcp    net.Listener
}

func at(address netip.Addr, port uint16) string { return netip.AddrPortFrom(address, port).String() }

func startBackend(t *testing.T, c *cloudtest.Cloud, name string) *backend {
	b := &backend{Instance: c.AddInstance(t, name, "a")}
	b.tcp = must(net.Listen("tcp", at(b.Addresses[0], backPort)))(t)
	udp := must(net.ListenPacket("udp", at(b.Addresses[0], backPort)))(t)
	health := must(net.Listen("tcp", at(b.Addresses[0], healthPort)))(t)
	t.Cleanup(func() {
		b.tcp.Close()
		udp.Close()
		health.Close()
	})
	go func() {
		for conn, err := b.tcp.Accept(); err == nil; conn, err = b.tcp.Accept() {
			go func() {
				defer conn.Close()
				sent, _ := io.ReadAll(conn)
				fmt.Fprintf(conn, "%s%s", name, sent)
			}()
		}
	}()
	go func() {
		buffer := make([]byte, 1<<16)
		for n, from, err := udp.ReadFrom(buffer); err == nil; n, from, err = udp.ReadFrom(buffer) {
			_, _ = udp.WriteTo(append([]byte(name), buffer[:n]...), from)
		}
	}()
	go func() {
		_ = http.Serve(health, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			b.probes.Add(1)
			if b.sick.Load() || r.URL.Path != "/healthz" {
				w.WriteHeader(http.StatusServiceUnavailable)
			}
		}))
	}()
	return b
}

func webBalancer(name string, backends ...*backend) cloudapi.BalancerSpec {
	spec := cloudapi.BalancerSpec{Name: name, BalancerConfig: cloudapi.BalancerConfig{
		Listeners: []cloudapi.Listener{
			{Protocol: cloudapi.TCP, Port: frontPort, BackendPort: backPort},
			{Protocol: cloudapi.UDP, Port: frontPort, BackendPort: backPort},
		},
		HealthCheck: cloudapi.HealthCheck{Port: healthPort, Path: "/healthz"},
	}}
	for _, b := range backends {
		spec.Backends = append(spec.Backends, b.ID)
	}
	return spec
}

// exchange sends a payload and returns who echoed it, or "" if nobody did.
func exchange(conn net.Conn, patience time.Duration) string {
	payload := strings.Repeat("!", 9000)
	_ = conn.SetDeadline(time.Now().Add(patience))
	_, _ = io.WriteString(conn, payload)
	reply := make([]byte, 1<<16)
	if tcp, ok := conn.(*net.TCPConn); ok {
		_ = tcp.CloseWrite()
		reply, _ = io.ReadAll(conn)
	} else {
		n, _ := conn.Read(reply)
		reply = reply[:n]
	}
	if name, echoed := strings.CutSuffix(string(reply), payload); echoed {
		return name
	}
	return ""
}

// ask makes one exchange from 127.0.0.client.
func ask(network string, balancer cloudapi.Balancer, client byte, patience time.Duration) string {
	dialer := net.Dialer{LocalAddr: &net.TCPAddr{IP: net.IPv4(127, 0, 0, client)}}
	if network == "udp" {
		dialer.LocalAddr = &net.UDPAddr{IP: net.IPv4(127, 0, 0, client)}
	}
	conn, err := dialer.Dial(network, at(balancer.Address, frontPort))
	if err != nil {
		return ""
	}
	defer conn.Close()
	return exchange(conn, patience)
}

func waitForAnswer(t *testing.T, network string, balancer cloudapi.Balancer, want string) {
	t.Helper()
	eventually(t, fmt.Sprintf("%s is answered by %q", network, want), func() bool { return ask(network, balancer, 1, time.Second) == want })
}

// tally counts who answers six exchanges.
func tally(network string, balancer cloudapi.Balancer, client byte) map[string]int {
	counts := map[string]int{}
	for range 6 {
		counts[ask(network, balancer, client, 10*time.Second)]++
	}
	return counts
}

func TestTrafficIsSpreadOverHealthyBackendsOnly(t *testing.T) {
	c, ctx := cloudtest.Start(t), t.Context()
	a, b, sick, stopped := startBackend(t, c, "a"), startBackend(t, c, "b"), startBackend(t, c, "sick"), startBackend(t, c, "stopped")
	sick.sick.Store(true)
	c.SetState(t, stopped.Instance, cloudapi.Stopped)
	spec := webBalancer("web", a, b, sick, stopped)
	spec.Backends = append(spec.Backends, "i-unknown")
	web := must(c.Admin.CreateBalancer(ctx, spec))(t)
	equal(t, "checks of an idle balancer", 0, a.probes.Load())

	for _, network := range []string{"tcp", "udp"} {
		equal(t, network, map[string]int{"a": 3, "b": 3}, tally(network, web, 1))
	}
	problems := map[string]string{}
	for _, health := range must(c.Admin.GetBalancerHealth(ctx, "web"))(t) {
		problems[health.InstanceID] = health.Problem[strings.LastIndex(health.Problem, " ")+1:]
	}
	equal(t, "problems", map[string]string{a.ID: "", b.ID: "", sick.ID: "503", stopped.ID: "stopped", "i-unknown": `"i-unknown"`}, problems)

	b.tcp.Close()
	equal(t, "with a healthy backend that refuses", map[string]int{"a": 6}, tally("tcp", web, 1))
	sick.sick.Store(false)
	waitForAnswer(t, "tcp", web, "sick")
	succeeds(t, c.Admin.SetBackends(ctx, "web", nil))
	equal(t, "with no backends", map[string]int{"": 6}, tally("tcp", web, 1))
}

func TestAUDPFlowKeepsItsBackendUntilThatGoes(t *testing.T) {
	c := cloudtest.Start(t)
	backends := map[string]*backend{"a": startBackend(t, c, "a"), "b": startBackend(t, c, "b")}
	web := must(c.Admin.CreateBalancer(t.Context(), webBalancer("web", backends["a"], backends["b"])))(t)
	conn := must(net.Dial("udp", at(web.Address, frontPort)))(t)
	defer conn.Close()

	first := exchange(conn, time.Minute)
	equal(t, "the second answer", first, exchange(conn, time.Minute))
	other := map[string]string{"a": "b", "b": "a"}[first]
	succeeds(t, c.Admin.SetBackends(t.Context(), "web", []string{backends[other].ID}))
	equal(t, "the answer after removal", other, exchange(conn, time.Minute))
}

func TestAffinityKeepsEachClientOnOneBackendWhileItIsHealthy(t *testing.T) {
	c := cloudtest.Start(t)
	backends := map[string]*backend{"a": startBackend(t, c, "a"), "b": startBackend(t, c, "b")}
	spec := webBalancer("web", backends["a"], backends["b"])
	spec.AffinitySeconds = 3600
	web := must(c.Admin.CreateBalancer(t.Context(), spec))(t)

	first := ask("tcp", web, 1, time.Minute)
	other := map[string]string{"a": "b", "b": "a"}[first]
	equal(t, "the first client", map[string]int{first: 6}, tally("tcp", web, 1))
	equal(t, "the second client", map[string]int{other: 6}, tally("udp", web, 2))
	backends[first].sick.Store(true)
	waitForAnswer(t, "tcp", web, other)
}

func TestSourceRangesKeepOtherClientsOut(t *testing.T) {
	c := cloudtest.Start(t)
	spec := webBalancer("web", startBackend(t, c, "a"))
	spec.SourceRanges = []netip.Prefix{netip.MustParsePrefix("127.0.0.2/32"), netip.MustParsePrefix("::/0")}
	web := must(c.Admin.CreateBalancer(t.Context(), spec))(t)
	for _, network := range []string{"tcp", "udp"} {
		equal(t, network+" from inside", "a", ask(network, web, 2, time.Minute))
		equal(t, network+" from outside", "", ask(network, web, 1, 300*time.Millisecond))
	}
}

func TestARefusedPortChangesNothing(t *testing.T) {
	c, ctx := cloudtest.Start(t), t.Context()
	a := startBackend(t, c, "a")
	web := must(c.Admin.CreateBalancer(ctx, webBalancer("web", a)))(t)
	// Addresses are handed out in turn, so the next balancer will get this one.
	next := web.Address.Next()
	for _, address := range []netip.Addr{web.Address, next} {
		defer must(net.Listen("tcp", at(address, 18090)))(t).Close()
	}
	spec := webBalancer("second", a)
	spec.Listeners = []cloudapi.Listener{{Protocol: cloudapi.TCP, Port: 18089, BackendPort: backPort}, {Protocol: cloudapi.TCP, Port: 18090, BackendPort: backPort}}

	fails(t, errOf(c.Admin.CreateBalancer(ctx, spec)), cloudapi.Exhausted, "TCP port 18090: another program")
	fails(t, c.Admin.ConfigureBalancer(ctx, "web", spec.BalancerConfig), cloudapi.Exhausted, "use another port")
	equal(t, "balancers", []cloudapi.Balancer{web}, must(c.Admin.ListBalancers(ctx))(t))
	waitForAnswer(t, "tcp", web, "a")
	for _, address := range []netip.Addr{web.Address, next} {
		must(net.Listen("tcp", at(address, 18089)))(t).Close()
	}
}

func TestALowPortOpensOrTheErrorGivesTheFix(t *testing.T) {
	c := cloudtest.Start(t)
	spec := webBalancer("web")
	spec.Listeners[0].Port = 81
	_, err := c.Admin.CreateBalancer(t.Context(), spec)

	own, refused := net.Listen("tcp", at(c.AddInstance(t, "node", "a").Addresses[0], 81))
	if refused != nil {
		fails(t, err, cloudapi.Invalid, "without root; use a port from 1024 up")
		return
	}
	own.Close()
	succeeds(t, err)
}

func TestAPortTakenDuringARestartIsMissingFromItsBalancer(t *testing.T) {
	c, ctx := cloudtest.Start(t), t.Context()
	web := must(c.Admin.CreateBalancer(ctx, webBalancer("web", startBackend(t, c, "a"))))(t)
	succeeds(t, c.Close())
	squatter := must(net.Listen("tcp", at(web.Address, frontPort)))(t)
	c.Restart(t)
	equal(t, "listeners", web.Listeners[1:], must(c.Admin.GetBalancer(ctx, "web"))(t).Listeners)
	waitForAnswer(t, "udp", web, "a")

	squatter.Close()
	succeeds(t, c.Admin.ConfigureBalancer(ctx, "web", web.BalancerConfig))
	waitForAnswer(t, "tcp", web, "a")
}

func TestDeletingABalancerFreesItsPorts(t *testing.T) {
	c := cloudtest.Start(t)
	web := must(c.Admin.CreateBalancer(t.Context(), webBalancer("web", startBackend(t, c, "a"))))(t)
	waitForAnswer(t, "udp", web, "a")
	succeeds(t, c.Admin.DeleteBalancer(t.Context(), "web", nil))
	must(net.Listen("tcp", at(web.Address, frontPort)))(t).Close()
	must(net.ListenPacket("udp", at(web.Address, frontPort)))(t).Close()
}

func TestABrokenConnectionDoesNotPassForAFinishedOne(t *testing.T) {
	c := cloudtest.Start(t)
	spec := webBalancer("web", startBackend(t, c, "a"))
	const ownPort = 18083
	spec.Listeners[0].BackendPort = ownPort
	web := must(c.Admin.CreateBalancer(t.Context(), spec))(t)
	node := must(c.Admin.GetInstance(t.Context(), cloudapi.Ref{Name: "a"}))(t)
	listener := must(net.Listen("tcp", at(node.Addresses[0], ownPort)))(t)
	defer listener.Close()
	connect := func() (client, server net.Conn) {
		client = must(net.Dial("tcp", at(web.Address, frontPort)))(t)
		server = must(listener.Accept())(t)
		t.Cleanup(func() { _, _ = client.Close(), server.Close() })
		must(server.Write([]byte("!")))(t)
		must(client.Read(make([]byte, 1)))(t)
		return client, server
	}
	crash := func(conn net.Conn) { succeeds(t, errors.Join(conn.(*net.TCPConn).SetLinger(0), conn.Close())) }
	wantReset := func(who string, conn net.Conn) {
		if _, err := io.ReadAll(conn); !errors.Is(err, syscall.ECONNRESET) {
			t.Errorf("%s read to %v, want a reset", who, err)
		}
	}

	client, server := connect()
	crash(server)
	wantReset("the client of a crashed backend", client)
	client, server = connect()
	crash(client)
	wantReset("the backend of a crashed client", server)
	client, _ = connect()
	succeeds(t, c.Admin.DeleteBalancer(t.Context(), "web", nil))
	wantReset("the client of a deleted balancer", client)
}
