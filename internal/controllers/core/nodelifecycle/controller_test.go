package nodelifecycle

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tropopause/tropopause/internal/looptest"
)

func TestMain(m *testing.M) { looptest.Main(m) }

const (
	often    = "--node-monitor-period=50ms"
	patient  = "--node-monitor-grace-period=1h"
	hasty    = "--node-monitor-grace-period=200ms"
	noLimit  = "--node-eviction-rate=1000"
	cordoned = "not-ready:NoSchedule"
	notReady = "not-ready:NoExecute not-ready:NoSchedule"
	silent   = "unreachable:NoExecute unreachable:NoSchedule"
)

type cluster struct {
	*looptest.Env
	t *testing.T
}

func newCluster(t *testing.T) cluster { return cluster{looptest.New(t), t} }

func (c cluster) start(args ...string) *looptest.Process {
	c.t.Helper()
	return c.Start(looptest.Only(Controller), args...)
}

func (c cluster) add(nodes ...*v1.Node) {
	c.t.Helper()
	for _, node := range nodes {
		looptest.Must(c.Client.CoreV1().Nodes().Create(c.t.Context(), node, metav1.CreateOptions{}))(c.t)
	}
}

func (c cluster) node(name string) *v1.Node {
	c.t.Helper()
	return looptest.Must(c.Client.CoreV1().Nodes().Get(c.t.Context(), name, metav1.GetOptions{}))(c.t)
}

func (c cluster) report(name string, conditionType v1.NodeConditionType, status v1.ConditionStatus) {
	c.t.Helper()
	patch := fmt.Appendf(nil, `{"status":{"conditions":[{"type":%q,"status":%q}]}}`, conditionType, status)
	looptest.Must(c.Client.CoreV1().Nodes().PatchStatus(c.t.Context(), name, patch))(c.t)
}

func (c cluster) hasTaints(name, want string) error {
	if got := describeTaints(c.node(name).Spec.Taints); got != want {
		return fmt.Errorf("%s has the taints %q, want %q", name, got, want)
	}
	return nil
}

func (c cluster) expectTaints(want string, names ...string) {
	c.t.Helper()
	for _, name := range names {
		c.Eventually("the taints are right", func() error { return c.hasTaints(name, want) })
	}
}

func (c cluster) addReadyPod(name, node string) {
	c.t.Helper()
	pod := &v1.Pod{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: v1.PodSpec{NodeName: node, Containers: []v1.Container{{Name: "c", Image: "i"}}}}
	looptest.Must(c.Client.CoreV1().Pods("default").Create(c.t.Context(), pod, metav1.CreateOptions{}))(c.t)
	c.setPodReady(name)
}

func (c cluster) setPodReady(name string) {
	c.t.Helper()
	patch := []byte(`{"status":{"conditions":[{"type":"Ready","status":"True"}]}}`)
	looptest.Must(c.Client.CoreV1().Pods("default").Patch(c.t.Context(), name, types.StrategicMergePatchType, patch, metav1.PatchOptions{}, "status"))(c.t)
}

func (c cluster) podIs(name string, want v1.ConditionStatus) error {
	pod := looptest.Must(c.Client.CoreV1().Pods("default").Get(c.t.Context(), name, metav1.GetOptions{}))(c.t)
	if !slices.ContainsFunc(pod.Status.Conditions, func(c v1.PodCondition) bool { return c.Type == v1.PodReady && c.Status == want }) {
		return fmt.Errorf("pod %s has %+v", name, pod.Status.Conditions)
	}
	return nil
}

func (c cluster) must(errs ...error) {
	c.t.Helper()
	if err := errors.Join(errs...); err != nil {
		c.t.Fatal(err)
	}
}

func (c cluster) waitFor(what string, count *atomic.Int32, want int32) {
	c.t.Helper()
	c.Eventually(what, func() error {
		if got := count.Load(); got < want {
			return fmt.Errorf("%d of %d so far", got, want)
		}
		return nil
	})
}

