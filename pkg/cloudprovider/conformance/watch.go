package conformance

import (
	"slices"
	"strings"
	"sync"
)

// gate decides the fate of each request that a provider makes.
type gate struct {
	mu   sync.Mutex
	rule func(write bool) Fault
}

func (g *gate) decide(write bool) Fault {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.rule == nil {
		return NoFault
	}
	return g.rule(write)
}

// during applies a rule while do runs. The rule runs under a lock, so it may count.
func (g *gate) during(rule func(write bool) Fault, do func()) {
	set := func(rule func(bool) Fault) {
		g.mu.Lock()
		defer g.mu.Unlock()
		g.rule = rule
	}
	set(rule)
	defer set(nil)
	do()
}

func always(fault Fault) func(bool) Fault { return func(bool) Fault { return fault } }

// count returns how many requests do causes, and how many of them ask for a change.
func (g *gate) count(do func()) (requests, writes int) {
	g.during(func(write bool) Fault {
		if requests++; write {
			writes++
		}
		return NoFault
	}, do)
	return requests, writes
}

func (g *gate) writesOf(do func()) int {
	_, writes := g.count(do)
	return writes
}

// killedAt is the cloud as it is to a manager that dies while its nth write is under way.
func (g *gate) killedAt(nth int, do func()) (killed bool) {
	g.during(func(write bool) Fault {
		if killed {
			return Refuse
		}
		if write {
			nth--
		}
		if killed = nth == 0; killed {
			return LoseReply
		}
		return NoFault
	}, do)
	return killed
}

// snapshot is the cloud's Contents, sorted.
type snapshot []string

func (s *scene) snapshot() snapshot { return slices.Sorted(slices.Values(s.Contents())) }

// diff shows the first lines that a later snapshot has lost or gained. It is empty if there are none.
func (before snapshot) diff(after snapshot) string {
	const most = 20
	var lines []string
	for len(before)+len(after) > 0 {
		switch {
		case len(after) == 0 || len(before) > 0 && before[0] < after[0]:
			lines, before = append(lines, "\n  - "+before[0]), before[1:]
		case len(before) == 0 || after[0] < before[0]:
			lines, after = append(lines, "\n  + "+after[0]), after[1:]
		default:
			before, after = before[1:], after[1:]
		}
	}
	if len(lines) > most {
		lines = append(lines[:most], "\n  and more")
	}
	return strings.Join(lines, "")
}

// mustHold fails, with the complaint and the difference, unless the cloud is as it was.
func (s *scene) mustHold(before snapshot, complaint string) {
	if diff := before.diff(s.snapshot()); diff != "" {
		failf("%s:%s", complaint, diff)
	}
}

// mustLeave fails if do changes the cloud.
func (s *scene) mustLeave(what string, do func()) {
	before := s.snapshot()
	do()
	s.mustHold(before, what+" changed the cloud")
}

// changedBy reports whether do changes the cloud.
func (s *scene) changedBy(do func()) bool {
	before := s.snapshot()
	do()
	return !slices.Equal(before, s.snapshot())
}
