package tainteviction

import (
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"
)

// sightings remembers since when each node has had its taints, and since when each pod has
// faced eviction. A restart forgets both, which can only put an eviction off.
type sightings struct {
	mu     sync.Mutex
	taints map[string][]datedTaint
	pods   map[cache.ObjectName]podSighting
}

type podSighting struct {
	uid   types.UID
	since time.Time
}

func newSightings() *sightings {
	return &sightings{taints: map[string][]datedTaint{}, pods: map[cache.ObjectName]podSighting{}}
}

func (s *sightings) sawTaints(node string, taints []v1.Taint, now time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(taints) == 0 {
		delete(s.taints, node)
		return
	}
	s.taints[node] = dated(taints, s.taints[node], now)
}

func (s *sightings) taintsOf(node string) []datedTaint {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.taints[node]
}

// sawPod returns the time of the pod's first sighting.
func (s *sightings) sawPod(pod *v1.Pod, now time.Time) time.Time {
	s.mu.Lock()
	defer s.mu.Unlock()
	name := cache.MetaObjectToName(pod)
	if s.pods[name].uid != pod.UID {
		s.pods[name] = podSighting{pod.UID, now}
	}
	return s.pods[name].since
}

func (s *sightings) hasPod(name cache.ObjectName) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	_, ok := s.pods[name]
	return ok
}

// forgetPod returns the UID of the pod that was known by this name, if any was.
func (s *sightings) forgetPod(name cache.ObjectName) types.UID {
	s.mu.Lock()
	defer s.mu.Unlock()
	uid := s.pods[name].uid
	delete(s.pods, name)
	return uid
}
