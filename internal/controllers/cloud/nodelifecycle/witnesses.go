package nodelifecycle

import (
	"context"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/tropopause/tropopause/internal/cloud"
	"github.com/tropopause/tropopause/internal/coalesce"
	"github.com/tropopause/tropopause/pkg/cloudprovider"
)

// maxWitnesses is how many Ready Nodes are asked about singly.
const maxWitnesses = 5

// witnesses tests the cloud against Nodes that are known to be alive, once a pass.
type witnesses struct {
	cloud     *cloud.Cloud
	instances *cloud.Instances
	nodes     func() []*v1.Node

	mu sync.Mutex
	// byScheme exists because a cloud that knows one kind of provider ID may
	// still deny every ID of another kind.
	byScheme map[string]*coalesce.Reader[trust]
	// judged is the last list seen, which serves every Node of a pass.
	judged     *cloud.Fleet
	judgements map[string]trust
}

func newWitnesses(c *cloud.Cloud, instances *cloud.Instances, nodes func() []*v1.Node) *witnesses {
	return &witnesses{cloud: c, instances: instances, nodes: nodes, byScheme: map[string]*coalesce.Reader[trust]{}}
}

// trustFor says how far the cloud's denial of this Node can be believed.
func (w *witnesses) trustFor(ctx context.Context, node *v1.Node, fleet *cloud.Fleet, since time.Time) (trust, error) {
	scheme := cloud.Scheme(node.Spec.ProviderID)
	if fleet != nil {
		return w.trustIn(fleet, scheme), nil
	}
	w.mu.Lock()
	reader := w.byScheme[scheme]
	if reader == nil {
		reader = coalesce.NewReader(func(ctx context.Context) (trust, error) { return w.ask(ctx, scheme) })
		w.byScheme[scheme] = reader
	}
	w.mu.Unlock()
	return reader.Since(ctx, since)
}

// trustIn needs a Ready Node in the list, or any Node if none is Ready.
func (w *witnesses) trustIn(fleet *cloud.Fleet, scheme string) trust {
	w.mu.Lock()
	defer w.mu.Unlock()
	if fleet != w.judged {
		w.judged, w.judgements = fleet, map[string]trust{}
	}
	if _, known := w.judgements[scheme]; !known {
		candidates := w.nodesOf(scheme)
		if healthy := readyAmong(candidates); len(healthy) > 0 {
			candidates = healthy
		}
		w.judgements[scheme] = refuted
		if slices.ContainsFunc(candidates, func(node *v1.Node) bool { return fleet.Find(node) != nil }) {
			w.judgements[scheme] = confirmed
		}
	}
	return w.judgements[scheme]
}

func (w *witnesses) ask(ctx context.Context, scheme string) (trust, error) {
	candidates := readyAmong(w.nodesOf(scheme))
	if len(candidates) == 0 && strings.Contains(strings.ToLower(w.cloud.Name()), scheme) {
		return untested, nil
	}
	rand.Shuffle(len(candidates), func(i, j int) { candidates[i], candidates[j] = candidates[j], candidates[i] })
	for _, node := range candidates[:min(len(candidates), maxWitnesses)] {
		state, err := w.instances.State(ctx, node)
		if err != nil {
			return refuted, err
		}
		if state != cloudprovider.InstanceUnknown {
			return confirmed, nil
		}
	}
	return refuted, nil
}

// nodesOf takes an empty scheme to match all.
func (w *witnesses) nodesOf(scheme string) []*v1.Node {
	return slices.DeleteFunc(w.nodes(), func(node *v1.Node) bool { return scheme != "" && cloud.Scheme(node.Spec.ProviderID) != scheme })
}

func readyAmong(nodes []*v1.Node) []*v1.Node {
	return slices.DeleteFunc(slices.Clone(nodes), func(node *v1.Node) bool { return !cloud.Ready(node) || cloud.Uninitialized(node) })
}
