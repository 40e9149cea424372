package pools

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/compute/armcompute/v7"
	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/network/armnetwork/v8"
	v1 "k8s.io/api/core/v1"

	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/arm"
)

// A holder is where membership of a NIC pool is written: a NIC, a uniform set's instance, or
// a set's model.

// patience is how long another operation on a holder is waited for. Meanwhile the balancer
// cannot be written.
const patience = 30 * time.Second

var errBusy = errors.New("another operation is still running")

func isSet(id arm.ID) bool {
	return strings.EqualFold(id.Type(), "Microsoft.Compute/virtualMachineScaleSets")
}

func isInstance(id arm.ID) bool { return isSet(id.Parent()) }

// link adds a holder to a pool, or takes it out.
type link struct {
	pool   arm.ID
	family v1.IPFamily
	join   bool
}

// slot is an IP configuration of a holder.
type slot struct {
	family v1.IPFamily
	// primary is true of one on the primary NIC.
	primary bool
	pools   []arm.ID
	set     func([]arm.ID)
}

func (s slot) has(pool arm.ID) bool { return slices.ContainsFunc(s.pools, pool.Is) }

// slotFor returns the one that would join a pool of this family.
func slotFor(slots []slot, family v1.IPFamily) *slot {
	if i := slices.IndexFunc(slots, func(s slot) bool { return s.primary && s.family == family }); i >= 0 {
		return &slots[i]
	}
	return nil
}

// apply reports whether it changed anything.
func (l link) apply(slots []slot) (changed bool) {
	if s := slotFor(slots, l.family); l.join && s != nil && !slices.ContainsFunc(slots, func(s slot) bool { return s.has(l.pool) }) {
		s.set(append(s.pools, l.pool))
		return true
	}
	for _, s := range slots {
		if !l.join && s.has(l.pool) {
			s.set(slices.DeleteFunc(s.pools, l.pool.Is))
			changed = true
		}
	}
	return changed
}

// kind is one of the three kinds of holder.
type kind[T any] struct {
	slots func(*T) []slot
	// parts limit what is sent. Compute merges it with the rest.
	parts []string
}

var (
	nicKind = kind[armnetwork.Interface]{slots: nicSlots}
	setKind = kind[armcompute.VirtualMachineScaleSet]{
		parts: []string{"properties.virtualMachineProfile.networkProfile"},
		slots: func(set *armcompute.VirtualMachineScaleSet) []slot {
			return computeSlots(arm.Value(arm.Value(arm.Value(set.Properties).VirtualMachineProfile).NetworkProfile).NetworkInterfaceConfigurations)
		},
	}
	instanceKind = kind[armcompute.VirtualMachineScaleSetVM]{
		parts: []string{"properties.networkProfileConfiguration"},
		slots: func(instance *armcompute.VirtualMachineScaleSetVM) []slot {
			return computeSlots(arm.Value(arm.Value(instance.Properties).NetworkProfileConfiguration).NetworkInterfaceConfigurations)
		},
	}
)

func familyOf[T ~string](version *T) v1.IPFamily {
	if strings.EqualFold(string(arm.Value(version)), "IPv6") {
		return v1.IPv6Protocol
	}
	return v1.IPv4Protocol
}

// add keeps a NIC's primary configuration ahead of its others.
func add(slots []slot, s slot, first bool) []slot {
	if first {
		return slices.Insert(slots, 0, s)
	}
	return append(slots, s)
}

func nicSlots(nic *armnetwork.Interface) (slots []slot) {
	for _, configuration := range arm.Value(nic.Properties).IPConfigurations {
		p := arm.Value(configuration).Properties
		if p == nil {
			continue
		}
		s := slot{family: familyOf(p.PrivateIPAddressVersion), primary: true, set: func(pools []arm.ID) {
			p.LoadBalancerBackendAddressPools = []*armnetwork.BackendAddressPool{}
			for _, pool := range pools {
				p.LoadBalancerBackendAddressPools = append(p.LoadBalancerBackendAddressPools, &armnetwork.BackendAddressPool{ID: pool.Field()})
			}
		}}
		for _, pool := range p.LoadBalancerBackendAddressPools {
			s.pools = append(s.pools, arm.Of(arm.Value(pool).ID))
		}
		slots = add(slots, s, arm.Value(p.Primary))
	}
	return slots
}

func computeSlots(nics []*armcompute.VirtualMachineScaleSetNetworkConfiguration) (slots []slot) {
	for _, nic := range nics {
		properties := arm.Value(arm.Value(nic).Properties)
		for _, configuration := range properties.IPConfigurations {
			p := arm.Value(configuration).Properties
			if p == nil {
				continue
			}
			s := slot{family: familyOf(p.PrivateIPAddressVersion), primary: len(nics) == 1 || arm.Value(properties.Primary), set: func(pools []arm.ID) {
				p.LoadBalancerBackendAddressPools = []*armcompute.SubResource{}
				for _, pool := range pools {
					p.LoadBalancerBackendAddressPools = append(p.LoadBalancerBackendAddressPools, &armcompute.SubResource{ID: pool.Field()})
				}
			}}
			for _, pool := range p.LoadBalancerBackendAddressPools {
				s.pools = append(s.pools, arm.Of(arm.Value(pool).ID))
			}
			slots = add(slots, s, arm.Value(p.Primary))
		}
	}
	return slots
}

// relink writes a holder, if it is still there. One that is Failed is written even if nothing
// changes, since it may show links that have not taken effect.
func (k kind[T]) relink(ctx context.Context, client *arm.Client, id arm.ID, links []link) error {
	attempt := func() error {
		return arm.Retry(ctx, func() error {
			waiting, cancel := context.WithTimeoutCause(ctx, patience, errBusy)
			defer cancel()
			base, err := arm.Settled[T](waiting, client, id)
			if err != nil && errors.Is(context.Cause(waiting), errBusy) {
				return fmt.Errorf("%s: %w", id, errBusy)
			} else if err != nil || base == nil {
				return err
			}
			draft, changed := base.Draft(), base.Failed()
			for _, l := range links {
				changed = l.apply(k.slots(draft)) || changed
			}
			if changed {
				_, err = arm.Put(ctx, client, id, base, draft, k.parts...)
			}
			return err
		})
	}
	err := attempt()
	if arm.FailedLate(err) {
		err = attempt()
	}
	if arm.NotFound(err) || arm.NoInstance(err) {
		return nil
	}
	return err
}
