package instances

import (
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/tropopause/tropopause/pkg/cloudprovider"
)

// leftoverLife covers a wave of new Nodes that were all sent on from one list.
const leftoverLife = 15 * time.Second

// leftovers are the live instances of one list. They serve only Nodes that wait for their
// topology, which a list cannot initialise, and never a question about state.
type leftovers struct {
	began  time.Time
	byID   map[string]*Instance
	byName map[string][]*Instance
}

func (l *leftovers) add(entry cloudprovider.Instance, instance *Instance) {
	if entry.State == cloudprovider.InstanceTerminated {
		return
	}
	l.byID[entry.ProviderID] = instance
	for _, name := range entry.NodeNames {
		l.byName[name] = append(l.byName[name], instance)
	}
}

// instanceOf returns nil if the Node needs a read of its own. A list that is older than
// the Node may show an earlier instance of its name.
func (l *leftovers) instanceOf(node *v1.Node) *Instance {
	switch {
	case l == nil, !needsTopology(node), time.Since(l.began) > leftoverLife, l.began.Before(node.CreationTimestamp.Time):
		return nil
	case node.Spec.ProviderID != "":
		return l.byID[node.Spec.ProviderID]
	case len(l.byName[node.Name]) == 1:
		return l.byName[node.Name][0]
	}
	return nil
}
