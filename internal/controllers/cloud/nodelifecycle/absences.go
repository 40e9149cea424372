package nodelifecycle

import (
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"
)

// reminderPeriod repeats a hold's event well before the last one expires.
const reminderPeriod = 10 * time.Minute

// absences remembers the Nodes whose instance has not been found. A restart
// forgets them, which only delays a deletion.
type absences struct {
	mu       sync.Mutex
	byNode   map[types.UID]absence
	held     int
	lastSlow time.Time
}

type absence struct {
	misses              int
	firstMiss, lastPass time.Time
	hold                verdict
	announced           time.Time
}

func newAbsences() *absences {
	deletionsHeld.Set(0)
	return &absences{byNode: map[types.UID]absence{}}
}

// judge weighs the evidence along with the Node's history. Unless it is a dry run,
// it adds this pass to the history, and reports whether a hold is due an event.
func (a *absences) judge(uid types.UID, passBegan time.Time, e evidence, dryRun bool) (v verdict, announce bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	now, record := time.Now(), a.byNode[uid]
	if record.misses == 0 {
		record.firstMiss = now
	}
	if record.misses == 0 || !record.lastPass.Equal(passBegan) {
		record.misses++
	}
	record.lastPass = passBegan
	e.misses, e.sinceLastLoss = record.misses, min(now.Sub(record.firstMiss), now.Sub(a.lastSlow))
	v = judge(e)
	if dryRun {
		return v, false
	}

	switch v {
	case ignore, holdSwitchedOff, holdCloudDoubted:
		record.misses = 0
	case remove:
		if e.trust == untested && !e.terminated && !e.released {
			a.lastSlow = now
		}
	}
	hold := ignore
	if v.holds() {
		hold = v
		if announce = record.hold != v || now.Sub(record.announced) > reminderPeriod; announce {
			record.announced = now
		}
	}
	record.hold = hold
	a.set(uid, record)
	return v, announce
}

func (a *absences) forget(uid types.UID) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if _, known := a.byNode[uid]; known {
		a.set(uid, absence{})
		delete(a.byNode, uid)
	}
}

func (a *absences) set(uid types.UID, record absence) {
	if a.byNode[uid].hold.holds() {
		a.held--
	}
	if record.hold.holds() {
		a.held++
	}
	a.byNode[uid] = record
	deletionsHeld.Set(float64(a.held))
}

func (v verdict) holds() bool {
	return v == holdSwitchedOff || v == holdCloudDoubted || v == holdForPace
}
