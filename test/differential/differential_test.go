// Package differential plays the same scenarios under the stock kube-controller-manager
// and under ours, each with an API server of its own, and requires the same results.
package differential

import (
	"flag"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/tropopause/tropopause/internal/coremanager"
	"github.com/tropopause/tropopause/internal/looptest"
)

var (
	firstSeed = flag.Uint64("differential.seed", 1, "The first seed of the random scenarios.")
	seeds     = flag.Uint64("differential.seeds", 2, "How many seeds to play.")
	steps     = flag.Int("differential.steps", 6, "How many steps a random scenario takes.")
	slow      = flag.Bool("differential.slow", false, "Also play the scenarios that wait for a stock timer which no flag shortens.")
	control   = flag.Bool("differential.control", false, "Run the stock manager on both sides, to show that a scenario leaves nothing to chance.")
	patience  = flag.Duration("differential.patience", 90*time.Second, "How long to wait for agreement while nothing changes.")
)

// sideBySide is enough scenarios to fill each other's waits, and too few to starve any.
const sideBySide = 12

func TestMain(m *testing.M) { looptest.Main(m) }

// scenario is a story in a namespace of its name. Any of its parts may be nil.
type scenario struct {
	name string
	// loops must each write something in it.
	loops []string
	slow  bool

	// beforeStart comes before there are managers.
	beforeStart func(*run)
	// prologue runs under managers whose flags would upset other scenarios.
	prologue func(*run)
	script   func(*run)
	// atTakeover is under way when the managers change places. A scenario that has
	// none must stay as it is until afterTakeover.
	atTakeover, afterTakeover func(*run)
	// epilogue changes the whole cluster, and so runs last and alone.
	epilogue func(*run)
}

// written has those that wait longest first.
func written() []scenario {
	return slices.Concat(kindScenarios(), namespaceScenarios(), collectorScenarios(), deploymentScenarios(), daemonScenarios(), takeoverScenarios(),
		serviceScenarios(), nodeScenarios(), volumeScenarios(), replicaScenarios(), statefulScenarios(), budgetScenarios(),
		jobScenarios(), cronJobScenarios(), scalingScenarios(), supportingScenarios(), identityScenarios())
}

func loopsOf(scenarios []scenario) (loops []string) {
	for _, s := range scenarios {
		if !s.slow {
			loops = append(loops, s.loops...)
		}
	}
	slices.Sort(loops)
	return slices.Compact(loops)
}

func TestEveryLoopHasAScenario(t *testing.T) {
	var declared []string
	for _, controller := range coremanager.Declare().Controllers {
		declared = append(declared, controller.Name)
	}
	slices.Sort(declared)
	if diff := cmp.Diff(declared, loopsOf(written())); diff != "" {
		t.Errorf("loops (-declared +in scenarios):\n%s", diff)
	}
}

func TestBothManagersAgree(t *testing.T) {
	pair := looptest.NewPair(t)
	clusters := [2]*cluster{newCluster(t, pair[0]), newCluster(t, pair[1])}
	var runs []*run
	for _, s := range slices.Concat(written(), random()) {
		if *slow || !s.slow {
			runs = append(runs, &run{scenario: s, clusters: clusters, byHand: map[string]bool{}})
		}
	}
	played := phase(t, "before start", runs, func(r *run) {
		r.create("Namespace/$NS")
		r.play(r.beforeStart)
	})
	everyScenario := len(played) == len(runs)

	played = playPrologues(t, clusters, played)
	clusters[0].startStock()
	clusters[1].startOurs()
	played = phase(t, "script", played, func(r *run) { r.play(r.script) })
	// By now a manager has had time to spoil what was right.
	played = phase(t, "at rest", played, func(r *run) {
		r.expect(r.expected...)
		if r.script != nil {
			r.checkLoopsWrote()
		}
	})
	for _, r := range takeOver(t, clusters, runs, played) {
		if r.epilogue != nil {
			phase(t, "epilogue", []*run{r}, r.epilogue)
		}
	}
	checkInvariants(t, clusters, runs, everyScenario)
	for _, d := range byDesign() {
		if everyScenario && !*control && !t.Failed() && !slices.ContainsFunc(runs, func(r *run) bool { return slices.Contains(r.shown, d.name) }) {
			t.Errorf("no scenario shows this known difference: %s", d.name)
		}
	}
}

func checkInvariants(t *testing.T, clusters [2]*cluster, runs []*run, everyScenario bool) {
	for i, first := range []string{"stock", "ours"} {
		verdicts := map[string]*referee{"all nodes": replay(clusters[i].historyOfNodes(), nil)}
		for _, r := range runs {
			verdicts[r.name] = replay(clusters[i].historyOf(r.name), r.byHand)
		}
		judged := map[string]int{}
		for name, verdict := range verdicts {
			for _, breach := range verdict.breaches {
				t.Errorf("%s, in the cluster that began under %s, broke: %s", name, first, breach)
			}
			maps.Copy(judged, verdict.judged)
		}
		for _, invariant := range invariants() {
			if judged[invariant] == 0 && everyScenario {
				t.Errorf("under %s, no scenario put this to the test: %s", first, invariant)
			}
		}
	}
}

// playPrologues runs managers that keep two finished pods, and soon give up on a silent node.
func playPrologues(t *testing.T, clusters [2]*cluster, runs []*run) []*run {
	if !slices.ContainsFunc(runs, func(r *run) bool { return r.prologue != nil }) {
		return runs
	}
	for _, c := range clusters {
		defer c.keepSharedNodeAlive(t)()
	}
	flags := []string{"--terminated-pod-gc-threshold=2", "--node-monitor-grace-period=3s"}
	clusters[0].startStock(flags...)
	defer clusters[0].stopManager()
	clusters[1].startOurs(flags...)
	defer clusters[1].stopManager()
	return phase(t, "prologue", runs, func(r *run) {
		if r.prologue != nil {
			r.prologue(r)
			r.checkLoopsWrote()
		}
	})
}

// phase takes a step in all scenarios side by side, and returns those that -run
// selected and that got through it. It does not use t.Parallel, which admits one for each core.
func phase(t *testing.T, name string, runs []*run, step func(*run)) []*run {
	passed := make([]*run, len(runs))
	t.Run(name, func(t *testing.T) {
		var playing sync.WaitGroup
		turns := make(chan struct{}, sideBySide)
		for i, r := range runs {
			turns <- struct{}{}
			playing.Go(func() {
				defer func() { <-turns }()
				t.Run(r.name, func(t *testing.T) {
					r.t = t
					step(r)
					passed[i] = r
				})
			})
		}
		playing.Wait()
	})
	return slices.DeleteFunc(passed, func(r *run) bool { return r == nil })
}

func (r *run) play(part func(*run)) {
	if part != nil {
		part(r)
	}
}

// checkLoopsWrote keeps a scenario from claiming a loop that has no part in it.
func (r *run) checkLoopsWrote() {
	ours := r.clusters[1].ours
	if ours == nil {
		return
	}
	writes := r.among(ours.Writes())
	for _, loop := range r.loops {
		if !slices.ContainsFunc(writes, func(w looptest.Request) bool { return strings.HasSuffix(w.UserAgent, "/"+loop) }) {
			r.t.Errorf("%s wrote nothing", loop)
		}
	}
}

// among returns the requests about this scenario's objects.
func (r *run) among(requests []looptest.Request) []looptest.Request {
	return slices.DeleteFunc(requests, func(w looptest.Request) bool { return scenarioOf(w.Namespace, w.Name) != r.name })
}
