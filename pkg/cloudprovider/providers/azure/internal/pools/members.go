package pools

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/network/armnetwork/v8"
	v1 "k8s.io/api/core/v1"

	"github.com/tropopause/tropopause/internal/coalesce"
	"github.com/tropopause/tropopause/pkg/cloudprovider"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/arm"
)

// Members are those of one balancer's pools.
type Members struct {
	*Fleet
	balancer     arm.ID
	cluster      string
	plans, syncs coalesce.Merger[ask, Outcome]

	// turn is held by whoever writes members or the balancer, since either changes its ETag.
	turn chan struct{}
	// moved is true if members were written since the balancer last was.
	moved    bool
	setbacks setbacks
}

type ask struct {
	families []v1.IPFamily
	nodes    []*v1.Node
}

// Outcome has phrases for people, by the family of the pool.
type Outcome struct {
	Changes map[v1.IPFamily][]cloudprovider.Change
	// Troubles name the Nodes that cannot be backends. They fail no Service.
	Troubles map[v1.IPFamily][]string
}

// Of returns the members of the cluster's pools on a balancer.
func (f *Fleet) Of(balancer arm.ID, cluster string) *Members {
	m := &Members{Fleet: f, balancer: balancer, cluster: cluster, turn: make(chan struct{}, 1)}
	m.plans.Serve = func(ctx context.Context, asks []ask) (Outcome, error) {
		p, err := m.prepare(ctx, asks, true)
		return p.outcome(), err
	}
	m.syncs.Serial, m.syncs.Serve = true, m.sync
	return m
}

// PoolID returns that of the cluster's pool of a family.
func (m *Members) PoolID(family v1.IPFamily) arm.ID {
	if family == v1.IPv6Protocol {
		return m.balancer.Child("backendAddressPools", m.cluster+"-IPv6")
	}
	return m.balancer.Child("backendAddressPools", m.cluster)
}

// Pool returns the cluster's pool of a family, or nil.
func (m *Members) Pool(balancer *armnetwork.LoadBalancer, family v1.IPFamily) *armnetwork.BackendAddressPool {
	for _, pool := range arm.Value(arm.Value(balancer).Properties).BackendAddressPools {
		if strings.EqualFold(arm.Value(arm.Value(pool).Name), m.PoolID(family).Name()) {
			return pool
		}
	}
	return nil
}

// Plan says what Sync would do, once the balancer has the pools of these families.
func (m *Members) Plan(ctx context.Context, families []v1.IPFamily, nodes []*v1.Node) (Outcome, error) {
	return m.plans.Ask(ctx, ask{families, nodes})
}

// Sync puts the offered Nodes in those of the pools that exist, and takes out Nodes that are
// excluded or deleted. A member whose Node was never seen stays, since it may be starting.
func (m *Members) Sync(ctx context.Context, families []v1.IPFamily, nodes []*v1.Node) (Outcome, error) {
	return m.syncs.Ask(ctx, ask{families, nodes})
}

func (m *Members) take(ctx context.Context) (release func(), err error) {
	select {
	case m.turn <- struct{}{}:
		return func() { <-m.turn }, nil
	case <-ctx.Done():
		return nil, fmt.Errorf("waiting for another change to the balancer %s: %w", m.balancer.Name(), ctx.Err())
	}
}

// Alone runs a write of the balancer while no member is written. It spares ARM one that is
// sure to be refused, because members have moved since the balancer may have been read.
func (m *Members) Alone(ctx context.Context, write func() error) error {
	release, err := m.take(ctx)
	if err != nil {
		return err
	}
	defer release()
	if m.moved {
		m.moved = false
		return arm.ErrOvertaken
	}
	return write()
}

func (m *Members) sync(ctx context.Context, asks []ask) (Outcome, error) {
	release, err := m.take(ctx)
	if err != nil {
		return Outcome{}, err
	}
	defer release()
	// A pool of the other type is emptied in the first pass, and filled in the second.
	for first := true; ; first = false {
		p, err := m.prepare(ctx, asks, false)
		if err != nil {
			return Outcome{}, err
		}
		m.moved = m.moved || len(p.writes) > 0 || len(p.conversions) > 0
		if err = m.apply(ctx, p); err != nil || !first || len(p.conversions) == 0 {
			return p.outcome(), err
		}
	}
}

// prepare does all but write. With foresight, a pool that does not exist counts as an empty one.
func (m *Members) prepare(ctx context.Context, asks []ask, foresight bool) (*plan, error) {
	p := newPlan()
	balancer, err := arm.Settled[armnetwork.LoadBalancer](ctx, m.client, m.balancer)
	if err != nil || balancer == nil && !foresight {
		return p, err
	}
	offered, pools := map[string]*v1.Node{}, map[v1.IPFamily]*armnetwork.BackendAddressPool{}
	for _, a := range asks {
		for _, node := range a.nodes {
			offered[node.Name] = node
		}
		for _, family := range a.families {
			if pool := m.Pool(arm.Value(balancer).Value, family); pool != nil {
				pools[family] = pool
			} else if foresight {
				pools[family] = &armnetwork.BackendAddressPool{}
			}
		}
	}
	r := m.roll(offered)
	var seen *observed
	for _, family := range slices.Sorted(maps.Keys(pools)) {
		switch pool := pools[family]; {
		case len(r.wanted) == 0:
			p.trouble(family, "no Node can be a backend: control-plane, unmanaged and excluded Nodes do not count", "")
		case m.convert(p, family, pool, r):
		case m.settings.Balancers.PoolsByIP:
			m.decideAddresses(p, family, pool, r)
		default:
			if seen == nil {
				if seen, err = m.observe(ctx, r, pools); err != nil {
					return p, err
				}
			}
			m.decideLinks(p, family, pool, seen)
		}
	}
	return p, nil
}
