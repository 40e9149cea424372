// Package pools keeps the cluster's Nodes in a load balancer's backend pools, either by
// their addresses or through their NICs. Every Service on a balancer uses the same pools, so
// calls that come together are served together.
package pools

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/arm"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/config"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/machines"
)

// remembered is how long after its Node a backend still counts as the cluster's.
const remembered = 24 * time.Hour

// Fleet knows which machines and addresses are the cluster's.
type Fleet struct {
	client    *arm.Client
	directory *machines.Directory
	settings  config.Settings
	// nodes returns all that the cluster has.
	nodes func() []*v1.Node

	mu      sync.Mutex
	holders map[string]sighting
	// addresses have the time at which a Node last had them.
	addresses map[netip.Addr]time.Time
}

// NewFleet makes no call. The nodes are all of the cluster's, whether backends or not.
func NewFleet(client *arm.Client, directory *machines.Directory, settings config.Settings, nodes func() []*v1.Node) *Fleet {
	return &Fleet{
		client: client, directory: directory, settings: settings, nodes: nodes,
		holders: map[string]sighting{}, addresses: map[netip.Addr]time.Time{},
	}
}

// takes reports whether a Node that the service loop offers may be added to a pool.
func (f *Fleet) takes(node *v1.Node) bool {
	id, ok := machines.ParseProviderID(node.Spec.ProviderID)
	if !ok || !machines.Managed(node) {
		return false
	} else if f.settings.Balancers.PoolsByIP {
		return !controlPlane(node)
	}
	return id.Within(f.group()) && (!controlPlane(node) || !f.settings.Balancers.ExcludeControlPlane)
}

func (f *Fleet) group() arm.ID { return arm.Group(f.settings.Subscription, f.settings.ResourceGroup) }

func controlPlane(node *v1.Node) bool {
	_, labelled := node.Labels["node-role.kubernetes.io/control-plane"]
	_, labelledOfOld := node.Labels["node-role.kubernetes.io/master"]
	return labelled || labelledOfOld || node.Labels["kubernetes.io/role"] == "master"
}

// sentAway is for a Node that was not offered. The offer may be older than the Node, so that
// alone is no reason to take it out of a pool.
func sentAway(node *v1.Node) bool {
	_, excluded := node.Labels[v1.LabelNodeExcludeBalancers]
	return excluded || node.DeletionTimestamp != nil || strings.EqualFold(node.Labels["kubernetes.azure.com/managed"], "false") ||
		slices.ContainsFunc(node.Spec.Taints, func(t v1.Taint) bool { return t.Key == "ToBeDeletedByClusterAutoscaler" })
}

// addressOf returns the first private address of a family, or an invalid one.
func addressOf(node *v1.Node, family v1.IPFamily) netip.Addr {
	for _, a := range node.Status.Addresses {
		if address, err := netip.ParseAddr(a.Address); err == nil && a.Type == v1.NodeInternalIP && address.Is6() == (family == v1.IPv6Protocol) {
			return address
		}
	}
	return netip.Addr{}
}

// roll sorts the cluster's Nodes by what a pool should do about them.
type roll struct {
	// wanted must be members, tolerated may be, and leaving must not.
	wanted, tolerated, leaving []*v1.Node
}

func (f *Fleet) roll(offered map[string]*v1.Node) (r roll) {
	for _, node := range f.nodes() {
		switch {
		case offered[node.Name] != nil && f.takes(node):
			r.wanted = append(r.wanted, node)
		case offered[node.Name] == nil && sentAway(node):
			r.leaving = append(r.leaving, node)
		default:
			r.tolerated = append(r.tolerated, node)
		}
	}
	slices.SortFunc(r.wanted, func(a, b *v1.Node) int { return strings.Compare(a.Name, b.Name) })
	return r
}

// Addresses sorts all that are, or lately were, a Node's by what a pool does with them.
type Addresses struct {
	// Wanted are put in the pools, Tolerated stay if they are there, and Others do neither.
	Wanted, Tolerated, Others []netip.Addr
}

// Addresses is for the pools of these families.
func (f *Fleet) Addresses(offered []*v1.Node, families []v1.IPFamily) (sorted Addresses) {
	byName := map[string]*v1.Node{}
	for _, node := range offered {
		byName[node.Name] = node
	}
	r := f.roll(byName)
	if len(r.wanted) == 0 {
		r.tolerated, r.leaving = slices.Concat(r.tolerated, r.leaving), nil
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	now, lists := time.Now(), map[netip.Addr]*[]netip.Addr{}
	note := func(nodes []*v1.Node, list *[]netip.Addr) {
		for _, node := range nodes {
			for _, family := range []v1.IPFamily{v1.IPv4Protocol, v1.IPv6Protocol} {
				if address := addressOf(node, family); address.IsValid() {
					if f.addresses[address] = now; slices.Contains(families, family) {
						lists[address] = list
					}
				}
			}
		}
	}
	note(r.leaving, &sorted.Others)
	note(r.tolerated, &sorted.Tolerated)
	note(r.wanted, &sorted.Wanted)
	maps.DeleteFunc(f.addresses, func(_ netip.Addr, seen time.Time) bool { return now.Sub(seen) > remembered })
	for _, address := range slices.SortedFunc(maps.Keys(f.addresses), netip.Addr.Compare) {
		list := cmp.Or(lists[address], &sorted.Others)
		*list = append(*list, address)
	}
	return sorted
}

// sighting is the last time that a holder was a Node's.
type sighting struct {
	node string
	at   time.Time
}

// recall notes whose each holder is today, and returns all that a Node has lately had.
func (f *Fleet) recall(nodeOf map[string]string) map[string]sighting {
	f.mu.Lock()
	defer f.mu.Unlock()
	now := time.Now()
	for key, node := range nodeOf {
		f.holders[key] = sighting{node, now}
	}
	maps.DeleteFunc(f.holders, func(_ string, last sighting) bool { return now.Sub(last.at) > remembered })
	return maps.Clone(f.holders)
}
