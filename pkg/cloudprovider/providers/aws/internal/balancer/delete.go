package balancer

import (
	"context"
	"fmt"
	"strings"
	"time"

	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing"
	elbv2 "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	v1 "k8s.io/api/core/v1"
	"k8s.io/cloud-provider/api"

	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/account"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/annotation"
)

// remains are the pieces of one Service's balancers, among all that could share with them.
type remains struct {
	observed
	// own has a balancer of each kind if the official provider leaked one.
	own, others []*balancer
}

// EnsureLoadBalancerDeleted goes by what AWS has under the Service's names and tags. It
// returns nil only once every piece is gone.
func (b *Balancers) EnsureLoadBalancerDeleted(ctx context.Context, clusterName string, service *v1.Service) error {
	r := b.newRequest(clusterName, service)
	if r.HandedOff {
		return b.handOff(ctx, r)
	}
	if err := b.memory.claim(ctx, r.uid, nil); err != nil {
		return err
	}
	end := b.memory.beginDeletion()
	gone, err := b.deleteOnce(ctx, r, nil)
	if overlapped := end(); overlapped && err == nil {
		_, err = b.deleteOnce(ctx, r, gone)
	}
	if err != nil {
		return err
	}
	if name := b.memory.awaited(r.uid); name != "" {
		return api.NewRetryError(name+" was asked for just now, and AWS may not show it yet", lagRetry)
	} else if len(service.Status.LoadBalancer.Ingress) == 0 && b.memory.justTookOver() {
		return api.NewRetryError("the last leader may have made something that AWS does not show yet", lagRetry)
	}
	b.memory.forget(r.uid)
	return nil
}

// deleteOnce returns the target groups that it deleted.
func (b *Balancers) deleteOnce(ctx context.Context, r *request, gone []*targetGroup) ([]*targetGroup, error) {
	seen, err := b.observeRemains(ctx, r.owner)
	if err != nil {
		return nil, err
	}
	p, doomed := decideDeletion(r, seen, gone)
	return doomed, b.newRun(r.owner).apply(ctx, p)
}

func (b *Balancers) observeRemains(ctx context.Context, service owner) (*remains, error) {
	began := time.Now()
	all, err := b.listBalancers(ctx)
	if err != nil {
		return nil, err
	}
	seen := &remains{observed: observed{name: service.name}}
	for _, listed := range all {
		if listed.name == service.name {
			seen.own = append(seen.own, listed)
		} else {
			seen.others = append(seen.others, listed)
		}
	}
	// A list proves presence, never absence.
	if len(seen.own) == 0 {
		if found, err := b.findEither(ctx, annotation.Classic, service.name); err != nil {
			return nil, err
		} else if found != nil {
			seen.own = append(seen.own, found)
		}
	}
	if len(seen.own) > 0 {
		seen.balancer = seen.own[len(seen.own)-1]
	}
	if seen.groups, err = b.groups.Since(ctx, began); err != nil {
		return nil, err
	}
	if seen.balancer != nil && seen.balancer.kind == annotation.Network {
		err = b.observeListeners(ctx, &seen.observed, began)
	} else {
		err = b.observeTargetGroups(ctx, &seen.observed, began)
	}
	if err != nil {
		return nil, err
	}
	var arns []string
	for _, g := range seen.targetGroups {
		// Older releases of the official provider left the Service out of the name.
		if seen.attached(g) || len(g.balancers) == 0 && (strings.HasPrefix(g.name, service.namePrefix()) || len(seen.own) == 0 && strings.HasPrefix(g.name, "k8s-")) {
			arns = append(arns, g.arn)
		}
	}
	if seen.tags, err = b.readTags(ctx, annotation.Network, arns); err != nil {
		return nil, err
	}
	b.memory.saw(service.uid, seen.names()...)
	return seen, nil
}

// decideDeletion removes the balancer first: if that is protected, its traffic must go on.
func decideDeletion(r *request, seen *remains, gone []*targetGroup) (p *plan, doomed []*targetGroup) {
	p = &plan{}
	for _, b := range seen.own {
		p.add(step{Summary: fmt.Sprintf("delete %s balancer %s", b.kind, b.name), Destructive: true}, func(ctx context.Context, r *run) error {
			if b.kind == annotation.Classic {
				return unless(errOf(r.Classic.DeleteLoadBalancer(ctx, &elb.DeleteLoadBalancerInput{LoadBalancerName: &b.name})), "LoadBalancerNotFound")
			}
			_, err := r.Network.DeleteLoadBalancer(ctx, &elbv2.DeleteLoadBalancerInput{LoadBalancerArn: &b.id})
			if account.Is(err, "OperationNotPermitted") {
				return fmt.Errorf("%w: if it has deletion protection, turn that off", err)
			}
			return unless(err, "LoadBalancerNotFound")
		})
	}
	if !r.config.LeaveNodeGroups {
		stale := seen.staleRules(r.owner, gone, nil, func(rule) bool { return true })
		for _, g := range seen.groups {
			p.revoke(g.id, stale[g.id])
		}
	}
	for _, g := range seen.targetGroups {
		if seen.owns(r.owner, g) {
			p.deleteTargetGroup(g)
			doomed = append(doomed, g)
		}
	}
	for _, kind := range []annotation.Kind{annotation.Classic, annotation.Network} {
		if own := seen.ownGroup(r.owner, kind); own != nil && !r.namesGroup(own.id) {
			p.deleteGroup(r, own, seen.groups, seen.others)
		}
	}
	p.tidyUp(r, &seen.observed, seen.others)
	return p, doomed
}
