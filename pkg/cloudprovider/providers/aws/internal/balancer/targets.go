package balancer

import (
	"context"
	"fmt"
	"slices"

	"github.com/aws/aws-sdk-go-v2/aws"
	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing"
	elbtypes "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing/types"
	elbv2 "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	elbv2types "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"

	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/account"
)

// targetBatch keeps a request well inside the API's size limit.
const targetBatch = 100

// register has the instances read again if AWS refuses one, since it fails the whole call.
func (p *plan) register(ids []string, with string, call func(context.Context, *run, []string) error) {
	for batch := range slices.Chunk(ids, targetBatch) {
		p.add(step{Summary: fmt.Sprintf("register %s with %s", brief(batch), with), New: unlessBrief(batch)}, func(ctx context.Context, r *run) error {
			err := call(ctx, r, batch)
			if account.Is(err, "InvalidInstance", "InvalidTarget") {
				r.forgetInstances(batch...)
			}
			return err
		})
	}
}

func classicInstances(ids []string) (instances []elbtypes.Instance) {
	for _, id := range ids {
		instances = append(instances, elbtypes.Instance{InstanceId: &id})
	}
	return instances
}

// setClassicTargets registers first, so that capacity never dips. It returns what it adds.
func (p *plan) setClassicTargets(b *balancer, wanted backends) (added []string) {
	var registered []string
	for _, instance := range b.classic.Instances {
		registered = append(registered, aws.ToString(instance.InstanceId))
	}
	add, remove := wanted.against(registered)
	p.register(add, "the balancer", func(ctx context.Context, r *run, ids []string) error {
		return errOf(r.Classic.RegisterInstancesWithLoadBalancer(ctx, &elb.RegisterInstancesWithLoadBalancerInput{LoadBalancerName: &b.name, Instances: classicInstances(ids)}))
	})
	for batch := range slices.Chunk(remove, targetBatch) {
		p.add(step{Summary: "deregister " + brief(batch), Old: unlessBrief(batch), Destructive: true}, func(ctx context.Context, r *run) error {
			return errOf(r.Classic.DeregisterInstancesFromLoadBalancer(ctx, &elb.DeregisterInstancesFromLoadBalancerInput{LoadBalancerName: &b.name, Instances: classicInstances(batch)}))
		})
	}
	return add
}

// setNetworkTargets deregisters first, since a zone takes only 500 targets. A target that
// is deregistered still drains. It returns what it adds.
func (p *plan) setNetworkTargets(g *targetGroup, targets []target, wanted backends) (added []string) {
	var (
		registered []string
		stale      []target
	)
	for _, t := range targets {
		if t.port == g.nodePort && wanted.keeps(t.instance) {
			registered = append(registered, t.instance)
		} else {
			stale = append(stale, t)
		}
	}
	for batch := range slices.Chunk(stale, targetBatch) {
		p.add(step{Summary: fmt.Sprintf("deregister %s from %s", brief(batch), g.name), Old: unlessBrief(batch), Destructive: true}, func(ctx context.Context, r *run) error {
			return errOf(r.Network.DeregisterTargets(ctx, &elbv2.DeregisterTargetsInput{TargetGroupArn: &g.arn, Targets: describeTargets(batch)}))
		})
	}
	add, _ := wanted.against(registered)
	p.register(add, g.name, func(ctx context.Context, r *run, ids []string) error {
		var batch []target
		for _, id := range ids {
			batch = append(batch, target{id, g.nodePort})
		}
		return errOf(r.Network.RegisterTargets(ctx, &elbv2.RegisterTargetsInput{TargetGroupArn: new(r.id(g.arn)), Targets: describeTargets(batch)}))
	})
	return add
}

func (t target) String() string { return t.instance }

func describeTargets(targets []target) (described []elbv2types.TargetDescription) {
	for _, t := range targets {
		described = append(described, elbv2types.TargetDescription{Id: &t.instance, Port: &t.port})
	}
	return described
}
