package pools

import (
	"maps"
	"sync"
	"time"

	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/arm"
)

// pause is how long a holder is left alone once two writes in a row have failed. Every Service
// asks for the same members, and the balancer cannot be written while they are tried.
const pause = time.Minute

// setbacks remembers the holders that ARM objects to.
type setbacks struct {
	mu       sync.Mutex
	byHolder map[string]setback
}

type setback struct {
	cause    error
	at       time.Time
	repeated bool
}

// note takes ARM's objection to a write, or nil if it had none.
func (s *setbacks) note(holder arm.ID, cause error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if cause == nil {
		delete(s.byHolder, holder.Key())
		return
	} else if s.byHolder == nil {
		s.byHolder = map[string]setback{}
	}
	maps.DeleteFunc(s.byHolder, func(_ string, old setback) bool { return time.Since(old.at) > remembered })
	_, repeated := s.byHolder[holder.Key()]
	s.byHolder[holder.Key()] = setback{cause, time.Now(), repeated}
}

// pausedBy returns the last objection to a holder that is being left alone, or nil.
func (s *setbacks) pausedBy(holder arm.ID) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if last := s.byHolder[holder.Key()]; last.repeated && time.Since(last.at) < pause {
		return last.cause
	}
	return nil
}
