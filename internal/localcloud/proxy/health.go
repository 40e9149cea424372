package proxy

import (
	"context"
	"fmt"
	"iter"
	"maps"
	"net/http"
	"net/netip"
	"net/url"
	"sync"
	"time"

	"github.com/tropopause/tropopause/internal/localcloud/cloudapi"
)

const (
	// healthTTL is how long the result of a check stands.
	healthTTL    = time.Second
	probeTimeout = 3 * time.Second
	// probeWindow is how many backends are checked at once.
	probeWindow = 16
)

// Checker checks backends for all the balancers of a cloud. It checks one when
// traffic or a caller needs the answer, and shares the result among balancers, so
// idle balancers cost nothing however many backends they have.
type Checker struct {
	locate func(instanceID string) (netip.Addr, error)
	client *http.Client
	ctx    context.Context
	cancel context.CancelFunc

	mu     sync.Mutex
	probes map[string]*probe
	swept  time.Time
}

// probe is one check. Its result may be read once done is closed.
type probe struct {
	done    chan struct{}
	address netip.Addr
	err     error
	expires time.Time
}

// NewChecker takes a function that returns a running instance's address.
func NewChecker(locate func(instanceID string) (netip.Addr, error)) *Checker {
	ctx, cancel := context.WithCancel(context.Background())
	return &Checker{
		locate: locate,
		client: &http.Client{
			Transport: &http.Transport{DisableKeepAlives: true},
			Timeout:   probeTimeout,
			// A backend must not send the cloud elsewhere.
			CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		},
		ctx:    ctx,
		cancel: cancel,
		probes: map[string]*probe{},
	}
}

// Close ends the checks in flight.
func (c *Checker) Close() { c.cancel() }

// CheckAll returns the health of each backend.
func (c *Checker) CheckAll(ctx context.Context, ids []string, check cloudapi.HealthCheck) []cloudapi.BackendHealth {
	health := make([]cloudapi.BackendHealth, len(ids))
	for i, probe := range c.inTurn(ids, 0, check) {
		health[i].InstanceID = ids[i]
		if _, err := probe.wait(ctx); err != nil {
			health[i].Problem = err.Error()
		}
	}
	return health
}

// inTurn yields the index and the probe of each backend, going round from first.
// The first is checked alone, as it is usually all that the caller needs.
func (c *Checker) inTurn(ids []string, first int, check cloudapi.HealthCheck) iter.Seq2[int, *probe] {
	return func(yield func(int, *probe) bool) {
		var ahead []*probe
		for n := range ids {
			for len(ahead) < min(1+n*probeWindow, probeWindow, len(ids)-n) {
				ahead = append(ahead, c.start(ids[(first+n+len(ahead))%len(ids)], check))
			}
			if !yield((first+n)%len(ids), ahead[0]) {
				return
			}
			ahead = ahead[1:]
		}
	}
}

// start returns a recent or running probe of a backend, or begins one.
func (c *Checker) start(id string, check cloudapi.HealthCheck) *probe {
	address, err := c.locate(id)
	p := &probe{done: make(chan struct{}), address: address, err: err}
	if err != nil {
		close(p.done)
		return p
	}
	target := (&url.URL{Scheme: "http", Host: netip.AddrPortFrom(address, check.Port).String(), Path: check.Path}).String()

	c.mu.Lock()
	defer c.mu.Unlock()
	now := time.Now()
	if now.Sub(c.swept) > time.Minute {
		maps.DeleteFunc(c.probes, func(_ string, old *probe) bool { return old.stale(now) })
		c.swept = now
	}
	if known := c.probes[target]; known != nil && !known.stale(now) {
		return known
	}
	c.probes[target] = p
	go func() {
		p.err = c.get(target)
		p.expires = time.Now().Add(healthTTL)
		close(p.done)
	}()
	return p
}

func (c *Checker) get(target string) error {
	request, err := http.NewRequestWithContext(c.ctx, http.MethodGet, target, nil)
	if err != nil {
		return err
	}
	response, err := c.client.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("%s answered %d", target, response.StatusCode)
	}
	return nil
}

func (p *probe) stale(now time.Time) bool {
	select {
	case <-p.done:
		return now.After(p.expires)
	default:
		return false
	}
}

// wait returns the backend's address if it is healthy.
func (p *probe) wait(ctx context.Context) (netip.Addr, error) {
	select {
	case <-p.done:
		return p.address, p.err
	case <-ctx.Done():
		return netip.Addr{}, ctx.Err()
	}
}
