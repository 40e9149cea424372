package disks

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/compute/armcompute/v7"

	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/arm"
)

// places remembers the strays: disks whose class chose their group or their name. A request
// no longer tells where such a disk is once its class has been deleted or replaced.
type places struct {
	mu sync.Mutex
	// byName has the strays that may exist, by their request's name.
	byName map[string]arm.ID
}

func (p *places) of(name string) arm.ID {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.byName[name]
}

func (p *places) note(name string, id arm.ID) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.byName == nil {
		p.byName = map[string]arm.ID{}
	}
	p.byName[name] = id
}

func (p *places) forget(id arm.ID) {
	p.mu.Lock()
	defer p.mu.Unlock()
	maps.DeleteFunc(p.byName, func(_ string, known arm.ID) bool { return known.Is(id) })
}

func (p *places) groups() (groups []arm.ID) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, id := range p.byName {
		if group := groupOf(id); !slices.Contains(groups, group) {
			groups = append(groups, group)
		}
	}
	return groups
}

func (h home) groupID() arm.ID { return groupID(h.subscription, h.group) }

// usualID is that of a disk whose class says nothing of where it goes.
func (h home) usualID(name string) arm.ID { return h.groupID().Compute("disks", name) }

func (d *Disks) notePlace(name string, id arm.ID) {
	if !id.Is(d.home.usualID(name)) {
		d.places.note(name, id)
	}
}

func (d *Disks) noteIfStray(v *disk) {
	if name := v.madeFor(); name != "" && d.cluster("").checkNotForeign(v) == nil {
		d.notePlace(name, v.id)
	}
}

// findStrays does without what the role may not list: a class's group may be all that it can reach.
func (d *Disks) findStrays(ctx context.Context) error {
	if _, err := d.list(ctx); err != nil && !arm.Denied(err) {
		return fmt.Errorf("looking for disks in other groups: %w", err)
	}
	return nil
}

// list returns the disks of the cluster's subscription, or failing that of its group, and those
// of every other group in which a stray is known.
func (d *Disks) list(ctx context.Context) ([]*disk, error) {
	scope := arm.Subscription(d.home.subscription)
	resources, err := arm.List[armcompute.Disk](ctx, d.client, scope.Compute("disks"))
	if arm.Denied(err) {
		scope = d.home.groupID()
		resources, err = arm.List[armcompute.Disk](ctx, d.client, scope.Compute("disks"))
	}
	if err != nil {
		return nil, err
	}
	for _, group := range d.places.groups() {
		if group.Within(scope) {
			continue
		}
		more, err := arm.List[armcompute.Disk](ctx, d.client, group.Compute("disks"))
		if err != nil && !outOfReach(err) {
			return nil, err
		}
		resources = append(resources, more...)
	}
	all := make([]*disk, len(resources))
	for i, r := range resources {
		all[i] = diskOf(r)
		d.noteIfStray(all[i])
	}
	return all, nil
}

// outOfReach reports whether a group does not exist, or is closed to the manager.
func outOfReach(err error) bool {
	return arm.Denied(err) || arm.GroupNotFound(err) || arm.Is(err, "SubscriptionNotFound", "InvalidAuthenticationTokenTenant")
}
