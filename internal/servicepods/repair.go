package servicepods

import (
	"sync"
	"time"

	"k8s.io/client-go/tools/cache"
)

const (
	// repairDelay keeps the echo of a write out of the way, and a fight with another writer slow.
	repairDelay = 500 * time.Millisecond
	// alteredRepairDelay is for an object that each write would only change again.
	alteredRepairDelay = time.Minute
)

// Repairs says how long a loop waits to look again at an object of its own that has changed.
// The zero value is ready to use.
type Repairs struct{ altered sync.Map }

// NoteAltered records whether admission changed what the Service's last sync wrote.
func (r *Repairs) NoteAltered(service cache.ObjectName, altered bool) {
	if altered {
		r.altered.Store(service, struct{}{})
	} else {
		r.altered.Delete(service)
	}
}

// Delay returns the wait for an object of the Service.
func (r *Repairs) Delay(service cache.ObjectName) time.Duration {
	if _, altered := r.altered.Load(service); altered {
		return alteredRepairDelay
	}
	return repairDelay
}
