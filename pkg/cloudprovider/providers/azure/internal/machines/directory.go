// Package machines finds the VMs and scale-set instances behind Nodes. It reads them by the
// list: a uniform set's instances, or a resource group's VMs, with their NICs and public IPs.
package machines

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	upstream "k8s.io/cloud-provider"
	"k8s.io/cloud-provider/api"

	"github.com/tropopause/tropopause/pkg/cloudprovider"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/arm"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/config"
)

// maxAge is how long Of reuses a list.
const maxAge = time.Minute

// Directory is how every part of the provider reads machines.
type Directory struct {
	client   *arm.Client
	settings config.Settings
	rosters  *readers[*roster]
	sets     *readers[[]*arm.Resource[setModel]]
}

// roster is one list of machines.
type roster struct {
	byID   map[string]*Machine
	byName map[string][]*Machine
	// deleting has, by ID, those that the others leave out.
	deleting map[string]*Machine
}

// NewDirectory makes no call.
func NewDirectory(client *arm.Client, settings config.Settings) *Directory {
	d := &Directory{client: client, settings: settings}
	d.rosters, d.sets = newReaders(d.readRoster), newReaders(d.readSets)
	return d
}

// Of returns a Node's machine, with its addresses. The answer may be a minute old, but
// InstanceNotFound, which covers a machine that is being deleted, is never from a cache.
// Lookups that come together share their calls.
func (d *Directory) Of(ctx context.Context, node *v1.Node) (*Machine, error) {
	return d.lookUp(ctx, node, func(m *Machine) bool { return m.unaddressed == nil })
}

// WithPrivateAddresses is Of for a caller that can do without public IPs and further NICs.
func (d *Directory) WithPrivateAddresses(ctx context.Context, node *v1.Node) (*Machine, error) {
	return d.lookUp(ctx, node, func(m *Machine) bool { return m.IPv4.IsValid() || m.IPv6.IsValid() })
}

func (d *Directory) lookUp(ctx context.Context, node *v1.Node, enough func(*Machine) bool) (*Machine, error) {
	now := time.Now()
	m, err := d.find(ctx, node, now.Add(-maxAge))
	switch {
	case errors.Is(err, upstream.InstanceNotFound), err == nil && !enough(m):
		m, err = d.find(ctx, node, now)
	case err == nil && (uninitialized(node) || !slices.ContainsFunc(node.Status.Addresses, m.hasPrivate)):
		// A list that is older than the Node may show an earlier machine of that name.
		m, err = d.find(ctx, node, sinceArrival(node, now))
	}
	if err != nil {
		return nil, err
	}
	if !enough(m) {
		return nil, m.unaddressed
	}
	return m, nil
}

// sinceArrival is the Node's creation, which is recorded in whole seconds, within the last maxAge.
func sinceArrival(node *v1.Node, now time.Time) time.Time {
	return now.Add(-min(max(now.Sub(node.CreationTimestamp.Time)-time.Second, 0), maxAge))
}

func uninitialized(node *v1.Node) bool {
	return slices.ContainsFunc(node.Spec.Taints, func(t v1.Taint) bool { return t.Key == api.TaintExternalCloudProvider })
}

func (m *Machine) hasPrivate(address v1.NodeAddress) bool {
	ip, err := netip.ParseAddr(address.Address)
	return err == nil && slices.ContainsFunc(m.bindings, func(b binding) bool { return b.private == ip })
}

// find uses lists that were begun no earlier than since.
func (d *Directory) find(ctx context.Context, node *v1.Node, since time.Time) (*Machine, error) {
	collections, err := d.collectionsFor(node, func(group arm.ID) ([]*arm.Resource[setModel], error) { return d.sets.of(group).Since(ctx, since) })
	if err != nil {
		return nil, err
	}
	rosters := make([]*roster, len(collections))
	for i, collection := range collections {
		if rosters[i], err = d.rosters.of(collection).Since(ctx, since); err != nil {
			return nil, err
		}
	}
	return d.pick(node, rosters)
}

