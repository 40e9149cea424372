package scaling

import (
	"net/http"
	"sync"
	"sync/atomic"
	"testing"

	"k8s.io/apimachinery/pkg/types"

	"github.com/tropopause/tropopause/internal/controllers/core/autoscaler"
	"github.com/tropopause/tropopause/internal/looptest"
	"github.com/tropopause/tropopause/internal/metricstest"
)

func TestAKillNeverRepeatsAStepDown(t *testing.T) {
	looptest.KillAtEveryWrite(t, func(t *testing.T, env *looptest.Env) looptest.Scenario {
		s := newScene(t, env, metricstest.External)
		s.set("external", "queue", "10")
		s.deploy("web", 6)
		s.autoscale("web", "web", "metrics: ["+queue+`], behavior: {scaleDown: {policies: [{type: Pods, value: 2, periodSeconds: 1800}]}}`)
		return looptest.Scenario{Command: looptest.Only(autoscaler.Controller), Args: []string{often, forgetting}, Done: func() error {
			return s.shows("web", deployments+"web", 4, "ReadyForNewScale", "ScaleDownLimit")
		}}
	})
}

func TestStaleCachesScaleNothing(t *testing.T) {
	s := newScene(t, looptest.New(t), metricstest.Resource)
	s.set("pods/*", "cpu", "50m")
	s.deploy("web", 4)
	s.run("web", "a")
	s.autoscale("web", "web", "metrics: ["+cpu+"]")
	p := s.start(often, forgetting)
	s.await("web", 4, "ReadyForNewScale")

	release := p.HoldWatch("pods")
	s.run("web", "b", "c", "d")
	s.set("pods/*", "cpu", "30m")
	s.await("web", 3, "ReadyForNewScale")
	release()

	p.Settle()
	defer p.HoldWatch("horizontalpodautoscalers")()
	s.patch(autoscalers+"web", `spec: {minReplicas: 3}`)
	s.set("pods/*", "cpu", "1m")
	p.WaitUntilHeldBack("default/web", "out of date")
	if n := scaleWrites(p); n != 1 {
		t.Errorf("the target was scaled %d times", n)
	}
}

func TestRacesForTheTarget(t *testing.T) {
	s := newScene(t, looptest.New(t), metricstest.External)
	s.set("external", "queue", "1000")
	p := s.start(byHand)
	// ahead has someone else's patch land just before the loop's first write to a subresource.
	ahead := func(subresource, path, fields string) {
		body := s.toJSON(fields)
		interfere := sync.OnceFunc(func() {
			if err := s.Client.Discovery().RESTClient().Patch(types.MergePatchType).AbsPath(path).Body(body).Do(t.Context()).Error(); err != nil {
				t.Error(err)
			}
		})
		p.Intercept(func(r looptest.Request) int {
			if r.Verb == "update" && r.Subresource == subresource {
				interfere()
			}
			return 0
		})
	}
	for _, c := range []struct {
		name, subresource, path, fields string
		writes                          int
		want                            int32
	}{
		{"busy", "scale", deployments + "busy/status", `status: {replicas: 1}`, 2, 6},
		{"stopped", "scale", deployments + "stopped", `spec: {replicas: 0}`, 1, 0},
		{"labelled", "status", autoscalers + "labelled", `metadata: {labels: {a: b}}`, 1, 6},
	} {
		before := scaleWrites(p)
		s.deploy(c.name, 3)
		ahead(c.subresource, c.path, c.fields)
		s.autoscale(c.name, c.name, "metrics: ["+queue+"]")
		s.Eventually("the loop has written", func() error { return atLeast(scaleWrites(p)-before, c.writes) })
		if c.want == 0 {
			s.await(c.name, 0, "ScalingDisabled")
		}
		p.Settle()
		if got, writes := s.replicas(deployments+c.name), scaleWrites(p)-before; got != c.want || writes != c.writes {
			t.Errorf("%s has %d replicas after %d writes, want %d after %d", c.name, got, writes, c.want, c.writes)
		}
	}
}

func TestRefusedWritesAreReportedAndMadeLater(t *testing.T) {
	s := newScene(t, looptest.New(t), metricstest.External)
	s.set("external", "queue", "40")
	s.deploy("web", 2)
	s.autoscale("web", "web", "metrics: ["+queue+"]")
	var refused atomic.Value
	refused.Store("scale")
	s.Launch(looptest.Only(autoscaler.Controller), func(r looptest.Request) int {
		if r.Verb == "update" && r.Subresource == refused.Load() {
			return http.StatusInternalServerError
		}
		return 0
	}, often)
	s.await("web", 2, "FailedUpdateScale")
	s.awaitWarning("web", "FailedRescale", "scaling to 4")
	refused.Store("status")
	s.WaitForEvent("web", "SuccessfulRescale")
	s.awaitWarning("web", "FailedUpdateStatus", "")
	refused.Store("nothing")
	s.await("web", 4, "ReadyForNewScale")
	if s.status("web").LastScaleTime == nil {
		t.Error("the time of the scaling was lost")
	}
}

func TestAnAdapterThatHangsHoldsUpNeitherOthersNorAStop(t *testing.T) {
	s := newScene(t, looptest.New(t), metricstest.Resource, metricstest.External)
	s.set("pods/*", "cpu", "100m")
	p := s.start(often, "--concurrent-horizontal-pod-autoscaler-syncs=2")
	for _, name := range []string{"stuck", "jammed"} {
		s.deploy(name, 1)
		s.autoscale(name, name, "metrics: ["+queue+"]")
		s.await(name, 1, "FailedGetExternalMetric")
	}
	var hanging atomic.Int32
	p.Intercept(func(r looptest.Request) int {
		if r.Resource == "queue" {
			hanging.Add(1)
			<-t.Context().Done()
		}
		return 0
	})
	s.Eventually("a request hangs", func() error { return atLeast(int(hanging.Load()), 1) })
	s.deploy("web", 1)
	s.run("web", "a")
	s.autoscale("web", "web", "metrics: ["+cpu+"]")
	s.Eventually("another autoscaler acts", func() error {
		if busy := looptest.Must(p.Loops())(t)[0].Workers[0].InFlight; busy["default/stuck"] != "" && busy["default/jammed"] != "" {
			t.Fatalf("autoscalers that fail have every worker: %v", busy)
		}
		return s.shows("web", deployments+"web", 2, "ValidMetricFound")
	})
	p.Stop()
}
