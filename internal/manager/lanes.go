package manager

import (
	"container/list"
	"sync"
)

// backgroundShare gives the background lane one turn in so many, so that a
// steady stream of new work cannot starve it.
const backgroundShare = 8

// lanes orders a workqueue: urgent keys first, each lane in order of arrival.
//
// Idle workers wait here and not in the workqueue, which wakes one only for a new key. It would
// leave them asleep when a key that the limit held back becomes urgent.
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
	// reserved counts the workers that are on their way to Pop.
	reserved int
	closed   bool
	wake     sync.Cond
}

func newLanes[K comparable](workers int) *lanes[K] {
	l := &lanes[K]{
		inBack:    map[K]*list.Element{},
		urgent:    map[K]bool{},
		busyBack:  map[K]bool{},
		backLimit: max(workers*3/4, 1),
	}
	l.wake.L = &l.mu
	return l
}

// reserve returns once there is a key for the caller to pop, or the lanes are closed.
func (l *lanes[K]) reserve() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for !l.closed && l.available() <= l.reserved {
		l.wake.Wait()
	}
	l.reserved++
}

func (l *lanes[K]) close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.closed = true
	l.wake.Broadcast()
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
	l.wake.Signal()
}

// Touch is called when a key that is already queued is added again.
func (l *lanes[K]) Touch(key K) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if element := l.inBack[key]; element != nil && l.urgent[key] {
		l.front.PushBack(l.back.Remove(element))
		delete(l.inBack, key)
		l.wake.Signal()
	}
}

func (l *lanes[K]) Pop() K {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.pops++
	l.reserved--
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
	return l.available()
}

func (l *lanes[K]) available() int { return l.front.Len() + l.backAvailable() }

func (l *lanes[K]) backAvailable() int {
	return min(l.back.Len(), l.backLimit-len(l.busyBack))
}

func (l *lanes[K]) pushed() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.pushes
}
