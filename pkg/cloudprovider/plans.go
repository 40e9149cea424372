package cloudprovider

import (
	"context"

	v1 "k8s.io/api/core/v1"
)

// LoadBalancerPlanner is offered by a provider that can tell what it would change.
// The sweep then repairs exactly the balancers that have drifted, and the plan command
// lists the changes.
type LoadBalancerPlanner interface {
	// PlanLoadBalancer describes, for people, each change that EnsureLoadBalancer
	// would make now. It writes nothing. GetLoadBalancer must then give the whole status
	// that EnsureLoadBalancer does, since a plan takes it from there.
	PlanLoadBalancer(ctx context.Context, clusterName string, service *v1.Service, nodes []*v1.Node) ([]Change, error)
}

// Change is one step of a plan.
type Change struct {
	// Summary is a short phrase such as "add listener TCP/443".
	Summary string
	// Old and New are the values that the summary does not show. Either may be empty.
	Old, New string
	// Destructive says that the step deletes something, or stops traffic that flows now.
	Destructive bool
}

type foresightKey struct{}

// Foreseen is for a provider that makes a repair during a call that otherwise only reads,
// such as ListRoutes. If it returns true, the call is part of a plan, which now lists the
// change under that resource, and the provider must not make it.
func Foreseen(ctx context.Context, resource Resource, change Change) bool {
	foresee, planning := ctx.Value(foresightKey{}).(func(Resource, Change))
	if planning {
		foresee(resource, change)
	}
	return planning
}

// WithForesight returns a context under which Foreseen calls foresee.
func WithForesight(ctx context.Context, foresee func(Resource, Change)) context.Context {
	return context.WithValue(ctx, foresightKey{}, foresee)
}
