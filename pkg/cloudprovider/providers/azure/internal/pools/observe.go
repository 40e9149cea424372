package pools

import (
	"context"
	"slices"
	"strings"

	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/compute/armcompute/v7"
	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/network/armnetwork/v8"
	v1 "k8s.io/api/core/v1"

	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/arm"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/machines"
)

// observed is what NIC pools are decided from.
type observed struct {
	wanted []backend
	// unwanted has the keys of the holders whose Nodes are excluded or deleted.
	unwanted map[string]bool
	// holders has the sets, and the others that may need a write.
	holders map[string]holder
}

type backend struct {
	node   string
	holder arm.ID
}

type holder struct {
	id    arm.ID
	slots []slot
	// resting is true of an instance that does not run. A write could fail, or start it.
	resting      bool
	failed, busy bool
}

// linked returns the holders that a pool names, by their keys.
func linked(pool *armnetwork.BackendAddressPool) map[string]arm.ID {
	ids := map[string]arm.ID{}
	for _, configuration := range arm.Value(pool.Properties).BackendIPConfigurations {
		id := arm.Of(arm.Value(configuration).ID).Parent()
		if isInstance(id.Parent()) {
			id = id.Parent()
		}
		ids[id.Key()] = id
	}
	return ids
}

// holderOf is empty for a Node that has no machine.
func (m *Members) holderOf(ctx context.Context, node *v1.Node) (arm.ID, error) {
	id, ok := machines.ParseProviderID(node.Spec.ProviderID)
	if !ok || isInstance(id) {
		return id, nil
	}
	// Without its labels, a Node that has just become unmanaged is still looked up.
	bare := &v1.Node{Spec: node.Spec, Status: node.Status}
	bare.Name, bare.CreationTimestamp = node.Name, node.CreationTimestamp
	return m.directory.NICOf(ctx, bare)
}

func (m *Members) observe(ctx context.Context, r roll, pools map[v1.IPFamily]*armnetwork.BackendAddressPool) (*observed, error) {
	seen := &observed{unwanted: map[string]bool{}, holders: map[string]holder{}}
	// Nodes that stay come last, in case two claim one machine.
	nodeOf, staying := map[string]string{}, map[string]bool{}
	for i, node := range slices.Concat(r.leaving, r.tolerated, r.wanted) {
		staying[node.Name] = i >= len(r.leaving)
		if id, _ := machines.ParseProviderID(node.Spec.ProviderID); !id.Within(m.group()) {
			continue
		}
		id, err := m.holderOf(ctx, node)
		if err != nil {
			return nil, err
		} else if id == "" {
			continue
		}
		if nodeOf[id.Key()] = node.Name; i >= len(r.leaving)+len(r.tolerated) {
			seen.wanted = append(seen.wanted, backend{node.Name, id})
		}
	}
	for key, last := range m.recall(nodeOf) {
		seen.unwanted[key] = !staying[last.node]
	}
	return seen, m.readHolders(ctx, seen, pools)
}

// readHolders reads a list only if something in it is not where it should be.
func (m *Members) readHolders(ctx context.Context, seen *observed, pools map[v1.IPFamily]*armnetwork.BackendAddressPool) error {
	lists := map[string]arm.ID{}
	need := func(id arm.ID) {
		list := arm.ID(strings.TrimSuffix(string(id), "/"+id.Name()))
		lists[list.Key()] = list
	}
	for _, pool := range pools {
		members := linked(pool)
		for _, b := range seen.wanted {
			if isInstance(b.holder) {
				need(b.holder.Parent())
			}
			if members[b.holder.Key()] == "" {
				need(b.holder)
			}
		}
		for key, id := range members {
			if seen.unwanted[key] {
				need(id)
			}
		}
	}
	for _, list := range lists {
		if err := m.readList(ctx, list, seen.holders); err != nil && !arm.NotFound(err) {
			return err
		}
	}
	return nil
}

func (m *Members) readList(ctx context.Context, list arm.ID, into map[string]holder) error {
	switch {
	case isSet(list):
		return setKind.read(ctx, m.client, list, into, nil)
	case list.NameOf("virtualMachineScaleSets") != "":
		return instanceKind.read(ctx, m.client, list, into, runs, "$expand", "instanceView")
	}
	return nicKind.read(ctx, m.client, list, into, nil)
}

func (k kind[T]) read(ctx context.Context, client *arm.Client, list arm.ID, into map[string]holder, runs func(*T) bool, query ...string) error {
	all, err := arm.List[T](ctx, client, list, query...)
	for _, r := range all {
		if !strings.EqualFold(r.State, "Deleting") {
			into[r.ID.Key()] = holder{id: r.ID, slots: k.slots(r.Value), resting: runs != nil && !runs(r.Value), failed: r.Failed(), busy: r.Busy()}
		}
	}
	return err
}

func runs(instance *armcompute.VirtualMachineScaleSetVM) bool {
	return slices.ContainsFunc(arm.Value(arm.Value(instance.Properties).InstanceView).Statuses, func(status *armcompute.InstanceViewStatus) bool {
		code := strings.ToLower(arm.Value(arm.Value(status).Code))
		return code == "powerstate/running" || code == "powerstate/starting"
	})
}
