package balancer

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/network/armnetwork/v8"
	v1 "k8s.io/api/core/v1"

	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/arm"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/pools"
)

var bothFamilies = []v1.IPFamily{v1.IPv4Protocol, v1.IPv6Protocol}

// side is the cluster's public balancer or its internal one.
type side struct {
	*arm.Editor[loadBalancer]
	client  *arm.Client
	id      arm.ID
	members *pools.Members
	// preset says that another tool owns the members, and the balancer's life.
	preset bool
}

// sides are indexed by whether they are internal.
type sides map[bool]*side

func (b *Balancers) sidesOf(cluster string) sides {
	config := b.settings.Balancers
	return b.sides.of(cluster, func() sides {
		group, name := arm.Group(b.settings.Network.Subscription, config.Group), cmp.Or(config.Name, cluster)
		both := sides{
			false: {id: group.Network("loadBalancers", name), preset: config.PresetPublicPools},
			true:  {id: group.Network("loadBalancers", name+"-internal"), preset: config.PresetInternalPools},
		}
		for _, s := range both {
			s.client, s.members, s.Editor = b.client, b.fleet.Of(s.id, cluster), arm.NewEditor(b.client, s.id, s.write)
		}
		return both
	})
}

func (s *side) poolNames() map[v1.IPFamily]string {
	return map[v1.IPFamily]string{v1.IPv4Protocol: s.members.PoolID(v1.IPv4Protocol).Name(), v1.IPv6Protocol: s.members.PoolID(v1.IPv6Protocol).Name()}
}

func isBasic(l *loadBalancer) bool {
	return l.ID != nil && strings.EqualFold(string(cmp.Or(arm.Value(arm.Value(l.SKU).Name), armnetwork.LoadBalancerSKUNameBasic)), "Basic")
}

func (s *side) refuseBasic() error {
	return invalid("the balancer %s has the Basic SKU, which is not supported and is left as it is: upgrade it to Standard", s.id.Name())
}

// write deletes the balancer in place of writing it with no frontend, if all that is left is ours.
func (s *side) write(ctx context.Context, base *arm.Resource[loadBalancer], draft *loadBalancer) (result *arm.Resource[loadBalancer], err error) {
	if base != nil && isBasic(base.Value) {
		return nil, s.refuseBasic()
	}
	err = s.members.Alone(ctx, func() (err error) {
		after := open(s.id, new(*draft))
		if s.goesWith(base, after) {
			return s.remove(ctx, base)
		}
		if result, err = arm.Put(ctx, s.client, s.id, base, draft); s.losesLast(base, after) && arm.Refused(err) {
			return fmt.Errorf("the balancer %s would lose its last frontend, and is not deleted because of %s: remove that, or add a frontend of your own: %w", s.id.Name(), s.keeper(after), err)
		}
		return err
	})
	return result, err
}

func (s *side) losesLast(base *arm.Resource[loadBalancer], after layout) bool {
	return len(after.FrontendIPConfigurations) == 0 && len(view(s.id, base).FrontendIPConfigurations) > 0
}

// goesWith reports whether a change deletes the balancer.
func (s *side) goesWith(base *arm.Resource[loadBalancer], after layout) bool {
	return s.losesLast(base, after) && s.keeper(after) == ""
}

// keeper names what makes a balancer more than ours, if anything does.
func (s *side) keeper(l layout) string {
	if s.preset {
		return "preConfiguredBackendPoolLoadBalancerTypes in the cloud config"
	}
	for _, pool := range l.BackendAddressPools {
		if pool != s.members.Pool(l.model, v1.IPv4Protocol) && pool != s.members.Pool(l.model, v1.IPv6Protocol) {
			return "the pool " + arm.Value(pool.Name)
		}
	}
	for _, p := range l.Probes {
		if lower(p.Name) != sharedProbeName && !ofAService(arm.Value(p.Name)) {
			return "the probe " + arm.Value(p.Name)
		}
	}
	return ""
}

// remove keeps the last frontend until the end, so that a kill leaves the work to be found again.
func (s *side) remove(ctx context.Context, base *arm.Resource[loadBalancer]) error {
	if err := s.members.Unlink(ctx, base.Value, bothFamilies...); err != nil {
		return err
	}
	// That has changed the ETag, so it no longer shows whether others have written.
	now, err := arm.Settled[loadBalancer](ctx, s.client, s.id)
	if err != nil || now == nil {
		return err
	} else if !slices.Equal(partsOf(view(s.id, base)), partsOf(view(s.id, now))) {
		return arm.ErrOvertaken
	}
	return arm.Delete(ctx, s.client, now)
}

func partsOf(l layout) (names []string) {
	for _, f := range l.FrontendIPConfigurations {
		names = append(names, lower(f.Name))
		for _, b := range l.bindings(f) {
			names = append(names, lower(b.rule))
		}
	}
	for _, pool := range l.BackendAddressPools {
		names = append(names, lower(pool.Name))
	}
	for _, p := range l.Probes {
		names = append(names, lower(p.Name))
	}
	return names
}
