package resourcequota

import (
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	quota "k8s.io/apiserver/pkg/quota/v1"
)

// ledger explains why one quota records more use than its objects have. An excess is
// either freed by an object that went, or charged for a create in flight, or left by a
// create that failed. Only time tells the last two apart.
type ledger struct {
	mu     sync.Mutex
	freed  v1.ResourceList
	doubts map[v1.ResourceName]doubt
}

// doubt is the least that an excess has been since some time.
type doubt struct {
	amount resource.Quantity
	since  time.Time
}

func (l *ledger) free(amounts v1.ResourceList) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.freed = quota.Add(l.freed, amounts)
}

func (l *ledger) takeFreed() v1.ResourceList {
	l.mu.Lock()
	defer l.mu.Unlock()
	freed := quota.Add(l.freed, nil)
	l.freed = nil
	return freed
}

// observe takes the present excess, and returns the part that has lasted for the whole grace period.
func (l *ledger) observe(excess v1.ResourceList, now time.Time, grace time.Duration) v1.ResourceList {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.doubts == nil {
		l.doubts = map[v1.ResourceName]doubt{}
	}
	overdue := v1.ResourceList{}
	for name, amount := range excess {
		d, known := l.doubts[name]
		switch {
		case amount.IsZero():
			delete(l.doubts, name)
			continue
		case !known:
			d = doubt{amount, now}
		case amount.Cmp(d.amount) < 0:
			d.amount = amount
		}
		l.doubts[name] = d
		if now.Sub(d.since) >= grace {
			overdue[name] = d.amount
		}
	}
	return overdue
}

// forget starts the clock afresh for these names.
func (l *ledger) forget(amounts v1.ResourceList) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for name := range amounts {
		delete(l.doubts, name)
	}
}

// oldest returns since when any of the names has been in doubt.
func (l *ledger) oldest(names []v1.ResourceName) (since time.Time, doubted bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, name := range names {
		if d, known := l.doubts[name]; known && (!doubted || d.since.Before(since)) {
			since, doubted = d.since, true
		}
	}
	return since, doubted
}

// settle gives, for each counted name, the recorded use less what was freed, but never less than the count.
func settle(recorded, freed, counted v1.ResourceList) v1.ResourceList {
	left := quota.SubtractWithNonNegativeResult(recorded, freed)
	return quota.Max(counted, quota.Mask(left, quota.ResourceNames(counted)))
}

// excess gives, for each counted name, by how much the recorded use is higher.
func excess(recorded, counted v1.ResourceList) v1.ResourceList {
	return quota.Mask(quota.SubtractWithNonNegativeResult(recorded, counted), quota.ResourceNames(counted))
}

// least has the names of a.
func least(a, b v1.ResourceList) v1.ResourceList {
	result := v1.ResourceList{}
	for name, amount := range a {
		if other := b[name]; other.Cmp(amount) < 0 {
			amount = other
		}
		result[name] = amount
	}
	return result
}
