package armsim

import (
	"net/http"
	"strconv"
	"strings"
	"time"
)

type throttling struct {
	penalty time.Duration
	// until is zero before the first refusal.
	until   time.Time
	early   int
	buckets []Bucket
	levels  map[levelKey]*level
}

// Bucket is a token bucket from which each call that matches takes one.
type Bucket struct {
	// Name follows "x-ms-ratelimit-remaining-" in the header that tells what is left, if set.
	Name string
	Size int
	// Refill is the time in which one token comes back.
	Refill time.Duration
	// PerResource gives each path a bucket of its own.
	PerResource bool
	// Matches must not call the Server. Nil matches every call.
	Matches func(Call) bool
}

type levelKey struct {
	bucket int
	path   string
}

type level struct {
	tokens float64
	at     time.Time
}

// Throttle answers the next call with 429 and this Retry-After. Each call that comes before
// the time is up gets the same, and starts the time anew. Zero lifts it.
func (s *Server) Throttle(retryAfter time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.penalty, s.until = retryAfter, time.Time{}
}

// EarlyCalls counts the calls that have come before the Retry-After of Throttle was up.
func (s *Server) EarlyCalls() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.early
}

// SetBuckets replaces the buckets with full ones. There are none at the start.
func (s *Server) SetBuckets(buckets ...Bucket) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.buckets, s.levels = buckets, map[levelKey]*level{}
}

// AzureBuckets returns the buckets that Azure documents for one principal and region.
func AzureBuckets() []Bucket {
	reads := func(c Call) bool { return !c.Writes() }
	deletes := func(c Call) bool { return c.Method == http.MethodDelete }
	network := func(c Call) bool { return ofNetwork(keyOf(c.Type)) }
	machine := func(c Call) bool {
		kind := keyOf(c.Type)
		return kind == vmKind || kind == setKind || kind == instanceKind
	}
	get := func(kind string, list bool) func(Call) bool {
		return func(c Call) bool { return reads(c) && keyOf(c.Type) == kind && isCollection(c.Path) == list }
	}
	return []Bucket{
		{Name: "subscription-reads", Size: 250, Refill: time.Second / 25, Matches: reads},
		{Name: "subscription-writes", Size: 200, Refill: time.Second / 10, Matches: func(c Call) bool { return c.Writes() && !deletes(c) }},
		{Name: "subscription-deletes", Size: 200, Refill: time.Second / 10, Matches: deletes},
		{Size: 1000, Refill: time.Minute / 200, Matches: func(c Call) bool { return network(c) && c.Writes() }},
		{Size: 10000, Refill: time.Minute / 2000, Matches: func(c Call) bool { return network(c) && reads(c) }},
		{Name: "resource", Size: 12, Refill: time.Minute / 4, PerResource: true, Matches: func(c Call) bool { return machine(c) && c.Writes() }},
		{Name: "resource", Size: 36, Refill: time.Minute / 12, PerResource: true, Matches: func(c Call) bool { return machine(c) && reads(c) && !isCollection(c.Path) }},
		{Name: "resource", Size: 45, Refill: time.Minute / 15, PerResource: true, Matches: get("microsoft.compute/locations/operations", false)},
		{Size: 1500, Refill: time.Minute / 500, Matches: func(c Call) bool { return machine(c) && c.Writes() }},
		{Size: 900, Refill: time.Minute / 300, Matches: get(vmKind, true)},
		{Size: 1080, Refill: time.Minute / 360, Matches: get(setKind, true)},
		{Size: 24000, Refill: time.Minute / 8000, Matches: get(vmKind, false)},
		{Size: 2400, Refill: time.Minute / 800, Matches: get(setKind, false)},
		{Size: 6000, Refill: time.Minute / 2000, Matches: get(instanceKind, false)},
	}
}

func throttled(call *Call, wait time.Duration, byProvider bool) error {
	f := fail(http.StatusTooManyRequests, "SubscriptionRequestsThrottled", "There have been too many requests. Wait for the Retry-After.").unconfirmed()
	if byProvider && strings.HasPrefix(keyOf(call.Type), "microsoft.compute/") {
		f.code, f.detail = "OperationNotAllowed", "TooManyRequests"
	}
	f.retryAfter = wait
	return f
}

// eachLevel refills the buckets of a call, and shows them to a function.
func (s *Server) eachLevel(call *Call, each func(Bucket, *level)) {
	for i, bucket := range s.buckets {
		if bucket.Matches != nil && !bucket.Matches(*call) {
			continue
		}
		key, now := levelKey{bucket: i}, time.Now()
		if bucket.PerResource {
			key.path = keyOf(call.Path)
		}
		if s.levels[key] == nil {
			s.levels[key] = &level{float64(bucket.Size), now}
		}
		l := s.levels[key]
		l.tokens, l.at = min(l.tokens+float64(now.Sub(l.at))/float64(max(bucket.Refill, 1)), float64(bucket.Size)), now
		each(bucket, l)
	}
}

func (s *Server) checkThrottle(call *Call) (err error) {
	if now := time.Now(); s.penalty > 0 && (s.until.IsZero() || now.Before(s.until)) {
		if !s.until.IsZero() {
			s.early++
		}
		s.until = now.Add(s.penalty)
		return throttled(call, s.penalty, false)
	}
	var longest time.Duration
	s.eachLevel(call, func(bucket Bucket, l *level) {
		if wait := time.Duration((1 - l.tokens) * float64(bucket.Refill)); wait > longest {
			longest, err = wait, throttled(call, wait, !strings.HasPrefix(bucket.Name, "subscription"))
		}
	})
	if err == nil {
		s.eachLevel(call, func(_ Bucket, l *level) { l.tokens-- })
	}
	return err
}

func (s *Server) reportBuckets(call *Call, answer *reply) {
	s.eachLevel(call, func(bucket Bucket, l *level) {
		if bucket.Name != "" {
			answer.set("x-ms-ratelimit-remaining-"+bucket.Name, strconv.Itoa(int(l.tokens)))
		}
	})
}
