package service

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	corelisters "k8s.io/client-go/listers/core/v1"

	"github.com/tropopause/tropopause/internal/cloud"
)

const autoscalerTaint = "ToBeDeletedByClusterAutoscaler"

// backends works out once, for all Services, which Nodes take traffic.
type backends struct {
	nodes corelisters.NodeLister
	owns  func(*v1.Node) bool

	upToDate atomic.Bool
	mu       sync.Mutex
	cached   backendSet
}

type backendSet struct {
	nodes       []*v1.Node
	fingerprint fingerprint
}

// fingerprint covers the Nodes' names, provider IDs and addresses.
type fingerprint [sha256.Size]byte

// unknownBackends is recorded during a call that sets them, and stays if it fails.
var unknownBackends fingerprint

// nodeChanged reports whether balancers should be updated now. The autoscaler's
// taint counts only along with another change, since it is often withdrawn.
func (b *backends) nodeChanged(before, after *v1.Node) bool {
	was, is := b.eligible(before), b.eligible(after)
	changed := was != is || is && identity(before) != identity(after)
	if changed || is && (doomed(before) != doomed(after) || !labels.Equals(before.Labels, after.Labels) || !labels.Equals(before.Annotations, after.Annotations)) {
		b.upToDate.Store(false)
	}
	return changed
}

// eligible ignores readiness and cordons: the balancer's health checks see to those.
func (b *backends) eligible(node *v1.Node) bool {
	if !b.owns(node) || node.DeletionTimestamp != nil {
		return false
	}
	value, labelled := node.Labels[v1.LabelNodeExcludeBalancers]
	if !labelled {
		return true
	}
	excluded, err := strconv.ParseBool(value)
	return err == nil && !excluded
}

func doomed(node *v1.Node) bool { return cloud.Taint(node, autoscalerTaint) != nil }

func identity(node *v1.Node) string {
	identity := node.Name + " " + node.Spec.ProviderID
	for _, address := range node.Status.Addresses {
		identity += " " + string(address.Type) + "=" + address.Address
	}
	return identity
}

func (b *backends) current() backendSet {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.upToDate.Swap(true) {
		return b.cached
	}
	nodes, _ := b.nodes.List(labels.Everything()) // A lister's List cannot fail.
	nodes = slices.DeleteFunc(nodes, func(node *v1.Node) bool { return !b.eligible(node) || doomed(node) })
	slices.SortFunc(nodes, func(a, b *v1.Node) int { return cmp.Compare(a.Name, b.Name) })
	digest := sha256.New()
	for _, node := range nodes {
		fmt.Fprintln(digest, identity(node))
	}
	b.cached = backendSet{nodes: nodes, fingerprint: fingerprint(digest.Sum(nil))}
	return b.cached
}
