// Package balancer gives Services classic and network load balancers.
//
// Each call observes AWS, decides on a list of changes with no client at hand, and applies
// that list. A call that finds nothing to change writes nothing, and any call can be
// repeated after a kill.
package balancer

import (
	"context"
	"slices"

	elbv2types "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"
	v1 "k8s.io/api/core/v1"
	upstream "k8s.io/cloud-provider"
	"k8s.io/cloud-provider/api"

	"github.com/tropopause/tropopause/internal/coalesce"
	"github.com/tropopause/tropopause/pkg/cloudprovider"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/account"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/config"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/instances"
)

// Balancers is the standard LoadBalancer, and a planner. It takes calls for different
// Services at the same time.
type Balancers struct {
	account   *account.Account
	directory *instances.Directory
	config    config.Balancers
	memory    *memory

	// These lists are the same for every Service, so syncs that run together share them.
	groups       *coalesce.Reader[[]*group]
	subnets      *coalesce.Reader[[]subnet]
	targetGroups *coalesce.Reader[[]elbv2types.TargetGroup]
}

// New makes no call.
func New(a *account.Account, directory *instances.Directory, settings config.Settings) *Balancers {
	b := &Balancers{account: a, directory: directory, config: settings.Balancers, memory: newMemory()}
	b.groups, b.subnets, b.targetGroups = coalesce.NewReader(b.listGroups), coalesce.NewReader(b.listSubnets), coalesce.NewReader(b.listTargetGroups)
	return b
}

// TakeOver says that another process may have been making balancers until now.
func (b *Balancers) TakeOver() { b.memory.lead() }

func (b *Balancers) newRequest(clusterName string, service *v1.Service) *request {
	return newRequest(newOwner(b.account.Cluster, clusterName, service), b.config, service)
}

func (b *Balancers) newRun(o owner) *run {
	return &run{Account: b.account, owner: o, memory: b.memory, ids: map[string]string{}, forgetInstances: b.directory.Forget}
}

func statusOf(hostname string) *v1.LoadBalancerStatus {
	return &v1.LoadBalancerStatus{Ingress: []v1.LoadBalancerIngress{{Hostname: hostname}}}
}

// GetLoadBalancerName derives from the Service's UID alone.
func (b *Balancers) GetLoadBalancerName(_ context.Context, _ string, service *v1.Service) string {
	return upstream.DefaultLoadBalancerName(service)
}

// GetLoadBalancer finds a balancer of either kind, whatever the annotations ask for.
func (b *Balancers) GetLoadBalancer(ctx context.Context, clusterName string, service *v1.Service) (*v1.LoadBalancerStatus, bool, error) {
	r := b.newRequest(clusterName, service)
	if r.HandedOff {
		return nil, false, upstream.ImplementedElsewhere
	}
	found, err := b.findEither(ctx, r.Kind, r.name)
	if found == nil {
		return nil, false, err
	}
	return statusOf(found.hostname), true, nil
}

// prepare does all but write.
func (b *Balancers) prepare(ctx context.Context, r *request, nodes []*v1.Node, f fallbacks) (*decider, error) {
	found, err := b.findEither(ctx, r.Kind, r.name)
	if err != nil {
		return nil, err
	}
	warnings := r.Warnings
	if found != nil {
		warnings = slices.Concat(r.Doubts, warnings)
	}
	for _, warning := range warnings {
		cloudprovider.Notify(ctx, cloudprovider.Notice{Message: warning})
	}
	if err := admit(r, found); err != nil {
		return nil, err
	}
	if err := b.memory.claim(ctx, r.uid, r.needs()); err != nil {
		return nil, err
	}
	seen, err := b.observe(ctx, r, found, nodes)
	if err != nil {
		return nil, err
	}
	d, err := decide(r, seen, f)
	if err != nil {
		return nil, err
	}
	d.notify(ctx)
	return d, b.memory.claim(ctx, r.uid, d.keptNeeds())
}

// PlanLoadBalancer lists what EnsureLoadBalancer would change now.
func (b *Balancers) PlanLoadBalancer(ctx context.Context, clusterName string, service *v1.Service, nodes []*v1.Node) ([]cloudprovider.Change, error) {
	r := b.newRequest(clusterName, service)
	if r.HandedOff {
		p, err := b.planHandOff(ctx, r)
		return p.steps(b.memory, r.uid), err
	}
	d, err := b.prepare(ctx, r, nodes, fallbacks{})
	if err != nil {
		return nil, err
	}
	steps := d.steps(b.memory, r.uid)
	if !b.needsTidying(d) {
		return steps, nil
	}
	tidying, err := b.foreseeTidying(ctx, d)
	if err != nil {
		return nil, err
	}
	return append(steps, tidying...), nil
}

// EnsureLoadBalancer checks the whole Service before its first write.
func (b *Balancers) EnsureLoadBalancer(ctx context.Context, clusterName string, service *v1.Service, nodes []*v1.Node) (*v1.LoadBalancerStatus, error) {
	r := b.newRequest(clusterName, service)
	if r.HandedOff {
		return nil, b.handOff(ctx, r)
	}
	for f := (fallbacks{}); ; {
		if status, err := b.ensure(ctx, r, nodes, f); !f.after(err) {
			return status, err
		}
	}
}

func (b *Balancers) ensure(ctx context.Context, r *request, nodes []*v1.Node, f fallbacks) (*v1.LoadBalancerStatus, error) {
	d, err := b.prepare(ctx, r, nodes, f)
	if err != nil {
		return nil, err
	}
	work := b.newRun(r.owner)
	if err := work.apply(ctx, &d.plan); err != nil {
		return nil, err
	}
	if found := d.seen.balancer; found != nil {
		work.hostname = found.hostname
	}
	if b.needsTidying(d) {
		if err := b.tidyUp(ctx, r); err != nil {
			return nil, err
		}
	}
	if work.hostname == "" {
		return nil, api.NewRetryError("AWS has not given the balancer a name yet", lagRetry)
	}
	return statusOf(work.hostname), nil
}