func TestTaintsAndLabelsFollowEventsWithNoMonitorPass(t *testing.T) {
	c := newCluster(t)
	c.AssertFitsBuiltInRole(Controller())
	p := c.start("--node-monitor-period=1h")
	node := newNode("a", "z", v1.ConditionFalse)
	node.Labels[v1.LabelOSStable] = "linux"
	node.Spec.Taints = []v1.Taint{{Key: "theirs", Effect: v1.TaintEffectNoExecute}}
	c.add(node)
	c.WaitForEvent("a", "RegisteredNode")
	c.report("a", v1.NodeReady, v1.ConditionTrue)
	c.expectTaints("theirs:NoExecute", "a")
	if got := c.node("a").Labels["beta.kubernetes.io/os"]; got != "linux" {
		t.Errorf("the beta label is %q", got)
	}
	c.report("a", v1.NodeDiskPressure, v1.ConditionTrue)
	looptest.Must(c.Client.CoreV1().Nodes().Patch(t.Context(), "a", types.MergePatchType, []byte(`{"spec":{"unschedulable":true}}`), metav1.PatchOptions{}))(t)
	c.expectTaints("disk-pressure:NoSchedule theirs:NoExecute unschedulable:NoSchedule", "a")
	p.AssertAtRest(0)
	c.must(c.Client.CoreV1().Nodes().Delete(t.Context(), "a", metav1.DeleteOptions{}))
	c.WaitForEvent("a", "RemovingNode")
}

func TestASilentNodeIsMarkedTaintedAndItsPodsAreNotReady(t *testing.T) {
	c := newCluster(t)
	// The startup grace keeps this one from being marked.
	c.add(excluded(newNode("a", "z", v1.ConditionTrue)), excluded(newNode("starting", "z", "")))
	c.addReadyPod("web", "a")
	c.addReadyPod("elsewhere", "starting")
	p := c.start(often, hasty, noLimit, "--node-startup-grace-period=1h")
	c.expectTaints(silent, "a")
	c.Eventually("the pod is marked", func() error { return c.podIs("web", v1.ConditionFalse) })
	c.WaitForEvent("a", "NodeNotReady")
	c.WaitForEvent("web", "NodeNotReady")
	if got := condition(c.node("a"), v1.NodeReady).Reason; got != "NodeStatusUnknown" {
		t.Errorf("the reason is %q", got)
	}
	p = p.AssertAtRest(10)
	c.must(c.hasTaints("starting", ""), c.podIs("elsewhere", v1.ConditionTrue))
	p.Stop()

	c.start(often, patient, noLimit, "--node-startup-grace-period=200ms")
	c.expectTaints(silent, "starting")
	c.report("a", v1.NodeReady, v1.ConditionFalse)
	c.expectTaints(notReady, "a")
	c.report("a", v1.NodeReady, v1.ConditionTrue)
	c.expectTaints("", "a")
}

func TestAStaleCacheOrAFailedReadMarksNobody(t *testing.T) {
	c := newCluster(t)
	leases := c.Client.CoordinationV1().Leases(v1.NamespaceNodeLease)
	looptest.Must(leases.Create(t.Context(), &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: "a"}}, metav1.CreateOptions{}))(t)
	p := c.start(often, hasty)
	defer p.HoldWatch("leases")()
	var asked atomic.Int32
	onLeaseRead := func(answer func(n int32) int) {
		p.Intercept(func(r looptest.Request) int {
			if r.Verb == "list" && r.Resource == "leases" {
				return answer(asked.Add(1))
			}
			return 0
		})
	}
	onLeaseRead(func(n int32) int {
		// The node's clock is decades slow, and runs backwards.
		patch := fmt.Appendf(nil, `{"spec":{"renewTime":%q}}`, time.Unix(int64(1e6-n), 0).UTC().Format(metav1.RFC3339Micro))
		if _, err := leases.Patch(t.Context(), "a", types.MergePatchType, patch, metav1.PatchOptions{}); err != nil {
			return http.StatusInternalServerError
		}
		return 0
	})
	c.add(newNode("a", "z", v1.ConditionTrue))
	c.waitFor("the loop asks after the node", &asked, 3)
	onLeaseRead(func(int32) int { return http.StatusServiceUnavailable })
	c.waitFor("the loop fails to", &asked, asked.Load()+3)
	if !isReady(c.node("a")) {
		t.Fatal("a live node was marked")
	}
	p.Intercept(nil)
	c.expectTaints("unreachable:NoSchedule", "a")
}

