//go:build realnodes

package realnodes

import (
	"context"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/tropopause/tropopause/internal/localcloud/cloudapi"
)

// The web pods, named after their nodes.
const (
	steadyPod = "web-steady"
	doomedPod = "web-doomed"
)

func protocols() []string { return []string{"tcp", "udp"} }

func (s *story) routePods(t *testing.T) {
	s.createPod(t, workloadPod(steadyPod, steadyWorker, map[string]string{"app": "web", "steady": "true"}))
	s.createPod(t, workloadPod(doomedPod, doomedWorker, map[string]string{"app": "web"}))
	steady, doomed := s.awaitPod(t, steadyPod), s.awaitPod(t, doomedPod)
	pairs := map[*v1.Pod]*v1.Pod{steady: doomed, doomed: steady}

	equal(t, "routes without the loop", nil, s.kernelRoutes(t))
	for from, to := range pairs {
		// So the failure below is not that of kubectl exec, or of a server.
		equal(t, "who answers at a pod's own address", from.Name, must(s.greetFrom(from, urlOf(from)))(t).Pod)
		if answer, err := s.greetFrom(from, urlOf(to)); err == nil || !strings.Contains(err.Error(), `Get "`+urlOf(to)) {
			t.Errorf("with no routes, %s asked %s and got %+v, %v", from.Name, to.Name, answer, err)
		}
	}

	s.checkNoRestarts(t, managerName)
	s.upgrade(t, "configureCloudRoutes=true", managerName)
	s.awaitRoutes(t)
	for from, to := range pairs {
		equal(t, "the answer to "+from.Name, greeting{to.Name, from.Status.PodIP}, must(s.greetFrom(from, urlOf(to)))(t))
	}
}

// kernelRoutes returns the router's routes into the pod range, as "RANGE via ADDRESS".
func (c *cluster) kernelRoutes(t *testing.T) (routes []string) {
	t.Helper()
	for line := range strings.Lines(c.on(t, "", "ip", "route", "show", "root", podRange)) {
		route, _, _ := strings.Cut(line, " dev ")
		routes = append(routes, route)
	}
	return slices.Sorted(slices.Values(routes))
}

// awaitRoutes waits until each Node has its route, and there is no other.
func (c *cluster) awaitRoutes(t *testing.T) {
	t.Helper()
	var wanted []string
	for _, node := range c.nodes(t) {
		wanted = append(wanted, node.Spec.PodCIDR+" via "+internalIP(&node))
	}
	slices.Sort(wanted)
	eventually(t, func() error { return differs("the router's routes", wanted, c.kernelRoutes(t)) })
}

func (s *story) balanceTraffic(t *testing.T) {
	s.createService(t, "cluster", v1.ServiceExternalTrafficPolicyCluster, map[string]string{"app": "web"})
	s.createService(t, "local", v1.ServiceExternalTrafficPolicyLocal, map[string]string{"steady": "true"})
	s.balancers["cluster"] = s.awaitServing(t, "cluster", 4)
	s.balancers["local"] = s.awaitServing(t, "local", 1)

	for _, protocol := range protocols() {
		// Under Local, only the pod's node gets traffic, and keeps its source: the balancer.
		for range 8 {
			answer := must(s.router.greet(t.Context(), protocol, s.balancers["local"]))(t)
			equal(t, "the "+protocol+" answer under Local", greeting{steadyPod, routerAddress}, answer)
		}
		// Under Cluster, every node passes traffic on to any pod, from an address of its own.
		pods, relays := sets.New[string](), sets.New[string]()
		nodes := s.nodes(t)
		for range 64 {
			answer := must(s.router.greet(t.Context(), protocol, s.balancers["cluster"]))(t)
			pods.Insert(answer.Pod)
			relays.Insert(ownerOf(answer.Client, nodes))
		}
		equal(t, "the pods that answer "+protocol+" under Cluster", []string{doomedPod, steadyPod}, sets.List(pods))
		equal(t, "the sources of "+protocol+" under Cluster", []string{firstControlPlane, secondControlPlane, steadyWorker, doomedWorker}, sets.List(relays))
	}

	answer := must(s.greetFrom(s.pod(t, namespace, doomedPod), "http://"+s.balancers["local"]))(t)
	equal(t, "the balancer's answer to a pod", greeting{steadyPod, routerAddress}, answer)
}

