package looptest

import (
	"fmt"
	"strings"
	"testing"
)

// Settle waits until no key is queued or in flight, though some may await a
// retry. The manager has then dealt with all that existed when it started, and
// with its own writes. It may not yet have seen a change that the test just made.
func (p *Process) Settle() {
	p.env.t.Helper()
	idleAt := -1
	p.env.Eventually("the manager is idle", func() error {
		loops, err := p.Loops()
		if err != nil {
			return err
		}
		for _, loop := range loops {
			for _, w := range loop.Workers {
				if w.Pending > 0 || w.AwaitingCache > 0 {
					return fmt.Errorf("%+v", w)
				}
			}
		}
		// A write leads to more work through the watch, so look twice.
		if writes := len(p.Writes()); writes != idleAt {
			idleAt = writes
			return fmt.Errorf("it is still writing: %v", p.Writes())
		}
		return nil
	})
}

// WaitForSyncs waits until the workers have finished n more syncs between them.
func (p *Process) WaitForSyncs(n int) {
	p.env.t.Helper()
	finished := func() (total int) {
		for _, loop := range Must(p.Loops())(p.env.t) {
			for _, w := range loop.Workers {
				total += w.Finished
			}
		}
		return total
	}
	target := finished() + n
	p.env.Eventually(fmt.Sprint(n, " more syncs are done"), func() error {
		if now := finished(); now < target {
			return fmt.Errorf("%d to go", target-now)
		}
		return nil
	})
}

// WaitUntilHeldBack waits until a key awaits another turn, for a reason that has these words.
func (p *Process) WaitUntilHeldBack(key, words string) {
	p.env.t.Helper()
	p.env.Eventually(key+" is held back", func() error {
		var reasons []string
		for _, loop := range Must(p.Loops())(p.env.t) {
			for _, w := range loop.Workers {
				if strings.Contains(w.Unsettled[key], words) {
					return nil
				}
				reasons = append(reasons, w.Unsettled[key])
			}
		}
		return fmt.Errorf("the reasons are %q, not %q", reasons, words)
	})
}

// AssertAtRest restarts the manager, so that it examines every object afresh,
// lets it do that and then so many periodic syncs, and fails the test on any write,
// event or log line from a sync. It returns the new process.
func (p *Process) AssertAtRest(periodicSyncs int) *Process {
	t := p.env.t
	t.Helper()
	p.Settle()
	p = p.Restart()
	p.Settle()
	p.WaitForSyncs(periodicSyncs)
	if writes := p.Writes(); len(writes) > 0 {
		t.Errorf("writes at rest: %v", writes)
	}
	for _, loop := range Must(p.Loops())(t) {
		if loop.Events > 0 {
			t.Errorf("%s recorded %d events at rest", loop.Name, loop.Events)
		}
	}
	for line := range strings.Lines(p.Logs()) {
		if strings.Contains(line, " key=") {
			t.Errorf("logged at rest: %s", line)
		}
	}
	return p
}

// Scenario is work that must end the same wherever its manager is killed.
type Scenario struct {
	Command Command
	Args    []string
	// Done returns nil once the work is finished, and exactly right.
	Done func() error
}

// KillAtEveryWrite runs a scenario again and again. Each time it cuts the manager
// off one step later: just before a write, or just after it, with the reply lost.
// Another manager must then finish the work. Arrange sets the scene, in an empty cluster.
func KillAtEveryWrite(t *testing.T, arrange func(*testing.T, *Env) Scenario) {
	t.Helper()
	for fuse, killed := 0, true; killed && !t.Failed(); fuse++ {
		killed = false
		t.Run(fmt.Sprint("point ", fuse), func(t *testing.T) {
			e := New(t)
			s := arrange(t, e)
			p := e.launch(s.Command, s.Args, e.newProxy(fuse, nil))
			e.Eventually("the manager is cut off or done", func() error {
				select {
				case <-p.cut:
					return nil
				default:
					return s.Done()
				}
			})
			p.Stop()
			select {
			case <-p.cut:
				killed = true
			default:
				// The stop may have beaten the reply to the last write.
				killed = fuse < 2*len(p.Writes())
			}
			if !killed && fuse == 0 {
				t.Fatal("the scenario was done without a write")
			}
			successor := e.Start(s.Command, s.Args...)
			e.Eventually("the successor finishes the work", s.Done)
			successor.Settle()
			if err := s.Done(); err != nil {
				t.Fatalf("the work did not stay done: %v", err)
			}
		})
	}
}
