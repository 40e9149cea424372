package conformance

import (
	"context"
	"errors"
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/uuid"
	upstream "k8s.io/cloud-provider"

	"github.com/tropopause/tropopause/pkg/cloudprovider"
)

func hasBalancers(p upstream.Interface) bool {
	balancers, ok := p.LoadBalancer()
	return ok && balancers != nil
}

func (s *scene) balancers() upstream.LoadBalancer {
	balancers, _ := s.provider.LoadBalancer()
	return balancers
}

// newService has what the API server fills in. Its ports are out of order, which shows a sort in place.
func (s *scene) newService() *v1.Service {
	s.services++
	port := func(name string, port, nodePort int) v1.ServicePort {
		return v1.ServicePort{Name: name, Protocol: v1.ProtocolTCP, Port: int32(port), TargetPort: intstr.FromInt(port), NodePort: int32(nodePort + 10*s.services)}
	}
	address := fmt.Sprintf("10.96.0.%d", 10+s.services)
	service := &v1.Service{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: metav1.NamespaceDefault, Name: fmt.Sprint("web-", s.services), UID: uuid.NewUUID(),
			CreationTimestamp: metav1.Now(), Annotations: map[string]string{},
		},
		Spec: v1.ServiceSpec{
			Type: v1.ServiceTypeLoadBalancer, Ports: []v1.ServicePort{port("metrics", 9090, 30001), port("http", 80, 30000)},
			ClusterIP: address, ClusterIPs: []string{address}, IPFamilies: []v1.IPFamily{v1.IPv4Protocol}, IPFamilyPolicy: new(v1.IPFamilyPolicySingleStack),
			SessionAffinity: v1.ServiceAffinityNone, ExternalTrafficPolicy: v1.ServiceExternalTrafficPolicyCluster,
			InternalTrafficPolicy: new(v1.ServiceInternalTrafficPolicyCluster), AllocateLoadBalancerNodePorts: new(true),
		},
	}
	if s.EditService != nil {
		s.EditService(service)
	}
	_, err := s.client.CoreV1().Services(service.Namespace).Create(s.ctx, service, metav1.CreateOptions{})
	mustKeep(err)
	s.await(func() bool {
		_, err := s.informers.Core().V1().Services().Lister().Services(service.Namespace).Get(service.Name)
		return err == nil
	})
	return service
}

func withAnotherPort(service *v1.Service) *v1.Service {
	edited := service.DeepCopy()
	edited.Spec.Ports[0].Port++
	return edited
}

// bare is all that is known of a Service that is gone.
func bare(service *v1.Service) *v1.Service {
	return &v1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: service.Namespace, Name: service.Name, UID: service.UID}}
}

// addressesOf leaves out the order, and what the loops fill in.
func addressesOf(status *v1.LoadBalancerStatus) (addresses []string) {
	for _, ingress := range status.Ingress {
		addresses = append(addresses, ingress.IP+ingress.Hostname)
	}
	slices.Sort(addresses)
	return addresses
}

// lendStatus gives a Service, for one call, the status that the loop would have written. A
// change that the provider makes to it stays, for the check of arguments to find.
func (s *scene) lendStatus(service *v1.Service) (takeBack func()) {
	status, written := s.statuses.Load(service.UID)
	// The API server clears the status of a Service that changes type.
	if !written || service.Spec.Type != v1.ServiceTypeLoadBalancer {
		return func() {}
	}
	status.(*v1.LoadBalancerStatus).DeepCopyInto(&service.Status.LoadBalancer)
	return func() {
		if text(service.Status.LoadBalancer) == text(status) {
			service.Status.LoadBalancer = v1.LoadBalancerStatus{}
		}
	}
}

