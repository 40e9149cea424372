package nodelifecycle

import (
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/tropopause/tropopause/pkg/cloudprovider"
)

// A Node can be down for days. Asking about it every five seconds takes all that Azure allows
// for one machine, and leaves nothing for the detaching of its disks.
const (
	steadyAfter = time.Minute
	easedPeriod = 15 * time.Second
)

// easing spaces out the checks of instances that have stayed as they are.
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

// begin returns the Nodes that a pass leaves out. They return together, to share a list.
func (e *easing) begin(now time.Time) map[types.UID]bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	if now.Sub(e.lastFull) >= easedPeriod {
		e.lastFull = now
		return nil
	}
	steady := map[types.UID]bool{}
	for uid, s := range e.byNode {
		steady[uid] = now.Sub(s.since) >= steadyAfter
	}
	return steady
}
