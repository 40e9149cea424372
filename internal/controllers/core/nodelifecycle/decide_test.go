package nodelifecycle

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/spf13/pflag"
	coordinationv1 "k8s.io/api/coordination/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"pgregory.net/rapid"

	"github.com/tropopause/tropopause/internal/proptest"
)

func newNode(name, zone string, ready v1.ConditionStatus) *v1.Node {
	node := &v1.Node{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{v1.LabelTopologyZone: zone}}}
	if ready != "" {
		node.Status.Conditions = []v1.NodeCondition{{Type: v1.NodeReady, Status: ready}}
	}
	return node
}

func excluded(node *v1.Node) *v1.Node {
	node.Labels["node.kubernetes.io/exclude-disruption"] = ""
	return node
}

func describeTaints(taints []v1.Taint) string {
	var names []string
	for _, taint := range taints {
		names = append(names, strings.TrimPrefix(taint.ToString(), "node.kubernetes.io/"))
	}
	slices.Sort(names)
	return strings.Join(names, " ")
}

func parseOptions(t *testing.T, args ...string) *options {
	t.Helper()
	o, flags := &options{}, pflag.NewFlagSet("", pflag.ContinueOnError)
	o.addFlags(flags)
	if err := flags.Parse(args); err != nil {
		t.Fatal(err)
	}
	return o
}

func TestBadFlagsAreNamed(t *testing.T) {
	for flag, value := range map[string]string{
		"--node-monitor-period": "0", "--node-monitor-grace-period": "-1s", "--node-startup-grace-period": "0", "--node-eviction-rate": "NaN",
		"--secondary-node-eviction-rate": "-1", "--unhealthy-zone-threshold": "-0.5", "--large-cluster-size-threshold": "-1",
	} {
		if err := parseOptions(t, flag+"="+value).validate(); !strings.HasPrefix(fmt.Sprint(err), flag+" is ") {
			t.Errorf("%s=%s gave %v", flag, value, err)
		}
	}
}

func TestEachConditionHasItsTaint(t *testing.T) {
	for conditionType, want := range map[v1.NodeConditionType]string{
		v1.NodeMemoryPressure: "memory-pressure:NoSchedule", v1.NodeDiskPressure: "disk-pressure:NoSchedule",
		v1.NodePIDPressure: "pid-pressure:NoSchedule", v1.NodeNetworkUnavailable: "network-unavailable:NoSchedule", "Theirs": "",
	} {
		for status, want := range map[v1.ConditionStatus]string{v1.ConditionTrue: want, v1.ConditionFalse: "", v1.ConditionUnknown: ""} {
			node := &v1.Node{Status: v1.NodeStatus{Conditions: []v1.NodeCondition{{Type: conditionType, Status: status}}}}
			if got := describeTaints(wantedTaints(node, false, time.Now())); got != want {
				t.Errorf("%s=%s gave %q, want %q", conditionType, status, got, want)
			}
		}
	}
}

func TestReconcilingSettlesStartsNoEvictionAndKeepsOthersTaints(t *testing.T) {
	taint := rapid.Custom(func(t *rapid.T) v1.Taint {
		return v1.Taint{
			Key:    rapid.SampledFrom([]string{v1.TaintNodeNotReady, v1.TaintNodeUnreachable, v1.TaintNodeUnschedulable, "theirs"}).Draw(t, "key"),
			Effect: rapid.SampledFrom([]v1.TaintEffect{v1.TaintEffectNoSchedule, v1.TaintEffectNoExecute, v1.TaintEffectPreferNoSchedule}).Draw(t, "effect"),
		}
	})
	theirs := func(node *v1.Node) string {
		return describeTaints(slices.DeleteFunc(slices.Clone(node.Spec.Taints), func(t v1.Taint) bool {
			return isEvictionTaint(t) || t.Key != "theirs" && t.Effect == v1.TaintEffectNoSchedule
		}))
	}
	proptest.Check(t, func(t *rapid.T) {
		before := newNode("a", "z", rapid.SampledFrom([]v1.ConditionStatus{"True", "False", "Unknown", ""}).Draw(t, "ready"))
		before.Labels = rapid.MapOf(rapid.SampledFrom([]string{v1.LabelArchStable, "beta." + v1.LabelArchStable}), rapid.SampledFrom([]string{"", "arm64"})).Draw(t, "labels")
		before.Spec = v1.NodeSpec{Unschedulable: rapid.Bool().Draw(t, "cordoned"), Taints: rapid.SliceOfDistinct(taint, rapid.ID).Draw(t, "taints")}
		allDown, untouched := rapid.Bool().Draw(t, "all down"), before.DeepCopy()
		after := reconciled(before, allDown, time.Unix(1, 0))
		if after == nil {
			after = before
		}
		evicts := hasEvictionTaint(before) && (readyStatus(before) == "" || !isReady(before) && !allDown)
		names := strings.Fields(describeTaints(after.Spec.Taints))
		if hasEvictionTaint(after) != evicts || theirs(after) != theirs(before) || len(slices.Compact(names)) != len(after.Spec.Taints) {
			t.Fatalf("the taints became %v", after.Spec.Taints)
		}
		if again := reconciled(after, allDown, time.Unix(2, 0)); again != nil {
			t.Fatalf("a second pass made %s", cmp.Diff(after, again))
		}
		if diff := cmp.Diff(untouched, before); diff != "" {
			t.Fatalf("the cached node was changed: %s", diff)
		}
	})
}