func TestPodsAreMarkedOnceAndNotOnAStaleCache(t *testing.T) {
	c := newCluster(t)
	c.add(newNode("a", "z", v1.ConditionFalse))
	c.addReadyPod("first", "a")
	p := c.start(often, patient)
	c.Eventually("the first pod is marked", func() error { return c.podIs("first", v1.ConditionFalse) })
	looptest.Must(c.Client.CoreV1().Pods("default").Patch(t.Context(), "first", types.StrategicMergePatchType,
		[]byte(`{"status":{"conditions":[{"type":"Ready","status":"True","lastTransitionTime":null}]}}`), metav1.PatchOptions{}, "status"))(t)
	c.addReadyPod("second", "a")
	c.Eventually("the second pod is marked", func() error { return c.podIs("second", v1.ConditionFalse) })
	p.Settle()
	c.must(c.podIs("first", v1.ConditionTrue))

	defer p.HoldWatch("nodes")()
	c.report("a", v1.NodeReady, v1.ConditionTrue)
	var asked atomic.Int32
	p.Intercept(func(r looptest.Request) int {
		if r.Verb == "get" && r.Resource == "nodes" {
			asked.Add(1)
		}
		return 0
	})
	c.addReadyPod("third", "a")
	c.waitFor("the loop has asked after the node twice", &asked, 2)
	c.must(c.podIs("third", v1.ConditionTrue))
}

func TestEachZoneHasItsOwnLimitWhichOutlivesARestart(t *testing.T) {
	c := newCluster(t)
	c.add(newNode("ok", "healthy", v1.ConditionTrue), newNode("a1", "healthy", v1.ConditionFalse), newNode("a2", "healthy", v1.ConditionFalse),
		newNode("b1", "down", v1.ConditionFalse), newNode("c0", "sick", v1.ConditionTrue),
		newNode("c1", "sick", v1.ConditionFalse), newNode("c2", "sick", v1.ConditionFalse), newNode("c3", "sick", v1.ConditionFalse))
	p := c.start(often, patient, "--node-eviction-rate=0.0001")
	c.expectTaints(notReady, "a1", "b1")
	p = p.AssertAtRest(10)
	c.must(c.hasTaints("a2", cordoned), c.hasTaints("c1", cordoned))

	page := looptest.Must(p.Get("/metrics"))(t)
	for _, want := range []string{"zone_size{%s} 4", "zone_health{%s} 25", "unhealthy_nodes_in_zone{%s} 3", "evictions_total{%s} 0"} {
		if line := "node_collector_" + fmt.Sprintf(want, "zone=\":\x00:sick\""); !strings.Contains(page, line+"\n") {
			t.Errorf("the metrics lack %q", line)
		}
	}
	c.report("c3", v1.NodeReady, v1.ConditionTrue)
	c.expectTaints(notReady, "c1")
}

func TestEvictionsAreCalledOffWhileNoNodeIsReady(t *testing.T) {
	c := newCluster(t)
	c.add(newNode("a", "one", v1.ConditionFalse), newNode("b", "two", v1.ConditionTrue), excluded(newNode("control-plane", "one", v1.ConditionTrue)))
	p := c.start(often, patient, noLimit)
	c.expectTaints(notReady, "a")
	c.report("b", v1.NodeReady, v1.ConditionFalse)
	c.expectTaints(cordoned, "a", "b")
	p.AssertAtRest(5)
	c.report("a", v1.NodeReady, v1.ConditionTrue)
	c.expectTaints(notReady, "b")
}

func TestANodeThatCannotBeTaintedHoldsUpNoOther(t *testing.T) {
	c := newCluster(t)
	c.add(newNode("a", "z", v1.ConditionFalse), newNode("b", "z", v1.ConditionFalse), newNode("ok", "z", v1.ConditionTrue))
	c.Launch(looptest.Only(Controller), func(r looptest.Request) int {
		if r.Verb == "patch" && r.Name == "a" {
			return http.StatusInternalServerError
		}
		return 0
	}, often, patient, "--node-eviction-rate=5")
	c.expectTaints(notReady, "b")
}

func TestMarkingSurvivesAKillAtEveryWrite(t *testing.T) {
	looptest.KillAtEveryWrite(t, func(t *testing.T, env *looptest.Env) looptest.Scenario {
		c := cluster{env, t}
		c.add(excluded(newNode("a", "z", v1.ConditionUnknown)))
		c.addReadyPod("web", "a")
		return looptest.Scenario{Command: looptest.Only(Controller), Args: []string{often, hasty, noLimit}, Done: func() error {
			if !isMarkedSilent(c.node("a")) {
				return errors.New("the node is not marked")
			}
			return errors.Join(c.hasTaints("a", silent), c.podIs("web", v1.ConditionFalse))
		}}
	})
}
