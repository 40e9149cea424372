package machines

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"

	"github.com/tropopause/tropopause/pkg/cloudprovider"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/arm"
)

// readsAtOnce bounds the calls of one ListInstances.
const readsAtOnce = 8

// WatchNodes must come before ListInstances. No tag marks a cluster's machines, so only the
// Nodes tell which lists to read.
func (n *Nodes) WatchNodes(lister corelisters.NodeLister, synced cache.InformerSynced) {
	n.lister, n.synced = lister, synced
}

// match is a Node and its machine.
type match struct {
	node    *v1.Node
	machine *Machine
}

// ListInstances has an entry for each Node. It passes over a machine that it could not read,
// which the loops then ask about singly, and fails if it could read none.
func (n *Nodes) ListInstances(ctx context.Context) ([]cloudprovider.Instance, error) {
	nodes, err := n.managedNodes(ctx)
	if err != nil {
		return nil, err
	}
	n.history.keepOnly(nodes)
	matches, err := n.directory.matchAll(ctx, nodes)
	if err == nil {
		matches, err = n.addViews(ctx, matches)
	}
	if err != nil {
		return nil, err
	}
	var entries []cloudprovider.Instance
	claims := map[string]int{}
	for _, m := range matches {
		metadata, err := n.metadataOf(m.machine, m.node)
		entry := cloudprovider.Instance{InstanceMetadata: metadata, State: m.machine.state(m.node), Incomplete: err != nil}
		if m.node.Spec.ProviderID == "" {
			entry.NodeNames = []string{m.node.Name}
		}
		entries = append(entries, entry)
		claims[entry.ProviderID]++
	}
	// An entry has one Node's addresses, so it must not serve another with the same ID.
	return slices.DeleteFunc(entries, func(e cloudprovider.Instance) bool { return claims[e.ProviderID] > 1 }), nil
}

func (n *Nodes) managedNodes(ctx context.Context) ([]*v1.Node, error) {
	if n.lister == nil {
		return nil, errors.New("the provider was given no informer for Nodes")
	}
	if !n.synced() && !cache.WaitForCacheSync(ctx.Done(), n.synced) {
		return nil, fmt.Errorf("waiting for the list of Nodes: %w", ctx.Err())
	}
	nodes, err := n.lister.List(labels.Everything())
	return slices.DeleteFunc(nodes, func(node *v1.Node) bool { return !Managed(node) }), err
}

type outcome[T any] struct {
	value T
	err   error
}

// matchAll reads afresh, and once, each list that the Nodes lead to.
func (d *Directory) matchAll(ctx context.Context, nodes []*v1.Node) (matches []match, err error) {
	began := time.Now()
	sets := map[string]outcome[[]*arm.Resource[setModel]]{}
	setsIn := func(group arm.ID) ([]*arm.Resource[setModel], error) {
		o, read := sets[group.Key()]
		if !read {
			ctx, cancel := withTimeToSpare(ctx)
			defer cancel()
			o.value, o.err = d.sets.of(group).Since(ctx, began)
			sets[group.Key()] = o
		}
		return o.value, o.err
	}
	wanted, needs := map[string]arm.ID{}, map[*v1.Node][]arm.ID{}
	for _, node := range nodes {
		collections, err := d.collectionsFor(node, setsIn)
		if endsAll(ctx, err) {
			return nil, err
		} else if err == nil {
			needs[node] = collections
			for _, collection := range collections {
				wanted[collection.Key()] = collection
			}
		}
	}
	keys := slices.Sorted(maps.Keys(wanted))
	read, err := readEach(ctx, keys, func(ctx context.Context, key string) (*roster, error) {
		return d.rosters.of(wanted[key]).Since(ctx, began)
	})
	if err != nil {
		return nil, err
	}
	var failure error
	for node, collections := range needs {
		var rosters []*roster
		for _, collection := range collections {
			i, _ := slices.BinarySearch(keys, collection.Key())
			rosters, failure = append(rosters, read[i].value), cmp.Or(failure, read[i].err)
		}
		if slices.Contains(rosters, nil) {
			continue
		}
		if m, err := d.pick(node, rosters); err == nil {
			matches = append(matches, match{node, m})
		} else if id, ok := ParseProviderID(node.Spec.ProviderID); ok && rosters[0].deleting[id.Key()] != nil {
			matches = append(matches, match{node, rosters[0].deleting[id.Key()]})
		}
	}
	if len(matches) == 0 {
		return nil, failure
	}
	return matches, nil
}

// addViews reads the instance views that the loops have a use for. The machine of a Ready
// Node is running, and a fault domain matters only until it is in the label.
func (n *Nodes) addViews(ctx context.Context, matches []match) ([]match, error) {
	lacksView := func(m match) bool {
		return !m.machine.Uniform && !m.machine.deleting() && (!m.machine.viewed && !ready(m.node) || m.machine.zoneLabel() == "" && awaitsZone(m.node))
	}
	var lacking []*Machine
	for _, m := range matches {
		if lacksView(m) {
			lacking = append(lacking, m.machine)
		}
	}
	views, err := n.listViews(ctx, lacking)
	if err != nil {
		return nil, err
	}
	var done, rest []match
	for _, m := range matches {
		if m.machine = m.machine.with(views[m.machine.ID.Key()]); lacksView(m) {
			rest = append(rest, m)
		} else {
			done = append(done, m)
		}
	}
	read, err := readEach(ctx, rest, func(ctx context.Context, m match) (*Machine, error) { return n.withView(ctx, m.machine) })
	for i, o := range read {
		if o.err == nil {
			done = append(done, match{rest[i].node, o.value})
		}
	}
	return done, err
}

// withTimeToSpare keeps a read that hangs from using up the time of the whole list.
func withTimeToSpare(ctx context.Context) (context.Context, context.CancelFunc) {
	deadline, bounded := ctx.Deadline()
	if !bounded {
		return context.WithCancel(ctx)
	}
	return context.WithTimeout(ctx, time.Until(deadline)*3/4)
}

// readEach returns an error only if that ends all.
func readEach[In, Out any](ctx context.Context, inputs []In, read func(context.Context, In) (Out, error)) ([]outcome[Out], error) {
	outcomes := make([]outcome[Out], len(inputs))
	reading, cancel := withTimeToSpare(ctx)
	defer cancel()
	workqueue.ParallelizeUntil(ctx, readsAtOnce, len(inputs), func(i int) { outcomes[i].value, outcomes[i].err = read(reading, inputs[i]) })
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	for _, o := range outcomes {
		if endsAll(ctx, o.err) {
			return nil, o.err
		}
	}
	return outcomes, nil
}

func ready(node *v1.Node) bool {
	return slices.ContainsFunc(node.Status.Conditions, func(c v1.NodeCondition) bool { return c.Type == v1.NodeReady && c.Status == v1.ConditionTrue })
}

func awaitsZone(node *v1.Node) bool {
	return node.Labels[v1.LabelTopologyZone] == "" || uninitialized(node)
}
