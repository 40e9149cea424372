package balancer

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/annotation"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/instances"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/providerid"
)

// instanceAge lets the syncs of all Services share one read of the instances.
const instanceAge = time.Minute

// backends are the instances of the Nodes that should take a Service's traffic.
type backends struct {
	// wanted has all their ids. Only an instance outside it is ever deregistered, so
	// nothing that EC2 says, or fails to say, takes a backend away.
	wanted sets.Set[string]
	// usable are those that EC2 shows as running in this cluster, by id.
	usable   []*instances.Instance
	untagged []string
	// filteredOut is true if there are Nodes and none has the wanted labels. That may be a slip
	// in the annotation, so no backend is added and only those that are no Nodes are removed.
	filteredOut bool
}

func (b *Balancers) observeBackends(ctx context.Context, nodes []*v1.Node, labels map[string]string) (backends, error) {
	found := backends{wanted: sets.New[string]()}
	found.filteredOut = len(nodes) > 0 && !slices.ContainsFunc(nodes, func(node *v1.Node) bool { return hasLabels(node, labels) })
	for _, node := range nodes {
		if id, ok := providerid.Instance(node.Spec.ProviderID); ok && (found.filteredOut || hasLabels(node, labels)) {
			found.wanted.Insert(id)
		}
	}
	if found.filteredOut {
		return found, nil
	}
	known, err := b.directory.Get(ctx, instanceAge, sets.List(found.wanted)...)
	if err != nil {
		return found, fmt.Errorf("reading the Nodes' instances: %w", err)
	}
	for _, id := range slices.Sorted(maps.Keys(known)) {
		switch instance := known[id]; {
		case instance.State != "running":
			// One that is starting must not be remembered as such.
			if instance.State == "pending" {
				b.directory.Forget(id)
			}
		case !b.account.Cluster.Uses(instance.Tags):
			found.untagged = append(found.untagged, id)
		default:
			found.usable = append(found.usable, instance)
		}
	}
	return found, nil
}

func hasLabels(node *v1.Node, labels map[string]string) bool {
	for key, wanted := range labels {
		if value, ok := node.Labels[key]; !ok || wanted != "" && value != wanted {
			return false
		}
	}
	return true
}

func (b backends) zones() []string {
	zones := sets.New[string]()
	for _, instance := range b.usable {
		zones.Insert(instance.Zone)
	}
	return sets.List(zones.Delete(""))
}

// keeps reports whether a registered instance stays. All do if none is wanted: an empty balancer
// serves nobody, and a wrong selector or Nodes that register anew may be the only cause.
func (b backends) keeps(id string) bool { return len(b.wanted) == 0 || b.wanted.Has(id) }

// against returns the instances to register and to deregister.
func (b backends) against(registered []string) (add, remove []string) {
	have := sets.New(registered...)
	for _, instance := range b.usable {
		if !have.Has(instance.ID) {
			add = append(add, instance.ID)
		}
	}
	return add, slices.DeleteFunc(sets.List(have), b.keeps)
}

func (o *observed) hasBackends() bool {
	for _, targets := range o.targets {
		if len(targets) > 0 {
			return true
		}
	}
	return o.balancer != nil && len(o.balancer.classic.Instances) > 0
}

func (p *plan) warnOfUnusable(seen *observed, clusterTag string) {
	b := seen.backends
	if len(b.untagged) > 0 {
		p.notice(false, "not made backends, for lack of the tag %s: %s", clusterTag, brief(b.untagged))
	}
	if b.filteredOut {
		p.notice(false, "no Node has the labels in %starget-node-labels, so the backends stay as they were: label one, or correct the annotation", annotation.Prefix)
	} else if len(b.wanted) == 0 && seen.hasBackends() {
		p.notice(false, "no Node with an instance can be a backend, so the backends stay as they were until one can")
	}
}