func TestAPodFoundReadyByALiveKubeletIsLeftAlone(t *testing.T) {
	for _, tc := range []struct {
		node       v1.ConditionStatus
		readySince int64
		want       bool
	}{{"True", 50, false}, {"False", 50, true}, {"False", 150, false}, {"Unknown", 150, true}, {"", 50, false}} {
		node := newNode("a", "z", tc.node)
		if ready := condition(node, v1.NodeReady); ready != nil {
			ready.LastTransitionTime = metav1.Unix(100, 0)
		}
		pod := &v1.Pod{Status: v1.PodStatus{Conditions: []v1.PodCondition{{Type: v1.PodReady, Status: "True", LastTransitionTime: metav1.Unix(tc.readySince, 0)}}}}
		if got := readinessInDoubt(pod, node); got != tc.want {
			t.Errorf("%+v: got %t", tc, got)
		}
	}
}

func TestOnlyAChangedHeartbeatEndsASilence(t *testing.T) {
	h, node := newHeartbeats(), newNode("a", "z", v1.ConditionTrue)
	status := func(beat int64) func(time.Time) {
		return func(now time.Time) {
			node.Status.Conditions[0].LastHeartbeatTime = metav1.Unix(beat, 0)
			h.sawNode(node, now)
		}
	}
	lease := func(beat int64) func(time.Time) {
		return func(now time.Time) {
			h.sawLease(&coordinationv1.Lease{ObjectMeta: node.ObjectMeta, Spec: coordinationv1.LeaseSpec{RenewTime: new(metav1.NewMicroTime(time.Unix(beat, 0)))}}, now)
		}
	}
	for i, step := range []struct {
		see  func(time.Time)
		want float64
	}{{status(5), 0}, {status(5), 1}, {lease(9e9), 0}, {lease(9e9), 1}, {status(5), 2}, {status(4), 0}, {lease(1), 0}} {
		now := time.Unix(int64(1000+i), 0)
		if step.see(now); h.silence("a", now).Seconds() != step.want {
			t.Errorf("after step %d the silence is %s", i, h.silence("a", now))
		}
	}
}

func TestTheTimeBetweenEvictionsFollowsTheZonesHealth(t *testing.T) {
	const stopped = -1
	for name, tc := range map[string]struct {
		zone, other census
		seconds     int
	}{
		"one failure":                {census{size: 10, notReady: 1}, census{}, 10},
		"two of three":               {census{size: 3, notReady: 2}, census{}, 10},
		"just under the threshold":   {census{size: 20, notReady: 10}, census{}, 10},
		"at the threshold":           {census{size: 20, notReady: 11}, census{}, stopped},
		"unhealthy, not quite large": {census{size: 50, notReady: 40}, census{}, stopped},
		"unhealthy and large":        {census{size: 51, notReady: 40}, census{}, 100},
		"down beside a live zone":    {census{size: 5, notReady: 5}, census{size: 1}, 10},
		"all zones down":             {census{size: 5, notReady: 5}, census{size: 1, notReady: 1}, stopped},
		"about to be unhealthy":      {census{size: 10, notReady: 1, overdue: 7}, census{}, stopped},
		"all about to be down":       {census{size: 2, notReady: 1, overdue: 1}, census{}, stopped},
		"only excluded nodes":        {census{}, census{}, 10},
	} {
		z, now := &zones{}, time.Unix(1000, 0)
		tc.zone.awaiting, tc.zone.lastTaint = []string{"a"}, now
		z.update(map[string]*census{"zone": &tc.zone, "other": &tc.other}, parseOptions(t))
		got := stopped
		if next, wait := z.head("zone", now); next != "" {
			got = int(wait.Round(time.Second).Seconds())
		}
		if got != tc.seconds {
			t.Errorf("%s: got %d, want %d", name, got, tc.seconds)
		}
	}
}
