package main

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	cloudprovider "k8s.io/cloud-provider"
	servicehelpers "k8s.io/cloud-provider/service/helpers"

	"github.com/tropopause/tropopause/internal/localcloud/cloudapi"
	"github.com/tropopause/tropopause/test/bench/fleet"
)

const (
	recheckEvery = 500 * time.Millisecond
	// convergeWithin is the time for work that may follow the timed part.
	convergeWithin = time.Minute
)

func instanceID(instance cloudprovider.InstanceMetadata) string {
	return path.Base(instance.ProviderID)
}

// verify fails unless the cluster and the cloud come to agree in full.
func (r *rig) verify(ctx context.Context) error {
	return eventually(ctx, recheckEvery, convergeWithin, func() error {
		if err := r.checkBalancers(ctx); err != nil {
			return err
		}
		return r.checkNodes(ctx)
	})
}

func (r *rig) checkNodes(ctx context.Context) error {
	nodes, err := r.client.CoreV1().Nodes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	if len(nodes.Items) != len(r.instances) {
		return fmt.Errorf("%d Nodes are left for %d live instances", len(nodes.Items), len(r.instances))
	}
	routes, err := r.routeTable(ctx)
	if err != nil {
		return err
	}
	for _, node := range nodes.Items {
		instance := r.instances[node.Name]
		if err := fleet.Check(&node, instance); err != nil {
			return err
		}
		available := slices.ContainsFunc(node.Status.Conditions, func(c v1.NodeCondition) bool {
			return c.Type == v1.NodeNetworkUnavailable && c.Status == v1.ConditionFalse
		})
		if node.Spec.PodCIDR != "" && (!available || routes[node.Spec.PodCIDR].InstanceID != instanceID(instance)) {
			return fmt.Errorf("node %s lacks its route, or the condition that reports it", node.Name)
		}
	}
	return nil
}

func (r *rig) routeTable(ctx context.Context) (map[string]cloudapi.Route, error) {
	routes, err := r.admin.ListRoutes(ctx)
	byRange := make(map[string]cloudapi.Route, len(routes))
	for _, route := range routes {
		byRange[route.Destination.String()] = route
	}
	return byRange, err
}

func (r *rig) checkBalancers(ctx context.Context) error {
	services, err := r.client.CoreV1().Services(namespace).List(ctx, metav1.ListOptions{FieldSelector: "spec.type=LoadBalancer"})
	if err != nil {
		return err
	}
	balancers, err := r.admin.ListBalancers(ctx)
	if err != nil {
		return err
	}
	if len(balancers) != len(services.Items) {
		return fmt.Errorf("%d Services have %d balancers", len(services.Items), len(balancers))
	}
	var backends []string
	for _, instance := range r.instances {
		backends = append(backends, instanceID(instance))
	}
	slices.Sort(backends)
	byAddress := map[string]cloudapi.Balancer{}
	for _, balancer := range balancers {
		byAddress[balancer.Address.String()] = balancer
	}
	for _, service := range services.Items {
		ingress := service.Status.LoadBalancer.Ingress
		if len(ingress) != 1 || !servicehelpers.HasLBFinalizer(&service) {
			return fmt.Errorf("service %s lacks its address or its finalizer", service.Name)
		}
		balancer := byAddress[ingress[0].IP]
		listeners := []cloudapi.Listener{{Protocol: cloudapi.TCP, Port: balancerPort, BackendPort: uint16(service.Spec.Ports[0].NodePort)}}
		if !slices.Equal(balancer.Listeners, listeners) || !slices.Equal(balancer.Backends, backends) {
			return fmt.Errorf("the balancer of Service %s has the listeners %v and %d backends, not %v and all %d",
				service.Name, balancer.Listeners, len(balancer.Backends), listeners, len(backends))
		}
	}
	return nil
}

// verifyEvents waits until count Nodes have the event that says they are initialised.
func (r *rig) verifyEvents(ctx context.Context, count int) error {
	return eventually(ctx, recheckEvery, convergeWithin, func() error {
		events, err := r.client.CoreV1().Events(namespace).List(ctx, metav1.ListOptions{FieldSelector: "reason=Synced"})
		if err != nil {
			return err
		}
		nodes := sets.New[string]()
		for _, event := range events.Items {
			nodes.Insert(event.InvolvedObject.Name)
		}
		if nodes.Len() < count {
			return fmt.Errorf("only %d of %d Nodes have their event", nodes.Len(), count)
		}
		return nil
	})
}

// join adds an instance and its Node, and returns when that was initialised.
func (r *rig) join(ctx context.Context) (time.Time, error) {
	name := nodeName(len(r.instances))
	created, err := r.cloud.EnsureInstances(cloudapi.InstanceSpec{Name: name, Zone: "local-a"})
	if err != nil {
		return time.Time{}, err
	}
	instance := created[0]
	r.instances[name] = cloudprovider.InstanceMetadata{
		ProviderID: "local://" + instance.Zone + "/" + instance.ID, InstanceType: instance.Type, Zone: instance.Zone, Region: instance.Region,
		NodeAddresses: []v1.NodeAddress{{Type: v1.NodeInternalIP, Address: instance.Addresses[0].String()}, {Type: v1.NodeHostName, Address: name}},
	}
	ctx, cancel := context.WithTimeout(ctx, convergeWithin)
	defer cancel()
	seen, err := r.observe(ctx, nodesInitialized(), name, 1, func() error { return r.register(ctx, fleet.Registered(name)) })
	if err != nil {
		return time.Time{}, errors.Join(fmt.Errorf("the new Node %s was not initialised", name), err)
	}
	return seen[name], nil
}

// verifyAwake also proves that a manager which had nothing to do was at work.
func (r *rig) verifyAwake(ctx context.Context) error {
	if _, err := r.join(ctx); err != nil {
		return err
	}
	return r.verify(ctx)
}
