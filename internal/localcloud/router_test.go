//go:build realnodes

package localcloud_test

import (
	"errors"
	"io"
	"net"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/tropopause/tropopause/internal/localcloud"
	"github.com/tropopause/tropopause/internal/localcloud/cloudapi"
)

func routeTable(t *testing.T) (routes []string) {
	t.Helper()
	for line := range strings.Lines(ip(t, "-4 route show")) {
		route, _, _ := strings.Cut(line, " proto ")
		routes = append(routes, strings.TrimSuffix(route, " dev "+localcloud.Bridge))
	}
	return routes
}

func bridgeAddresses(t *testing.T) []string {
	t.Helper()
	return strings.Fields(ip(t, "-4 -brief address show dev "+localcloud.Bridge))[2:]
}

func TestARealCloudRunsOnlyInTheSandbox(t *testing.T) {
	isolated(t, func() {
		dir := filepath.Join(t.TempDir(), "cloud")
		fails(t, errOf(localcloud.Create(t.Context(), dir, localcloud.Options{Real: true})), "", "only in the sandbox")
		equal(t, "what the refused cloud left", 0, len(must(os.ReadDir(filepath.Dir(dir)))(t)))

		c := startRealCloud(t)
		fails(t, errOf(localcloud.Create(t.Context(), dir, localcloud.Options{Real: true})), "", "another local cloud")
		succeeds(t, c.Close())
		ip(t, "link delete "+localcloud.Bridge)
		fails(t, errOf(localcloud.Open(t.Context(), c.Dir)), "", "only in the sandbox")
		ip(t, "link add "+localcloud.Bridge+" type veth")
		fails(t, errOf(localcloud.Open(t.Context(), c.Dir)), "", "its type is veth")
	})
}

func TestARealRouteCarriesPacketsUntilItsInstanceIsTerminated(t *testing.T) {
	isolated(t, func() {
		c, ctx := startRealCloud(t), t.Context()
		node, pods := boot(t, c, "node"), netip.MustParsePrefix("10.244.1.0/24")
		ip(t, "-n node address add 10.244.1.5/32 dev lo")
		defer must(on(node, func() (net.Listener, error) { return net.Listen("tcp", "10.244.1.5:80") }))(t).Close()
		dialing := func(want error) {
			t.Helper()
			conn, err := net.DialTimeout("tcp", "10.244.1.5:80", time.Minute)
			if err == nil {
				conn.Close()
			}
			if !errors.Is(err, want) {
				t.Errorf("dialing a pod gave %v; want %v", err, want)
			}
		}

		dialing(syscall.ENETUNREACH)
		route := cloudapi.RouteSpec{Destination: pods, InstanceID: node.ID}
		must(c.Admin.CreateRoute(ctx, route))(t)
		dialing(nil)
		succeeds(t, c.Admin.DeleteRoute(ctx, cloudapi.RouteRef{Destination: pods}))
		dialing(syscall.ENETUNREACH)

		must(c.Admin.CreateRoute(ctx, route))(t)
		c.SetState(t, node, cloudapi.Terminated)
		dialing(syscall.EINVAL)
		equal(t, "routes", []string{"10.0.0.0/16", "blackhole 10.244.1.0/24"}, routeTable(t))
		succeeds(t, c.Admin.DeleteRoute(ctx, cloudapi.RouteRef{Destination: pods}))
		equal(t, "routes", []string{"10.0.0.0/16"}, routeTable(t))
	})
}

func TestARouteThatCannotBeRealIsRefused(t *testing.T) {
	isolated(t, func() {
		c := startRealCloud(t)
		node := c.AddInstance(t, "node", "a")
		for destination, text := range map[string]string{"fd00:1::/64": "no IPv6", "10.0.0.0/16": "own network", "10.0.3.0/24": "own network"} {
			spec := cloudapi.RouteSpec{Destination: netip.MustParsePrefix(destination), InstanceID: node.ID}
			fails(t, errOf(c.Admin.CreateRoute(t.Context(), spec)), cloudapi.Invalid, text)
		}
		equal(t, "recorded routes", 0, len(must(c.Admin.ListRoutes(t.Context()))(t)))
		equal(t, "routes", []string{"10.0.0.0/16"}, routeTable(t))
	})
}

