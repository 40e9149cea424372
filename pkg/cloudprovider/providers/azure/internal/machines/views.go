package machines

import (
	"context"
	"fmt"
	"time"

	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/arm"
)

const (
	// fewViews is how many VMs are read singly, rather than with all of their subscription.
	fewViews = 2
	// denialMemory is how long a list that the role refuses is left untried.
	denialMemory = 10 * time.Minute
)

// readOne makes a fresh read of a machine and its instance view, but not of its addresses.
func (n *Nodes) readOne(ctx context.Context, id arm.ID) (*Machine, error) {
	vm, err := arm.Get[vmModel](ctx, n.directory.client, id, "$expand", "instanceView")
	if err != nil {
		return nil, err
	}
	if m := newMachine(vm); m != nil && m.ID.Is(id) {
		return m, nil
	}
	return nil, fmt.Errorf("asked about %s, Azure answers about %s", id, vm.ID)
}

func (n *Nodes) withView(ctx context.Context, m *Machine) (*Machine, error) {
	fresh, err := n.readOne(ctx, m.ID)
	if err != nil {
		return nil, err
	}
	seen := *m
	seen.provisioning, seen.viewed, seen.Power, seen.faultDomain = fresh.provisioning, fresh.viewed, fresh.Power, fresh.faultDomain
	return &seen, nil
}

// listViews returns the instance views of VMs, which their group's list lacks, by the key of
// their ID. It returns what it could read, and an error only if that ends all.
func (n *Nodes) listViews(ctx context.Context, machines []*Machine) (map[string]*viewModel, error) {
	type source struct {
		collection arm.ID
		query      []string
		machines   int
	}
	sources := map[string]source{}
	for _, m := range machines {
		s := source{collection: collectionOf(m.ID), query: []string{"$expand", "instanceView", "$filter", fmt.Sprintf("'virtualMachineScaleSet/id' eq '%s'", m.Set)}}
		key := m.Set.Key()
		if m.Set == "" {
			s = source{collection: arm.Subscription(m.ID.NameOf("subscriptions")).Compute(kindVMs), query: []string{"statusOnly", "true"}}
			key = s.collection.Key()
		}
		s.machines = sources[key].machines + 1
		sources[key] = s
	}
	views := map[string]*viewModel{}
	for _, s := range sources {
		wide := s.collection.NameOf("resourceGroups") == ""
		if s.machines <= fewViews || wide && time.Since(arm.Value(n.statusListDenied.Load())) < denialMemory {
			continue
		}
		listing, cancel := withTimeToSpare(ctx)
		vms, err := arm.List[vmModel](listing, n.directory.client, s.collection, s.query...)
		cancel()
		if endsAll(ctx, err) {
			return nil, err
		} else if wide && arm.Denied(err) {
			n.statusListDenied.Store(new(time.Now()))
		}
		for _, vm := range vms {
			views[vm.ID.Key()] = vm.Value.Properties.InstanceView
		}
	}
	return views, nil
}
