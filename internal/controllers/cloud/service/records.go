package service

import (
	"sync"

	v1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/cache"
)

// record is what this process has done for a Service. A restart loses nothing by
// it: every balancer is then ensured again.
type record struct {
	// service is the last copy for which a balancer may exist.
	service *v1.Service
	// ensured is true if the balancer matches that copy.
	ensured bool
	// status is nil for a balancer that another controller implements.
	status   *v1.LoadBalancerStatus
	notices  notices
	backends fingerprint
	// missing is true if the balancer has vanished and repair is off.
	missing  bool
	sweepDue bool
}

type records struct {
	mu        sync.Mutex
	byService map[cache.ObjectName]record
}

func (r *records) get(key cache.ObjectName) record {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.byService[key]
}

func (r *records) update(service *v1.Service, change func(*record)) {
	key := cache.MetaObjectToName(service)
	r.mu.Lock()
	defer r.mu.Unlock()
	updated := r.byService[key]
	updated.service = service
	change(&updated)
	r.byService[key] = updated
}

func (r *records) forget(key cache.ObjectName) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.byService, key)
}

func (r *records) markForSweep() []cache.ObjectName {
	r.mu.Lock()
	defer r.mu.Unlock()
	var keys []cache.ObjectName
	for key, marked := range r.byService {
		marked.sweepDue = true
		r.byService[key] = marked
		keys = append(keys, key)
	}
	return keys
}

// withOtherBackends also returns how many backends there are, if any Service needs them.
func (r *records) withOtherBackends(b *backends) (keys []cache.ObjectName, count int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.byService) == 0 {
		return nil, 0
	}
	current := b.current()
	for key, record := range r.byService {
		if record.backends != current.fingerprint {
			keys = append(keys, key)
		}
	}
	return keys, len(current.nodes)
}
