package provider

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"example.com/nimbus/api"
	v1 "k8s.io/api/core/v1"

	tropopause "github.com/tropopause/tropopause/pkg/cloudprovider"
)

// portsFor refuses what Nimbus cannot do. Ignoring it would, for one, open a Service to everyone.
func portsFor(service *v1.Service) (map[int32]int32, error) {
	refuse := func(why string) (map[int32]int32, error) {
		return nil, fmt.Errorf("%w: %s", tropopause.ErrInvalidRequest, why)
	}
	switch {
	case len(service.Spec.LoadBalancerSourceRanges) > 0 || service.Annotations[v1.AnnotationLoadBalancerSourceRangesKey] != "":
		return refuse("Nimbus cannot limit who connects: remove the source ranges")
	case service.Spec.ExternalTrafficPolicy == v1.ServiceExternalTrafficPolicyLocal:
		return refuse("Nimbus has no health checks: set spec.externalTrafficPolicy to Cluster")
	}
	ports := map[int32]int32{}
	for i, port := range service.Spec.Ports {
		if port.Protocol != v1.ProtocolTCP || port.NodePort == 0 {
			return refuse(fmt.Sprintf("Nimbus forwards only TCP to node ports: change spec.ports[%d]", i))
		}
		ports[port.Port] = port.NodePort
	}
	return ports, nil
}

func serversFor(nodes []*v1.Node) (ids []string) {
	for _, node := range nodes {
		if id := serverID(node); id != "" {
			ids = append(ids, id)
		}
	}
	slices.Sort(ids)
	return slices.Compact(ids)
}

// decide lists what it takes to get from have, which may be nil, to want. Ensuring and
// planning both use it, so a plan cannot differ from what is then done.
func decide(have, want *api.Balancer) (changes []tropopause.Change) {
	if have == nil {
		changes, have = []tropopause.Change{{Summary: "create the balancer", New: want.Name}}, &api.Balancer{Labels: want.Labels}
	}
	if !maps.Equal(have.Labels, want.Labels) {
		changes = append(changes, tropopause.Change{Summary: "set the labels", Old: fmt.Sprint(have.Labels), New: fmt.Sprint(want.Labels)})
	}
	for _, port := range slices.Sorted(maps.Keys(have.Ports)) {
		if _, kept := want.Ports[port]; !kept {
			changes = append(changes, tropopause.Change{Summary: fmt.Sprint("close port ", port), Destructive: true})
		}
	}
	for _, port := range slices.Sorted(maps.Keys(want.Ports)) {
		change := tropopause.Change{Summary: fmt.Sprint("forward port ", port), New: fmt.Sprint(want.Ports[port])}
		if old, open := have.Ports[port]; open {
			change.Old = fmt.Sprint(old)
		}
		if change.Old != change.New {
			changes = append(changes, change)
		}
	}
	if servers := slices.Sorted(slices.Values(have.Servers)); !slices.Equal(servers, want.Servers) {
		changes = append(changes, tropopause.Change{
			Summary: "set the servers", Old: strings.Join(servers, ", "), New: strings.Join(want.Servers, ", "),
			Destructive: slices.ContainsFunc(servers, func(id string) bool { return !slices.Contains(want.Servers, id) }),
		})
	}
	return changes
}
