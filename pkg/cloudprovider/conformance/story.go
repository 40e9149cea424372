package conformance

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"k8s.io/cloud-provider/api"

	"github.com/tropopause/tropopause/pkg/cloudprovider"
)

// story sets up an object, and returns the calls that the loops make over its life. Those that
// write leave the cloud as they found it. Stories of different numbers can be told together.
// Most checks tell a capability's story, and disturb each call in their own way.
type story func(s *scene, number int) []call

func (s *scene) tell(calls []call) {
	for _, c := range calls {
		s.must(c)
	}
}

// callChecks are those that hold for every call. harm is that of a failure taken for an answer.
func (tale story) callChecks(harm string) []check {
	return []check{{
		name: "Outage", needs: []hook{intercept}, harm: harm, run: tale.outage,
	}, {
		name: "Cancellation", needs: []hook{intercept}, run: tale.cancellation,
		harm: "A slow cloud would hold a worker until /livez restarts the manager, and a leader that is stopping would write beside the next.",
	}}
}

func (tale story) arguments() check {
	return check{
		name: "Arguments",
		harm: "Nodes and routes are shared with caches, and the stock manager shares Services too: every loop would act on the altered copy.",
		run: func(s *scene) {
			for _, c := range tale(s, 0) {
				before := text(c.arguments)
				s.must(c)
				if after := text(c.arguments); after != before {
					failf("%s changed its arguments\nfrom %s\nto   %s", c.name, before, after)
				}
			}
		},
	}
}

func (tale story) readOnly() check {
	return check{
		name: "ReadOnly", needs: []hook{intercept},
		harm: "The plan and doctor commands would change the cloud, beside the manager that leads.",
		run: func(s *scene) {
			for _, c := range tale(s, 0) {
				if c.effect == reads {
					s.restart()
					s.mustOnlyRead(c)
				} else {
					s.must(c)
				}
			}
		},
	}
}

func (s *scene) mustOnlyRead(c call) {
	ctx := cloudprovider.WithForesight(s.ctx, func(cloudprovider.Resource, cloudprovider.Change) {})
	if s.writesOf(func() { s.pursue(ctx, c, func() {}).succeeded(c) }) > 0 {
		failf("%s asked the cloud for a change, under cloudprovider.WithForesight", c.name)
	}
}

func (tale story) outage(s *scene) {
	for _, c := range tale(s, 0) {
		if c.effect == reads {
			s.failReads(c)
			continue
		}
		for _, refused := range []string{"request", "write"} {
			circumstance := "while the cloud refused every " + refused
			err := s.refusing(c, circumstance, func(write bool) bool { return write || refused == "request" }).err
			if err == nil {
				failf("%s, %s reported success", circumstance, c.name)
			}
		}
		s.restart()
		s.must(c)
	}
}

// failReads refuses each of a call's requests in turn, and then all. A cache may still answer rightly.
func (s *scene) failReads(c call) {
	var truth string
	s.restart()
	requests, _ := s.count(func() { truth = text(s.must(c)) })
	judge := func(circumstance string, refuse func(bool) bool) {
		if o := s.refusing(c, circumstance, refuse); o.err == nil && text(o.answer) != truth {
			failf("%s, %s answered %s with no error; the truth is %s", circumstance, c.name, text(o.answer), truth)
		}
	}
	judge("while the cloud refused every request", func(bool) bool { return true })
	for nth := 2; nth <= requests; nth++ {
		seen := 0
		judge(fmt.Sprintf("when the cloud refused request %d of %d", nth, requests), func(bool) bool { seen++; return seen == nth })
	}
	s.restart()
}

// refusing makes a call on a new provider, which has cached nothing.
func (s *scene) refusing(c call, circumstance string, refuse func(write bool) bool) (o outcome) {
	s.restart()
	s.during(func(write bool) Fault {
		if refuse(write) {
			return Refuse
		}
		return NoFault
	}, func() { o.answer, o.err = s.once(c) })
	mustDoubt(c, circumstance, o.err)
	if _, waiting := errors.AsType[*api.RetryError](o.err); waiting {
		failf("%s, %s returned a RetryError, which the loops neither report nor back off from: %v", circumstance, c.name, o.err)
	}
	if s.Secret != "" && o.err != nil && strings.Contains(o.err.Error(), s.Secret) {
		failf("%s, %s returned an error that shows Cloud.Secret, which would reach events and logs", circumstance, c.name)
	}
	return o
}

func (tale story) cancellation(s *scene) {
	for _, c := range tale(s, 0) {
		ended, end := context.WithCancel(s.ctx)
		end()
		var err error
		writes := s.writesOf(func() { _, err = s.attempt(ended, c).returned() })
		mustDoubt(c, "with a context that had ended", err)
		if c.effect != reads && (err == nil || writes > 0) {
			failf("with a context that had ended, %s made %d writes and returned the error %v", c.name, writes, err)
		}
		s.hang(c, func(bool) bool { return true })
		if c.effect != reads {
			s.hang(c, func(write bool) bool { return write })
		}
		s.restart()
		s.must(c)
	}
}

// hang ends a call's context once one of its requests hangs.
func (s *scene) hang(c call, hangs func(write bool) bool) {
	s.restart()
	ctx, cancel := context.WithCancel(s.ctx)
	defer cancel()
	s.during(func(write bool) Fault {
		if !hangs(write) {
			return NoFault
		}
		cancel()
		return Hang
	}, func() {
		_, err := s.attempt(ctx, c).returned()
		mustDoubt(c, "when its context ended", err)
		if err == nil && ctx.Err() != nil {
			failf("%s reported success, though the cloud never answered", c.name)
		}
	})
}

// concurrency tells several stories in step. Making each call again, alone, shows a lost update.
func (tale story) concurrency(s *scene) {
	const count = 4
	var stories [count][]call
	for number := range stories {
		stories[number] = tale(s, number)
	}
	before := s.snapshot()
	for step, c := range stories[0] {
		var outcomes [count]outcome
		var running sync.WaitGroup
		for number, calls := range stories {
			running.Go(func() { outcomes[number] = s.pursue(s.ctx, calls[step], func() {}) })
		}
		running.Wait()
		for number, calls := range stories {
			// A conflict that is reported does no harm, since the loops try again.
			if _, err := outcomes[number].returned(); err != nil {
				mustDoubt(c, "beside other calls", err)
				outcomes[number].answer = s.must(calls[step])
			}
		}
		s.mustLeave(fmt.Sprintf("%d calls of %s at once all succeeded, yet repeating them one by one", count, c.name), func() {
			for number, calls := range stories {
				s.mustRepeat(calls[step], outcomes[number].answer, "alone")
			}
		})
	}
	s.mustHold(before, "concurrent calls left the cloud other than they found it")
}

func (s *scene) mustRepeat(c call, first any, circumstance string) {
	again, err := s.try(c)
	switch {
	case err != nil && c.onlyOnce:
	case err != nil:
		failf("%s failed when it was repeated %s: %v", c.name, circumstance, err)
	case text(again) != text(first):
		failf("%s answered %s, and %s when it was repeated %s", c.name, text(first), text(again), circumstance)
	}
}

func (tale story) concurrent(name, harm string) check {
	return check{name: name, needs: []hook{contents}, harm: harm, run: tale.concurrency}
}

// writes leaves out the calls that only read.
func writes(calls []call) []call {
	return slices.DeleteFunc(calls, func(c call) bool { return c.effect == reads })
}
