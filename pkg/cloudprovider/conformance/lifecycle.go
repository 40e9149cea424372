package conformance

import (
	"context"
	"fmt"
	"slices"
)

// lifeChecks are those that hold for anything that is made and later removed.
func (tale story) lifeChecks(things string) []check {
	return []check{{
		name: "Idempotence", needs: []hook{contents}, run: tale.idempotence,
		harm: "The loops repeat calls after any doubt and each restart, so " + things + " would be doubled, disturbed or stuck.",
	}, {
		name: "Deletion", needs: []hook{contents}, run: tale.deletion,
		harm: "Pieces of " + things + " would stay for ever, with no object left to show for them.",
	}, {
		name: "Interruption", needs: []hook{contents, intercept}, run: tale.interruption,
		harm: "A manager that is killed, or loses a reply, would leave " + things + " doubled, half made or half removed.",
	}, {
		name: "Retry", run: tale.retry,
		harm: "The loops wait as long as a RetryError says, across restarts too, so " + things + " would stay pending with no warning.",
	}, {
		name: "Siblings", needs: []hook{contents},
		harm: "Work for one object would damage the " + things + " of another.",
		run:  func(s *scene) { tale.beside(s, s, 1, "another object's") },
	}}
}

func (tale story) neighbour(things string) check {
	return check{
		name: "Neighbour", needs: []hook{contents, neighbour},
		harm: "One cluster would take over or delete the " + things + " of another.",
		run:  func(s *scene) { tale.beside(s, s.nextDoor(), 0, "another cluster's") },
	}
}

func (tale story) lagging(things string) check {
	return check{
		name: "Lag", needs: []hook{contents, lag}, run: tale.lag,
		harm: "When the cloud's reads are behind its writes, " + things + " would be doubled or forgotten.",
	}
}

// laggingDeletion removes what no read shows yet. The provider may fail until one does.
func (tale story) laggingDeletion(harm string) check {
	return check{name: "LaggingDeletion", needs: []hook{contents, lag}, harm: harm, run: func(s *scene) {
		calls := writes(tale(s, 0))
		create, remove, before := calls[0], calls[len(calls)-1], s.snapshot()
		s.Lag(true)
		defer s.Lag(false)
		// The loops delete a Service's balancer even if its creation has not ended, but never a disk.
		if _, err := s.briefly(create); err != nil && create.name == "CreateVolume" {
			return
		}
		if _, err := s.briefly(remove); err == nil {
			s.mustHold(before, "while reads lagged, "+remove.name+" reported success, and the cloud is not as it was at the start")
		}
	}}
}

// briefly is once for a call that may wait for lagging reads, which would take the whole Timeout.
func (s *scene) briefly(c call) (any, error) {
	ctx, cancel := context.WithTimeout(s.ctx, s.Timeout/10)
	defer cancel()
	return s.attempt(ctx, c).returned()
}

func (tale story) idempotence(s *scene) {
	for _, c := range writes(tale(s, 0)) {
		first := s.must(c)
		s.mustLeave("repeating "+c.name, func() { s.mustRepeat(c, first, "at once") })
		s.restart()
		s.mustLeave("repeating "+c.name+" after a restart", func() { s.mustRepeat(c, first, "after a restart") })
	}
}

// deletion restarts before each call, since what was made is usually removed by a later process.
func (tale story) deletion(s *scene) {
	calls := writes(tale(s, 0))
	before := s.snapshot()
	for _, c := range calls {
		s.restart()
		if !s.changedBy(func() { s.must(c) }) && c.effect != changes {
			failf("%s succeeded, and Cloud.Contents shows no change", c.name)
		}
	}
	s.mustHold(before, "after "+calls[len(calls)-1].name+", the cloud is not as it was at the start")
}

// interruption compares a story in which the manager dies at every write with an undisturbed one.
// Names differ between the two, so it counts lines.
func (tale story) interruption(s *scene) {
	var sizes []int
	for _, c := range writes(tale(s, 0)) {
		s.must(c)
		sizes = append(sizes, len(s.snapshot()))
	}
	calls := writes(tale(s, 0))
	before := s.snapshot()
	for i, c := range calls {
		s.limp(c)
		if now := s.snapshot(); len(now) != sizes[i] {
			failf("after an interrupted %s was repeated, Cloud.Contents has %d lines, and not %d as after an undisturbed one. Since the start:%s",
				c.name, len(now), sizes[i], before.diff(now))
		}
	}
	s.mustHold(before, "after interrupted calls, the cloud is not as it was at the start")
}

// limp brings a call to its end, and kills the manager after each write that gets it further.
func (s *scene) limp(c call) {
	const mostKills = 50
	state, nth := s.snapshot(), 1
	for kills := range mostKills {
		var err error
		killed := s.killedAt(nth, func() { _, err = s.once(c) })
		s.restart()
		if !killed {
			if _, waiting := delayOf(err); waiting {
				_, err = s.try(c)
			}
			if err != nil && (!c.onlyOnce || kills == 0) {
				failf("%s failed when it was repeated after a kill: %v", c.name, err)
			}
			return
		}
		mustDoubt(c, "when the reply to a write was lost", err)
		if err == nil {
			return
		}
		// Some providers begin with writes that change nothing.
		if now := s.snapshot(); slices.Equal(now, state) {
			nth++
		} else {
			state, nth = now, 1
		}
	}
	s.must(c)
}

func (tale story) retry(s *scene) {
	for _, c := range writes(tale(s, 0)) {
		s.pursue(s.ctx, c, s.restart).succeeded(c)
	}
}

// beside tells a whole story while another, which other tells, stands at its height.
func (tale story) beside(s, other *scene, number int, whose string) {
	theirs, ours := writes(tale(other, number)), writes(tale(s, 0))
	theirs = theirs[:slices.IndexFunc(theirs, func(c call) bool { return c.effect == undoes })]
	other.tell(theirs)
	before := s.snapshot()
	if !s.changedBy(func() { s.must(ours[0]) }) {
		failf("beside %s, %s succeeded and made nothing of its own", whose, ours[0].name)
	}
	s.tell(ours[1:])
	s.mustHold(before, fmt.Sprintf("from %s to %s beside %s, the cloud did not end as it began", ours[0].name, ours[len(ours)-1].name, whose))
}

// lag repeats a creation whose result no read shows yet. The provider may fail until one does.
func (tale story) lag(s *scene) {
	calls := writes(tale(s, 0))
	create, before := calls[0], s.snapshot()
	s.Lag(true)
	var answers []any
	for range 2 {
		answer, err := s.briefly(create)
		mustDoubt(create, "while reads lagged", err)
		if err == nil {
			answers = append(answers, answer)
		}
		s.restart()
	}
	s.Lag(false)
	for _, answer := range answers {
		s.mustRepeat(create, answer, "once reads had caught up")
	}
	if len(answers) > 0 {
		calls = calls[1:]
	}
	s.tell(calls)
	s.mustHold(before, create.name+" was repeated while reads lagged, and in the end the cloud is not as it was at the start")
}
