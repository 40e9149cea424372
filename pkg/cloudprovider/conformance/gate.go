package conformance

import (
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
