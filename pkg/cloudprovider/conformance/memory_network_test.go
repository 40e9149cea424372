package conformance

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	upstream "k8s.io/cloud-provider"
	"k8s.io/cloud-provider/api"

	"github.com/tropopause/tropopause/pkg/cloudprovider"
)

func (p *memoryProvider) ListRoutes(ctx context.Context, _ string) ([]*upstream.Route, error) {
	return serve(ctx, p, "ListRoutes", func(r request) (routes []*upstream.Route, _ error) {
		all, err := r.read()
		if _, off := all["setting/forwarding"]; off {
			if r.is("repairs unasked") || !cloudprovider.Foreseen(ctx, cloudprovider.Resource{}, cloudprovider.Change{}) {
				err = r.remove("setting/forwarding")
			}
		}
		for destination, route := range all.of("route") {
			_, alive := all["machine/"+route.Value]
			if r.is("gives IDs for names") {
				route.Value = "memory://" + route.Value
			}
			if (route.Cluster == p.cluster || r.is("ignores the cluster")) && (alive || !r.is("hides blackholes")) {
				routes = append(routes, &upstream.Route{TargetNode: types.NodeName(route.Value), DestinationCIDR: destination, Blackhole: !alive})
			}
		}
		return routes, err
	})
}

func (p *memoryProvider) CreateRoute(ctx context.Context, _, _ string, route *upstream.Route) error {
	return act(ctx, p, "CreateRoute", func(r request) error {
		if r.is("changes its arguments") {
			route.TargetNodeAddresses[0].Address = ""
		}
		all, err := r.read()
		if err != nil {
			return err
		}
		return r.set(all, "route/"+route.DestinationCIDR, record{Cluster: p.cluster, Value: string(route.TargetNode)})
	})
}

func (p *memoryProvider) DeleteRoute(ctx context.Context, _ string, route *upstream.Route) error {
	return act(ctx, p, "DeleteRoute", func(r request) error { return r.remove("route/" + route.DestinationCIDR) })
}

func (p *memoryProvider) GetLoadBalancerName(_ context.Context, _ string, service *v1.Service) string {
	if p.fault == "GetLoadBalancerName goes by name" {
		return service.Name
	}
	return string(service.UID)
}

func (r request) piece(kind string, service *v1.Service) string {
	if r.is("changes its arguments") {
		service.Status.LoadBalancer.Ingress = []v1.LoadBalancerIngress{{Hostname: "mine"}}
	}
	return kind + "/" + r.GetLoadBalancerName(r.ctx, "", service)
}

// wanted has the three pieces of a balancer, whose keys sort in the order of their creation.
func (r request) wanted(service *v1.Service, nodes []*v1.Node) table {
	var ports []int32
	for _, port := range service.Spec.Ports {
		ports = append(ports, port.Port)
	}
	var names []string
	for _, node := range nodes {
		names = append(names, node.Name)
		if r.is("changes a Node") {
			node.Spec.Unschedulable = true
		}
	}
	return table{
		r.piece("address", service):   {Cluster: r.cluster, ClusterUID: r.clusterUID, Owner: service.Name, OwnerUID: string(service.UID)},
		r.piece("backends", service):  {Value: fmt.Sprint(names)},
		r.piece("listeners", service): {Value: fmt.Sprint(ports)},
	}
}

func (p *memoryProvider) EnsureLoadBalancer(ctx context.Context, _ string, service *v1.Service, nodes []*v1.Node) (*v1.LoadBalancerStatus, error) {
	return serve(ctx, p, "EnsureLoadBalancer", func(r request) (*v1.LoadBalancerStatus, error) {
		all, err := r.read()
		if err != nil {
			return nil, err
		}
		wanted, address := r.wanted(service, nodes), r.piece("address", service)
		_, existed := all[address]
		for _, key := range slices.Sorted(maps.Keys(wanted)) {
			if existed && r.is("stops at an existing address") {
				break
			} else if err := r.set(all, key, wanted[key]); err != nil {
				return nil, err
			}
		}
		switch {
		case r.is("gives no address"):
			return &v1.LoadBalancerStatus{}, nil
		case !existed:
			return nil, api.NewRetryError("the address is on its way", time.Second)
		case r.is("moves the address"):
			address += wanted[r.piece("listeners", service)].Value
		}
		return statusAt(address), nil
	})
}