// ensureBalancer answers with the balancer's addresses.
func (s *scene) ensureBalancer(service *v1.Service, nodes []*v1.Node) call {
	return call{name: "EnsureLoadBalancer", effect: creates, arguments: []any{service, nodes}, do: func(ctx context.Context) (any, error) {
		defer s.lendStatus(service)()
		status, err := s.balancers().EnsureLoadBalancer(ctx, s.ClusterName, service, slices.Clone(nodes))
		if err != nil {
			return nil, err
		} else if status == nil {
			return nil, errors.New("the provider returned neither a status nor an error")
		}
		s.statuses.Store(service.UID, status.DeepCopy())
		return addressesOf(status), nil
	}}
}

func (s *scene) updateBalancer(service *v1.Service, nodes []*v1.Node) call {
	return call{name: "UpdateLoadBalancer", effect: changes, arguments: []any{service, nodes}, do: func(ctx context.Context) (any, error) {
		defer s.lendStatus(service)()
		return nil, s.balancers().UpdateLoadBalancer(ctx, s.ClusterName, service, slices.Clone(nodes))
	}}
}

func (s *scene) balancerExists(service *v1.Service) call {
	return read("GetLoadBalancer", func(ctx context.Context) (any, error) {
		defer s.lendStatus(service)()
		_, exists, err := s.balancers().GetLoadBalancer(ctx, s.ClusterName, service)
		return exists, err
	}, service)
}

func (s *scene) deleteBalancer(service *v1.Service) call {
	return call{name: "EnsureLoadBalancerDeleted", effect: undoes, arguments: []any{service}, do: func(ctx context.Context) (any, error) {
		defer s.lendStatus(service)()
		return nil, s.balancers().EnsureLoadBalancerDeleted(ctx, s.ClusterName, service)
	}}
}

// cleanUp does as the service loop does before it lets a Service go.
func (s *scene) cleanUp(service *v1.Service) {
	if offers[cloudprovider.Inventory](s.provider) || ask[bool](s, s.balancerExists(service)) {
		s.must(s.deleteBalancer(service))
	}
}

// balancerStory keeps to one list of Nodes, since balancers may share their backends.
func balancerStory(s *scene, _ int) []call {
	service, nodes := s.newService(), s.nodes(2)
	edit := s.ensureBalancer(withAnotherPort(service), nodes)
	edit.effect = changes
	return []call{s.ensureBalancer(service, nodes), s.balancerExists(service), edit, s.deleteBalancer(withAnotherPort(service))}
}

func balancerChecks() capability {
	tale := story(balancerStory)
	// Only a story that is told alone can change the backends.
	whole := story(func(s *scene, _ int) []call {
		service := s.newService()
		return []call{
			s.ensureBalancer(service, s.nodes(1)), s.balancerExists(service),
			s.updateBalancer(service, s.nodes(2)), s.deleteBalancer(service),
		}
	})
	return capability{"LoadBalancer", hasBalancers, slices.Concat([]check{{
		name: "Status", run: balancerIsFound,
		harm: "A Service would have no address, would never finish deleting, or would go and leave its balancer behind.",
	}, {
		name: "Edit", needs: []hook{contents}, run: editKeepsTheAddress,
		harm: "A change of port would not take effect, or would move the Service to an address that DNS does not have.",
	}, {
		name: "Backends", needs: []hook{contents}, run: updateSetsBackends,
		harm: "Traffic would go to Nodes that have left, and not to those that have joined.",
	}, {
		name: "TypeChange", needs: []hook{contents}, run: deletionIgnoresTheSpec,
		harm: "A Service that is changed to ClusterIP would leave its balancer running, open and billed.",
	}, {
		name: "Abandoned", needs: []hook{contents, intercept}, run: halfMadeBalancerIsDeleted,
		harm: "A Service that is deleted before its balancer is ready would leave addresses or firewall rules behind.",
	}, whole.arguments(), tale.readOnly(), tale.lagging("balancers"), tale.neighbour("balancers"),
	}, whole.callChecks("A Service would be shown as ready without its balancer, or would go and leave the balancer behind."), tale.lifeChecks("balancers"))}
}