// collectionsFor returns the lists that may have a Node's machine.
func (d *Directory) collectionsFor(node *v1.Node, setsIn func(group arm.ID) ([]*arm.Resource[setModel], error)) ([]arm.ID, error) {
	if !Managed(node) {
		return nil, fmt.Errorf("%w: Node %s is not managed by Azure", cloudprovider.ErrInvalidRequest, node.Name)
	}
	if node.Spec.ProviderID != "" {
		id, err := idOf(node)
		return []arm.ID{collectionOf(id)}, err
	}
	group, kinds := d.groupFor(node), d.settings.Nodes
	var collections []arm.ID
	if !kinds.NoPlainVMs || kinds.Flexible {
		collections = append(collections, group.Compute(kindVMs))
	}
	if kinds.VMType == config.PlainVMs || kinds.VMType == config.FlexibleSets {
		return collections, nil
	}
	sets, err := setsIn(group)
	for _, set := range sets {
		p := set.Value.Properties
		if !strings.EqualFold(p.OrchestrationMode, "Flexible") && mayName(p.VirtualMachineProfile.OSProfile.ComputerNamePrefix, node.Name) {
			collections = append(collections, set.ID.Child(kindVMs))
		}
	}
	return collections, err
}

// mayName reports whether a uniform set can have a computer of this name. One that is made
// from a specialised image has no prefix.
func mayName(prefix, name string) bool {
	const digits = 6
	return prefix == "" || len(name) > digits && strings.EqualFold(prefix, name[:len(name)-digits])
}

func (d *Directory) groupFor(node *v1.Node) arm.ID {
	return arm.Group(d.settings.Subscription, cmp.Or(node.Labels[groupLabel], d.settings.ResourceGroup))
}

func (d *Directory) pick(node *v1.Node, rosters []*roster) (*Machine, error) {
	if id, ok := ParseProviderID(node.Spec.ProviderID); ok {
		if m := rosters[0].byID[id.Key()]; m != nil {
			return m, nil
		}
		return nil, fmt.Errorf("%w: Azure lists no %s, or is deleting it", upstream.InstanceNotFound, id)
	}
	var named []*Machine
	for _, r := range rosters {
		named = append(named, r.byName[node.Name]...)
	}
	switch len(named) {
	case 0:
		return nil, fmt.Errorf("%w: the resource group %s has no VM named %s, and no scale-set instance with that computer name: check vmType, give the Node the label %s, or start the kubelet with --provider-id",
			upstream.InstanceNotFound, d.groupFor(node).Name(), node.Name, groupLabel)
	case 1:
		return named[0], nil
	}
	return nil, fmt.Errorf("several machines have the name %s, such as %s and %s: start the kubelet with --provider-id", node.Name, named[0].ID, named[1].ID)
}

func (d *Directory) readRoster(ctx context.Context, collection arm.ID) (*roster, error) {
	var query []string
	if inUniformSet(collection) {
		query = []string{"$expand", "instanceView"}
	}
	vms, err := arm.List[vmModel](ctx, d.client, collection, query...)
	if err != nil && !d.absent(collection, err) {
		return nil, err
	}
	r, network := &roster{byID: map[string]*Machine{}, byName: map[string][]*Machine{}, deleting: map[string]*Machine{}}, newNetwork(d.client)
	for _, vm := range vms {
		// Pages can overlap while machines come and go.
		m := newMachine(vm)
		if m == nil || r.byID[m.ID.Key()] != nil {
			continue
		} else if m.deleting() {
			m.unaddressed, r.deleting[m.ID.Key()] = fmt.Errorf("%s is being deleted", m.ID.Name()), m
			continue
		}
		// One machine's NIC may be out of reach, and its power state still matters.
		if m.unaddressed = network.address(ctx, m, vm.Value); endsAll(ctx, m.unaddressed) {
			return nil, m.unaddressed
		}
		r.byID[m.ID.Key()], r.byName[m.nodeName] = m, append(r.byName[m.nodeName], m)
	}
	return r, nil
}

func (d *Directory) readSets(ctx context.Context, group arm.ID) ([]*arm.Resource[setModel], error) {
	sets, err := arm.List[setModel](ctx, d.client, group.Compute(kindSets))
	if d.absent(group, err) {
		return nil, nil
	}
	return sets, err
}

// absent reports whether ARM says that something, or what held it, does not exist. If that
// is the cluster's own group, a wrong setting is the likelier cause.
func (d *Directory) absent(id arm.ID, err error) bool {
	return arm.NotFound(err) || arm.GroupNotFound(err) && !id.Within(arm.Group(d.settings.Subscription, d.settings.ResourceGroup))
}

// endsAll reports whether an error leaves no point in making other calls.
func endsAll(ctx context.Context, err error) bool {
	_, throttled := errors.AsType[*cloudprovider.ThrottledError](err)
	return throttled || err != nil && ctx.Err() != nil
}