func TestInstancesReachARealBalancer(t *testing.T) {
	isolated(t, func() {
		c, ctx := startRealCloud(t), t.Context()
		server, client := boot(t, c, "server"), boot(t, c, "client")
		listener := must(on(server, func() (net.Listener, error) { return net.Listen("tcp4", ":8080") }))(t)
		web := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			_, _ = io.WriteString(w, "hello, "+r.RemoteAddr)
		})}
		defer web.Close()
		go func() { _ = web.Serve(listener) }()

		spec := cloudapi.BalancerSpec{Name: "web", Backends: []string{server.ID}, BalancerConfig: cloudapi.BalancerConfig{
			Listeners:    []cloudapi.Listener{{Protocol: cloudapi.TCP, Port: 80, BackendPort: 8080}},
			SourceRanges: []netip.Prefix{netip.PrefixFrom(client.Addresses[0], 32)},
			HealthCheck:  cloudapi.HealthCheck{Port: 8080, Path: "/"},
		}}
		taken := must(net.Listen("tcp4", ":80"))(t)
		fails(t, errOf(c.Admin.CreateBalancer(ctx, spec)), cloudapi.Exhausted, "port 80")
		equal(t, "addresses after a refusal", []string{"10.0.0.1/16"}, bridgeAddresses(t))
		succeeds(t, taken.Close())

		balancer := must(c.Admin.CreateBalancer(ctx, spec))(t)
		conn := must(on(client, func() (net.Conn, error) { return net.DialTimeout("tcp", at(balancer.Address, 80), time.Minute) }))(t)
		defer conn.Close()
		must(io.WriteString(conn, "GET / HTTP/1.0\r\n\r\n"))(t)
		if answer := string(must(io.ReadAll(conn))(t)); !strings.Contains(answer, "hello, 10.0.0.1:") {
			t.Errorf("the answer is %q", answer)
		}
		succeeds(t, c.Admin.DeleteBalancer(ctx, "web", nil))
		equal(t, "addresses after the deletion", []string{"10.0.0.1/16"}, bridgeAddresses(t))
	})
}

func TestOpeningMakesTheNetworkWhatTheRecordsSay(t *testing.T) {
	isolated(t, func() {
		c, ctx := startRealCloud(t), t.Context()
		live, gone := boot(t, c, "live"), c.AddInstance(t, "gone", "a")
		must(c.Admin.CreateRoute(ctx, cloudapi.RouteSpec{Destination: netip.MustParsePrefix("10.244.1.0/24"), InstanceID: live.ID}))(t)
		must(c.Admin.CreateRoute(ctx, cloudapi.RouteSpec{Destination: netip.MustParsePrefix("10.244.2.0/24"), InstanceID: gone.ID}))(t)
		must(c.Admin.CreateBalancer(ctx, webBalancer("web")))(t)
		c.SetState(t, gone, cloudapi.Terminated)

		// What was lost, what a kill left with no record, and what is not the cloud's.
		succeeds(t, c.Close())
		ip(t, "route flush proto 116", "address delete 10.0.0.4/32 dev "+localcloud.Bridge,
			"route add 10.244.3.0/24 via 10.0.0.2 proto 116", "address add 10.0.0.9/32 dev "+localcloud.Bridge,
			"route add 10.245.0.0/24 via 10.0.0.2 proto static")
		c.Restart(t)
		equal(t, "routes", []string{"10.0.0.0/16", "10.244.1.0/24 via 10.0.0.2", "blackhole 10.244.2.0/24", "10.245.0.0/24 via 10.0.0.2"}, routeTable(t))
		equal(t, "addresses", []string{"10.0.0.1/16", "10.0.0.4/32"}, bridgeAddresses(t))
		equal(t, "the balancer's ports", 2, len(must(c.Admin.GetBalancer(ctx, "web"))(t).Listeners))
		equal(t, "the next address", "10.0.0.5", c.AddInstance(t, "next", "a").Addresses[0].String())
	})
}
