package nodelifecycle

import (
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/tropopause/tropopause/pkg/cloudprovider"
)

// A Node can be down for days. Asking about it every five seconds takes all that Azure allows
// for one machine, and leaves nothing for the detaching of its disks.
const (
	steadyAfter = time.Minute
	easedPeriod = 15 * time.Second
)

// easing spaces out the single lookups of instances that have stayed as they are.
type easing struct {
	mu       sync.Mutex
	byNode   map[types.UID]spell
	lastFull time.Time
}

// spell is a run of equal answers.
type spell struct {
	state cloudprovider.InstanceState
	since time.Time
}

// note takes what a check found, which is empty if it failed.
func (e *easing) note(uid types.UID, state cloudprovider.InstanceState, now time.Time) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if !alive(state) {
		delete(e.byNode, uid)
	} else if e.byNode[uid].state != state {
		e.byNode[uid] = spell{state, now}
	}
}

// due returns the names of the Nodes that a pass checks. One list answers for all, so a bulk pass leaves none out.
func (e *easing) due(unready []*v1.Node, bulk bool, now time.Time) sets.Set[string] {
	e.mu.Lock()
	defer e.mu.Unlock()
	full := bulk || now.Sub(e.lastFull) >= easedPeriod
	if full {
		e.lastFull = now
	}
	names := sets.New[string]()
	for _, node := range unready {
		if s, known := e.byNode[node.UID]; full || !known || now.Sub(s.since) < steadyAfter {
			names.Insert(node.Name)
		}
	}
	return names
}
