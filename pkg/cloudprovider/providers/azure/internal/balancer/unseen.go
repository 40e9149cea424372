package balancer

import (
	"maps"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/cloud-provider/api"

	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/arm"
)

// readLag is how long a read may fail to show a new resource.
const readLag = 15 * time.Second

// unseen has the public IPs and balancers that this process has asked for, and that no read has
// shown since. It only ever holds a deletion back.
type unseen struct {
	lag time.Duration

	mu    sync.Mutex
	asked map[creation]time.Time
	// since is when this record began, if an earlier one was lost.
	since time.Time
}

type creation struct {
	service types.UID
	id      arm.ID
}

// TakeOver says that balancers may have been made until now by another process, or under
// another config.
func (b *Balancers) TakeOver() {
	b.unseen.mu.Lock()
	defer b.unseen.mu.Unlock()
	b.unseen.since = time.Now()
}

// note is given the outcome of a creation. One that failed may still have been carried out.
func (u *unseen) note(service types.UID, id arm.ID, err error) {
	if arm.Refused(err) || arm.Denied(err) {
		return
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.asked == nil {
		u.asked = map[creation]time.Time{}
	}
	u.asked[creation{service, id}] = time.Now()
}

// saw forgets what a Service's observation shows, and what any read would show by now.
func (u *unseen) saw(service types.UID, seen *observed) {
	u.mu.Lock()
	defer u.mu.Unlock()
	maps.DeleteFunc(u.asked, func(c creation, at time.Time) bool {
		return time.Since(at) > u.lag || c.service == service && seen.shows(c.id)
	})
}

// await asks for a retry while something of the Service's may exist although no read shows it.
func (u *unseen) await(service *v1.Service) error {
	u.mu.Lock()
	defer u.mu.Unlock()
	for c := range u.asked {
		if c.service == service.UID {
			return api.NewRetryError(c.id.Name()+" was asked for just now, and Azure may not show it yet", 2*time.Second)
		}
	}
	if len(service.Status.LoadBalancer.Ingress) == 0 && time.Since(u.since) < u.lag {
		return api.NewRetryError("the last leader may have made something that Azure does not show yet", 2*time.Second)
	}
	return nil
}

func (o *observed) shows(id arm.ID) bool {
	for internal, side := range o.sides {
		if side.id.Is(id) {
			return o.balancers[internal] != nil
		}
	}
	return o.publicIP(id) != nil
}
