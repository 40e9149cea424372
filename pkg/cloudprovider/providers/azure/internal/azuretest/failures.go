package azuretest

import (
	"context"
	"fmt"
	"net/http"
	"sync"
	"testing"
	"time"

	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/arm"
	"github.com/tropopause/tropopause/test/armsim"
)

// Trial is one run of a story, in which at most one call fails.
type Trial struct {
	*Cloud
	t       *testing.T
	fault   armsim.Fault
	nth     int
	restart bool
	build   func(*arm.Client)

	mu   sync.Mutex
	seen armsim.Calls
	// life is that of the present manager.
	life context.Context
	kill context.CancelFunc
}

// FailEachCall runs a story once as it is, and then once for each of its calls and each way in
// which that call can fail: before acting, after acting, and late with and without keeping what
// was sent. Each runs with and without a restart at that call, in parallel, on a new Cloud.
//
//	azuretest.FailEachCall(t, func(t *testing.T, c *azuretest.Trial) {
//		before := c.Snapshot()
//		var part *Part
//		c.Manager(func(client *arm.Client) { part = New(client, c.Settings) })
//		c.Do(func(ctx context.Context) error { return part.Ensure(ctx) }) // or Try
//		c.Do(func(ctx context.Context) error { return part.Delete(ctx) })
//		c.WantUnchanged(before)
//	})
func FailEachCall(t *testing.T, story func(*testing.T, *Trial)) {
	t.Helper()
	run := func(t *testing.T, trial *Trial) {
		trial.Cloud, trial.t = Start(t), t
		story(t, trial)
		if t.Failed() {
			t.Logf("the calls were:%s", trial.Calls())
		}
	}
	// This is no subtest, so that -run can pick one trial.
	clean := new(Trial)
	if run(t, clean); t.Failed() {
		return
	}
	if len(clean.seen) == 0 {
		t.Fatal("the story makes no call after Manager")
	}
	// Trials mostly wait for polls, so more run at once than there are processors.
	var running sync.WaitGroup
	slots := make(chan struct{}, 16)
	for i, call := range clean.seen {
		moments := []armsim.Moment{armsim.Before}
		if call.Writes() {
			moments = append(moments, armsim.After, armsim.Late, armsim.LateUndone)
		}
		for _, moment := range moments {
			for _, restart := range []bool{false, true} {
				// The SDK would hide a 500 by retrying it.
				trial := &Trial{nth: i + 1, restart: restart, fault: armsim.Fault{When: moment, Status: http.StatusInsufficientStorage}}
				name := fmt.Sprintf("%d %s %s %s restart=%t", trial.nth, call.Method, arm.ID(call.Type).Name(), moment, restart)
				slots <- struct{}{}
				running.Go(func() {
					defer func() { <-slots }()
					t.Run(name, func(t *testing.T) { run(t, trial) })
				})
			}
		}
	}
	running.Wait()
}

// Manager builds what is under test with a client of its own, now and again after a restart.
// Calls are counted from here on.
func (c *Trial) Manager(build func(*arm.Client)) {
	c.build = build
	c.Hook(func(call armsim.Call) armsim.Fault {
		c.mu.Lock()
		defer c.mu.Unlock()
		if c.seen = append(c.seen, call); len(c.seen) != c.nth {
			return armsim.Fault{}
		}
		if c.restart {
			c.kill()
		}
		return c.fault
	})
	c.boot()
}

func (c *Trial) boot() {
	life, kill := context.WithCancel(c.t.Context())
	c.mu.Lock()
	c.life, c.kill = life, kill
	c.mu.Unlock()
	options := c.ClientOptions()
	options.Transport = mortal{life, c.HTTPClient()}
	c.build(c.clientWith(options))
}

// mortal is the transport of a process that can be killed. The call at which it dies still
// reaches its end, so that the next manager does not overtake it.
type mortal struct {
	life   context.Context
	client *http.Client
}

func (m mortal) Do(request *http.Request) (*http.Response, error) {
	if err := m.life.Err(); err != nil {
		return nil, err
	}
	reply, err := m.client.Do(request.WithContext(context.WithoutCancel(request.Context())))
	if err == nil && m.life.Err() != nil {
		_ = reply.Body.Close()
		return nil, m.life.Err()
	}
	return reply, err
}

// Try runs a step once, as for an object that is deleted before it is ready. If the manager is
// killed in it, a new one has been built when it returns.
func (c *Trial) Try(step func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(c.life, time.Minute)
	defer cancel()
	err := step(ctx)
	if c.life.Err() != nil {
		err = fmt.Errorf("the manager was killed: %w", c.life.Err())
		c.boot()
	}
	return err
}

// Do tries a step again until it succeeds, as a loop would. Between two tries, the operations
// under way end. It fails the test after ten.
func (c *Trial) Do(step func(context.Context) error) {
	c.t.Helper()
	var err error
	for range 10 {
		if err = c.Try(step); err == nil {
			return
		}
		c.Settle()
	}
	c.t.Fatalf("a step keeps failing: %v\nthe calls were:%s", err, c.Calls())
}
