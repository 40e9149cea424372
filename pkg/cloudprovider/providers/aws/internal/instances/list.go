package instances

import (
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

	"github.com/tropopause/tropopause/pkg/cloudprovider"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/providerid"
)

// WatchNodes lets lists cover the Nodes that the cluster's tag does not lead to, and those
// whose provider ID has another form than ours. Call it before any loop runs.
func (n *Nodes) WatchNodes(lister corelisters.NodeLister, synced cache.InformerSynced) {
	n.lister, n.synced = lister, synced
}

// ListInstances lists what has the cluster's tag, and what else a Node names. It passes
// over what it cannot vouch for, which the loops then ask about singly. It never asks for
// the topology, but marks as incomplete the entries that still need it.
func (n *Nodes) ListInstances(ctx context.Context) ([]cloudprovider.Instance, error) {
	nodes, err := n.cachedNodes(ctx)
	if err != nil {
		return nil, err
	}
	left := &leftovers{began: time.Now(), byID: map[string]*Instance{}, byName: map[string][]*Instance{}}
	tagged, err := n.directory.ofCluster(ctx)
	if err != nil {
		return nil, err
	}
	claims := claimsOf(nodes)
	others, err := n.readOthers(ctx, claims, tagged)
	if err != nil {
		return nil, err
	}
	all := slices.Concat(tagged, others)
	if len(all) > 0 {
		// A failure shows in the entries, and must not keep their states from the loops.
		if err := n.zones.learnOnce(ctx); throttled(err) {
			return nil, err
		}
	}

	aliases := n.aliasesOf(nodes)
	var listed []cloudprovider.Instance
	for i, instance := range all {
		state, err := stateOf(instance)
		if err != nil {
			continue
		}
		// One entry has our form of the provider ID and the names. Each other form has its own.
		standard := providerid.Of(instance.Zone, instance.ID)
		users := map[string]*v1.Node{standard: {}}
		for _, node := range claims[instance.ID] {
			if node.Spec.ProviderID != "" {
				users[node.Spec.ProviderID] = node
			}
		}
		for _, providerID := range slices.Sorted(maps.Keys(users)) {
			entry := n.entry(instance, state, users[providerID])
			if providerID == standard {
				entry.NodeNames = namesOf(instance, i < len(tagged), claims, aliases)
			}
			listed = append(listed, entry)
			left.add(entry, instance)
		}
	}
	n.lastList.Store(left)
	return listed, nil
}

func (n *Nodes) entry(instance *Instance, state cloudprovider.InstanceState, node *v1.Node) cloudprovider.Instance {
	metadata, err := n.metadataOf(instance, node)
	_, settled := n.topology.known(instance)
	return cloudprovider.Instance{InstanceMetadata: metadata, State: state, Incomplete: err != nil || !settled || !n.zones.knows(instance.Zone)}
}

func (n *Nodes) cachedNodes(ctx context.Context) ([]*v1.Node, error) {
	if n.lister == nil {
		return nil, nil
	}
	if !n.synced() && !cache.WaitForCacheSync(ctx.Done(), n.synced) {
		return nil, fmt.Errorf("waiting for the list of Nodes: %w", ctx.Err())
	}
	return n.lister.List(labels.Everything())
}

// claimsOf returns the Nodes that say outright which instance they are, by its Instance.ID.
func claimsOf(nodes []*v1.Node) map[string][]*v1.Node {
	claims := map[string][]*v1.Node{}
	for _, node := range nodes {
		id, ok := idInName(node.Name)
		if node.Spec.ProviderID != "" {
			m, err := providerid.Parse(node.Spec.ProviderID)
			if id, ok = m.ID, err == nil; m.FargateIP != "" {
				id = providerid.FargatePrefix + m.FargateIP
			}
		}
		if ok {
			claims[id] = append(claims[id], node)
		}
	}
	return claims
}

// aliasesOf returns the names of the other Nodes, by each private DNS name that they may stand for.
func (n *Nodes) aliasesOf(nodes []*v1.Node) map[string][]string {
	aliases := map[string][]string{}
	for _, node := range nodes {
		if _, byID := idInName(node.Name); node.Spec.ProviderID == "" && !byID {
			for _, name := range dnsNames(node.Name, n.account.Region) {
				aliases[name] = append(aliases[name], node.Name)
			}
		}
	}
	return aliases
}

// namesOf must agree with instanceNamed.
func namesOf(instance *Instance, tagged bool, claims map[string][]*v1.Node, aliases map[string][]string) []string {
	if isFargate(instance) {
		return nil
	}
	names := []string{instance.ID}
	for _, node := range claims[instance.ID] {
		if node.Spec.ProviderID == "" {
			names = appendNew(names, node.Name)
		}
	}
	if tagged {
		names = appendNew(names, instance.PrivateDNSName, firstLabel(instance.PrivateDNSName))
		names = appendNew(names, aliases[instance.PrivateDNSName]...)
	}
	return names
}

// readOthers reads what is claimed and not tagged. In most clusters that takes no call.
func (n *Nodes) readOthers(ctx context.Context, claims map[string][]*v1.Node, tagged []*Instance) ([]*Instance, error) {
	wanted := maps.Clone(claims)
	for _, instance := range tagged {
		delete(wanted, instance.ID)
	}
	var ids, ips []string
	for id := range wanted {
		if providerid.IsInstanceID(id) {
			ids = append(ids, id)
		} else {
			ips = append(ips, id[len(providerid.FargatePrefix):])
		}
	}
	found, err := n.directory.Get(ctx, 0, ids...)
	if err != nil {
		return nil, err
	}
	others := slices.Collect(maps.Values(found))
	if len(ips) == 0 {
		return others, nil
	}
	// Fargate needs an IAM action of its own, and the other Nodes must not depend on that.
	found, err = n.fargate.Ask(ctx, ips)
	if throttled(err) {
		return nil, err
	}
	return slices.AppendSeq(others, maps.Values(found)), nil
}

func throttled(err error) bool {
	_, is := errors.AsType[*cloudprovider.ThrottledError](err)
	return is
}