func statusAt(hostname string) *v1.LoadBalancerStatus {
	return &v1.LoadBalancerStatus{Ingress: []v1.LoadBalancerIngress{{Hostname: hostname}, {IP: "192.0.2.1"}}}
}

func (p *memoryProvider) PlanLoadBalancer(ctx context.Context, _ string, service *v1.Service, nodes []*v1.Node) ([]cloudprovider.Change, error) {
	return serve(ctx, p, "PlanLoadBalancer", func(r request) (plan []cloudprovider.Change, _ error) {
		all, err := r.read()
		for key, wanted := range r.wanted(service, nodes) {
			switch old, exists := all[key]; {
			case exists && r.is("overlooks backends") && key == r.piece("backends", service):
			case old.Value == "spoiled" && r.is("overlooks drift"):
			case old != wanted || r.is("is never content"):
				plan = append(plan, cloudprovider.Change{Summary: "set " + key})
			}
		}
		return plan, err
	})
}

func (p *memoryProvider) UpdateLoadBalancer(ctx context.Context, _ string, service *v1.Service, nodes []*v1.Node) error {
	return act(ctx, p, "UpdateLoadBalancer", func(r request) error {
		all, err := r.read()
		key := r.piece("backends", service)
		wanted := r.wanted(service, nodes)[key]
		if err != nil || r.is("only adds") && len(wanted.Value) < len(all[key].Value) {
			return err
		}
		return r.set(all, key, wanted)
	})
}

func (p *memoryProvider) GetLoadBalancer(ctx context.Context, _ string, service *v1.Service) (*v1.LoadBalancerStatus, bool, error) {
	status, err := serve(ctx, p, "GetLoadBalancer", func(r request) (*v1.LoadBalancerStatus, error) {
		all, err := r.read()
		address := r.piece("address", service)
		if _, exists := all[address]; !exists && r.is("fails on what is gone") {
			return nil, errors.New("no such balancer")
		} else if !exists {
			return nil, err
		}
		// Neither another order nor the default mode is a difference.
		status := statusAt(address)
		slices.Reverse(status.Ingress)
		status.Ingress[0].IPMode = new(v1.LoadBalancerIPModeVIP)
		if r.is("gives another mode") {
			status.Ingress[0].IPMode = new(v1.LoadBalancerIPModeProxy)
		} else if r.is("gives no status") {
			status.Ingress = nil
		}
		return status, nil
	})
	return status, status != nil, err
}

func (p *memoryProvider) EnsureLoadBalancerDeleted(ctx context.Context, _ string, service *v1.Service) error {
	return act(ctx, p, "EnsureLoadBalancerDeleted", func(r request) error {
		all, err := r.read()
		if _, whole := all[r.piece("listeners", service)]; err != nil || !whole && r.is("needs the last piece") {
			return err
		} else if r.is("goes by the spec") && service.Spec.Type != v1.ServiceTypeLoadBalancer {
			return nil
		} else if r.is("goes by the status") && len(service.Status.LoadBalancer.Ingress) == 0 {
			return nil
		}
		for _, kind := range []string{"listeners", "backends", "address"} {
			if kind != "address" || !r.is("leaves the address") {
				err = cmp.Or(err, r.remove(r.piece(kind, service)))
			}
		}
		return err
	})
}

func (p *memoryProvider) DescribeLoadBalancer(ctx context.Context, _ string, service *v1.Service) ([]cloudprovider.Resource, error) {
	return serve(ctx, p, "DescribeLoadBalancer", func(r request) ([]cloudprovider.Resource, error) { return r.describe(r.piece("address", service)) })
}

func (r request) describe(key string) ([]cloudprovider.Resource, error) {
	all, err := r.read()
	if _, exists := all[key]; !exists && !r.is("shows what is gone") {
		return nil, err
	}
	return []cloudprovider.Resource{{Kind: "record", ID: key}}, err
}