// ownerOf names the node that has an address, on its network or as its pods' gateway.
func ownerOf(address string, nodes []v1.Node) string {
	for _, node := range nodes {
		if address == internalIP(&node) || address == netip.MustParsePrefix(node.Spec.PodCIDR).Addr().Next().String() {
			return node.Name
		}
	}
	return address
}

// awaitServing waits until a Service's balancer has so many healthy backends, and
// each of them has caught up with the Service. It returns the balancer's address.
func (c *cluster) awaitServing(t *testing.T, name string, healthy int) string {
	t.Helper()
	address, balancer := c.awaitBalancer(t, name), "svc-"+string(c.service(t, name).UID)
	eventually(t, func() error {
		health, got := must(c.cloud.GetBalancerHealth(t.Context(), balancer))(t), 0
		for _, backend := range health {
			if backend.Problem == "" {
				got++
			}
		}
		if got != healthy {
			return fmt.Errorf("service %s should have %d healthy backends: %+v", name, healthy, health)
		}
		// The balancer takes its backends in turn, and passes over one that refuses
		// a connection. Only a lost datagram shows which is behind.
		ctx, cancel := context.WithTimeout(t.Context(), 5*time.Second)
		defer cancel()
		for _, protocol := range protocols() {
			for range 4 * healthy {
				if _, err := c.router.greet(ctx, protocol, address); err != nil {
					return fmt.Errorf("service %s over %s: %w", name, protocol, err)
				}
			}
		}
		return nil
	})
	return address
}

func (s *story) rollManager(t *testing.T) {
	s.checkNoRestarts(t, managerName)
	writes := s.calls(t).Writes()
	// The flag is for the stuck loop, which would otherwise take a minute longer.
	undisturbed(t, s.requestsTo(s.balancers), func() { s.roll(t, "extraArgs={--cloud-read-timeout=5s}", managerName) })
	equal(t, "writes to the cloud", writes, s.calls(t).Writes())
}

// roll upgrades the chart, and waits until the new manager has had its chance to do harm.
func (s *story) roll(t *testing.T, values string, components ...string) {
	t.Helper()
	before := s.calls(t)
	s.upgrade(t, values, components...)
	// From here on, only a new pod can call.
	rolled := s.calls(t)
	eventually(t, func() error {
		now := s.calls(t)
		if now[cloudapi.OpListRoutes] == rolled[cloudapi.OpListRoutes] || now[cloudapi.OpGetBalancer] < before[cloudapi.OpGetBalancer]+len(s.balancers) {
			return fmt.Errorf("no new leader has read the routes and balancers: the calls went from %v to %v", before, now)
		}
		return nil
	})
}

func (c *cluster) calls(t *testing.T) cloudapi.Calls {
	t.Helper()
	return must(c.cloud.Calls(t.Context()))(t)
}

// activities are things that users keep doing, by name.
type activities map[string]func(context.Context) error

func (a activities) and(more activities) activities {
	maps.Copy(a, more)
	return a
}

// requestsTo takes the addresses of balancers, by name.
func (c *cluster) requestsTo(balancers map[string]string) activities {
	all := activities{}
	for name, address := range balancers {
		for _, protocol := range protocols() {
			all[protocol+" to "+name] = func(ctx context.Context) error {
				_, err := c.router.greet(ctx, protocol, address)
				return err
			}
		}
	}
	return all
}

// undisturbed repeats each activity from before a change until after it, and
// allows not one failure.
func undisturbed(t *testing.T, all activities, change func()) {
	t.Helper()
	var started, ended sync.WaitGroup
	changed := make(chan struct{})
	defer ended.Wait()
	defer close(changed)
	for name, do := range all {
		started.Add(1)
		ended.Go(func() {
			done := 0
			once := func() bool {
				err := do(t.Context())
				if done++; err != nil {
					t.Errorf("%s failed at %s, on try %d: %v", name, time.Now().Format(time.TimeOnly), done, err)
				}
				return err == nil
			}
			ok := once()
			started.Done()
			for pace := time.Tick(100 * time.Millisecond); ok; {
				select {
				case <-pace:
					ok = once()
				case <-changed:
					if once() {
						t.Logf("%s: %d times", name, done)
					}
					return
				}
			}
		})
	}
	started.Wait()
	change()
}
