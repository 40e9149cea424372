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
	judged    *cloud.Fleet
	judgement trust
}

func newWitnesses(c *cloud.Cloud, instances *cloud.Instances, nodes func() []*v1.Node) *witnesses {
	return &witnesses{cloud: c, instances: instances, nodes: nodes, byScheme: map[string]*coalesce.Reader[trust]{}}
}

// trustFor says how far the cloud's denial of this Node can be believed.
func (w *witnesses) trustFor(ctx context.Context, node *v1.Node, fleet *cloud.Fleet, since time.Time) (trust, error) {
	if fleet != nil {
		return w.trustIn(fleet), nil
	}
	scheme := cloud.Scheme(node.Spec.ProviderID)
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
func (w *witnesses) trustIn(fleet *cloud.Fleet) trust {
	w.mu.Lock()
	defer w.mu.Unlock()
	if fleet == w.judged {
		return w.judgement
	}
	candidates := w.nodes()
	if healthy := readyAmong(candidates, ""); len(healthy) > 0 {
		candidates = healthy
	}
	w.judged, w.judgement = fleet, refuted
	if slices.ContainsFunc(candidates, func(node *v1.Node) bool { return fleet.Find(node) != nil }) {
		w.judgement = confirmed
	}
	return w.judgement
}

func (w *witnesses) ask(ctx context.Context, scheme string) (trust, error) {
	candidates := readyAmong(w.nodes(), scheme)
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

// readyAmong picks initialised, Ready Nodes. An empty scheme matches all.
func readyAmong(nodes []*v1.Node, scheme string) []*v1.Node {
	var picked []*v1.Node
	for _, node := range nodes {
		if ready(node) && !cloud.Uninitialized(node) && (scheme == "" || cloud.Scheme(node.Spec.ProviderID) == scheme) {
			picked = append(picked, node)
		}
	}
	return picked
}