func balancerIsFound(s *scene) {
	service := s.newService()
	want := func(exists bool, when string) {
		if got, err := s.try(s.balancerExists(service)); err != nil || got != exists {
			failf("%s, GetLoadBalancer returned %v and the error %v; want %t and no error", when, got, err, exists)
		}
	}
	want(false, "before EnsureLoadBalancer")
	if addresses := ask[[]string](s, s.ensureBalancer(service, s.nodes(1))); len(addresses) == 0 || addresses[0] == "" {
		failf("EnsureLoadBalancer succeeded with no IP or hostname: return a RetryError until there is one")
	}
	want(true, "after EnsureLoadBalancer")
	s.restart()
	want(true, "after a restart")
	s.must(s.deleteBalancer(service))
	want(false, "after EnsureLoadBalancerDeleted")
}

func editKeepsTheAddress(s *scene) {
	service, nodes := s.newService(), s.nodes(1)
	first := s.must(s.ensureBalancer(service, nodes))
	size := len(s.snapshot())
	var second any
	if !s.changedBy(func() { second = s.must(s.ensureBalancer(withAnotherPort(service), nodes)) }) {
		failf("EnsureLoadBalancer succeeded for another port, and Cloud.Contents shows no change")
	}
	if text(first) != text(second) {
		failf("a change of port moved the balancer from %s to %s", text(first), text(second))
	}
	if now := len(s.snapshot()); now > size {
		failf("a change of port took Cloud.Contents from %d lines to %d, so something of the old port is left", size, now)
	}
}

func updateSetsBackends(s *scene) {
	service := s.newService()
	s.must(s.ensureBalancer(service, s.nodes(1)))
	update := func(what string, nodes []*v1.Node) {
		if !s.changedBy(func() { s.must(s.updateBalancer(service, nodes)) }) {
			failf("UpdateLoadBalancer succeeded for a Node that %s, and Cloud.Contents shows no change", what)
		}
		s.mustLeave("after UpdateLoadBalancer for a Node that "+what+", EnsureLoadBalancer with the same Nodes", func() { s.must(s.ensureBalancer(service, nodes)) })
	}
	update("joined", s.nodes(2))
	s.leave(s.node(0))
	update("left", s.nodes(2)[1:])
}

func deletionIgnoresTheSpec(s *scene) {
	service, nodes := s.newService(), s.nodes(1)
	before := s.snapshot()
	s.must(s.ensureBalancer(service, nodes))
	s.restart()
	changed := service.DeepCopy()
	changed.Spec.Type, changed.Spec.ExternalTrafficPolicy, changed.Spec.AllocateLoadBalancerNodePorts = v1.ServiceTypeClusterIP, "", nil
	changed.Spec.Ports = []v1.ServicePort{{Protocol: v1.ProtocolTCP, Port: 8443, TargetPort: intstr.FromInt(8443)}}
	s.cleanUp(changed)
	s.mustHold(before, "after the cleanup of a Service that now has another type and other ports, the cloud is not as it was at the start")
}

func halfMadeBalancerIsDeleted(s *scene) { s.abandonAtEveryWrite("GetLoadBalancer", s.cleanUp) }

// abandonAtEveryWrite has cleanUp, which relies on the call finder, remove what a killed creation has left.
func (s *scene) abandonAtEveryWrite(finder string, cleanUp func(*v1.Service)) {
	nodes := s.nodes(1)
	before := s.snapshot()
	for nth, killed := 1, true; killed; nth++ {
		service := s.newService()
		killed = s.killedAt(nth, func() { _, _ = s.once(s.ensureBalancer(service, nodes)) })
		s.restart()
		cleanUp(service)
		s.mustHold(before, fmt.Sprintf("EnsureLoadBalancer was killed at write %d, and %s or EnsureLoadBalancerDeleted missed what it had made", nth, finder))
	}
}
