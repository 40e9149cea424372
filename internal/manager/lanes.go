package manager

import (
	"container/list"
	"sync"
)

// backgroundShare gives the background lane one turn in so many, so that a
// steady stream of new work cannot starve it.
const backgroundShare = 8

// lanes orders a workqueue: urgent keys first, each lane in order of arrival.
type lanes[K comparable] struct {
	mu           sync.Mutex
	front, back  list.List
	inBack       map[K]*list.Element
	urgent       map[K]bool
	pushes, pops int
	// busyBack holds the background keys in flight. Its limit keeps a quarter of
	// the workers free, so that urgent work starts at once.
	busyBack  map[K]bool
	backLimit int
}

func newLanes[K comparable](workers int) *lanes[K] {
	return &lanes[K]{
		inBack:    map[K]*list.Element{},
		urgent:    map[K]bool{},
		busyBack:  map[K]bool{},
		backLimit: max(workers*3/4, 1),
	}
}

// markUrgent holds until the key is next popped.
func (l *lanes[K]) markUrgent(key K) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.urgent[key] = true
}

func (l *lanes[K]) Push(key K) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.pushes++
	if l.urgent[key] {
		l.front.PushBack(key)
	} else {
		l.inBack[key] = l.back.PushBack(key)
	}
}

// Touch is called when a key that is already queued is added again.
func (l *lanes[K]) Touch(key K) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if element := l.inBack[key]; element != nil && l.urgent[key] {
		l.front.PushBack(l.back.Remove(element))
		delete(l.inBack, key)
	}
}

func (l *lanes[K]) Pop() K {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.pops++
	lane := &l.front
	if l.front.Len() == 0 || l.backAvailable() > 0 && l.pops%backgroundShare == 0 {
		lane = &l.back
	}
	key := lane.Remove(lane.Front()).(K)
	if lane == &l.back {
		l.busyBack[key] = true
	}
	delete(l.inBack, key)
	delete(l.urgent, key)
	return key
}

// done frees the key's place. No other worker needs waking: the caller asks for
// the next key itself.
func (l *lanes[K]) done(key K) {
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.busyBack, key)
}

// Len counts the keys that may be popped now.
func (l *lanes[K]) Len() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.front.Len() + l.backAvailable()
}

func (l *lanes[K]) backAvailable() int {
	return min(l.back.Len(), l.backLimit-len(l.busyBack))
}

func (l *lanes[K]) pushed() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.pushes
}
