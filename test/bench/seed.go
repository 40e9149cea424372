package main

import (
	"context"
	"errors"
	"fmt"

	"golang.org/x/sync/errgroup"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	cloudprovider "k8s.io/cloud-provider"

	"github.com/tropopause/tropopause/internal/localcloud/cloudapi"
	"github.com/tropopause/tropopause/test/bench/fleet"
)

const (
	clusterCIDR = "10.128.0.0/9"
	namespace   = metav1.NamespaceDefault
	// balancerPort needs no privilege, and is below the ephemeral range.
	balancerPort = 28080
)

func nodeName(i int) string { return fmt.Sprintf("node-%05d", i) }

func podRange(i int) string { return fmt.Sprintf("10.%d.%d.0/24", 128+i/256, i%256) }

// population is a cluster's Nodes. Each count is of those with the lowest numbers.
type population struct {
	nodes                         int
	initialized, routed, notReady int
}

func inParallel(ctx context.Context, count int, work func(context.Context, int) error) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(32)
	for i := range count {
		group.Go(func() error { return work(ctx, i) })
	}
	return group.Wait()
}

// populate makes the instances, their Nodes and their routes.
func (r *rig) populate(ctx context.Context, p population) error {
	specs := make([]cloudapi.InstanceSpec, p.nodes)
	for i := range specs {
		specs[i] = cloudapi.InstanceSpec{Name: nodeName(i), Zone: fmt.Sprintf("local-%c", 'a'+i%3)}
	}
	if _, err := r.cloud.EnsureInstances(specs...); err != nil {
		return err
	}
	provider, err := fleet.OpenProvider(ctx, r.cloudConfig())
	if err != nil {
		return err
	}
	if r.instances, err = fleet.Instances(ctx, provider); err != nil {
		return err
	}
	routes, ok := provider.Routes()
	if !ok {
		return errors.New("the provider has no routes")
	}
	return inParallel(ctx, p.nodes, func(ctx context.Context, i int) error {
		node := p.node(i, r.instances[nodeName(i)])
		if err := r.register(ctx, node); err != nil || i >= p.routed {
			return err
		}
		return routes.CreateRoute(ctx, "", "", &cloudprovider.Route{TargetNode: types.NodeName(node.Name), DestinationCIDR: node.Spec.PodCIDR})
	})
}

func (p population) node(i int, instance cloudprovider.InstanceMetadata) *v1.Node {
	node := fleet.Registered(nodeName(i))
	if i < p.initialized {
		fleet.Initialize(node, instance)
		node.Status.Addresses = instance.NodeAddresses
	}
	if i < p.notReady {
		node.Status.Conditions[0].Status = v1.ConditionUnknown
	}
	if i < p.routed {
		node.Spec.PodCIDR, node.Spec.PodCIDRs = podRange(i), []string{podRange(i)}
		node.Status.Conditions = append(node.Status.Conditions, v1.NodeCondition{
			Type: v1.NodeNetworkUnavailable, Status: v1.ConditionFalse, Reason: "RouteCreated", LastTransitionTime: metav1.Now(),
		})
	}
	return node
}

func (r *rig) register(ctx context.Context, node *v1.Node) error {
	_, err := r.client.CoreV1().Nodes().Create(ctx, node, metav1.CreateOptions{FieldManager: "kubelet"})
	return err
}

func (r *rig) addService(ctx context.Context, name string) error {
	_, err := r.client.CoreV1().Services(namespace).Create(ctx, &v1.Service{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec: v1.ServiceSpec{
			Type: v1.ServiceTypeLoadBalancer, Selector: map[string]string{"app": name}, Ports: []v1.ServicePort{{Port: balancerPort}},
		},
	}, metav1.CreateOptions{})
	return err
}

// seeded returns a trial's preparation: these Nodes, and Services that await a balancer.
func seeded(p population, services int) func(context.Context, *rig) error {
	return func(ctx context.Context, r *rig) error {
		if err := r.populate(ctx, p); err != nil {
			return err
		}
		return inParallel(ctx, services, func(ctx context.Context, i int) error {
			return r.addService(ctx, fmt.Sprintf("service-%04d", i))
		})
	}
}
