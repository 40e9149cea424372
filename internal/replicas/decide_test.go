package replicas

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"pgregory.net/rapid"

	"github.com/tropopause/tropopause/internal/manager"
	"github.com/tropopause/tropopause/internal/proptest"
	"github.com/tropopause/tropopause/internal/workload"
)

type edit = func(*v1.Pod)

func noon() time.Time { return time.Date(2026, 1, 1, 12, 0, 0, 0, time.UTC) }

// pod is a day old, alone on its node, and has been ready for an hour.
func pod(name string, edits ...edit) *v1.Pod {
	p := &v1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: name, UID: types.UID(name)},
		Spec:       v1.PodSpec{NodeName: name},
		Status:     v1.PodStatus{Phase: v1.PodRunning},
	}
	for _, change := range append([]edit{aged(24 * time.Hour), readyFor(time.Hour)}, edits...) {
		change(p)
	}
	return p
}

func aged(age time.Duration) edit {
	return func(p *v1.Pod) { p.CreationTimestamp = metav1.NewTime(noon().Add(-age)) }
}

func readyFor(age time.Duration) edit {
	return func(p *v1.Pod) {
		p.Status.Conditions = []v1.PodCondition{{Type: v1.PodReady, Status: v1.ConditionTrue, LastTransitionTime: metav1.NewTime(noon().Add(-age))}}
	}
}

func costing(cost string) edit {
	return func(p *v1.Pod) { p.Annotations = map[string]string{v1.PodDeletionCost: cost} }
}

func on(node string) edit       { return func(p *v1.Pod) { p.Spec.NodeName = node } }
func in(phase v1.PodPhase) edit { return func(p *v1.Pod) { p.Status.Phase = phase } }
func unready(p *v1.Pod)         { p.Status.Conditions = nil }
func terminating(p *v1.Pod)     { p.DeletionTimestamp = &metav1.Time{} }

func initRestarted(policy *v1.ContainerRestartPolicy) edit {
	return func(p *v1.Pod) {
		p.Spec.InitContainers = []v1.Container{{Name: "init", RestartPolicy: policy}}
		p.Status.InitContainerStatuses = []v1.ContainerStatus{{Name: "init", RestartCount: 9}}
	}
}

func TestThePodsLeastMissedGoFirst(t *testing.T) {
	want := []*v1.Pod{
		pod("z-unscheduled", on(""), in(v1.PodPending), unready, costing("9")),
		pod("y-pending", in(v1.PodPending), unready, costing("8")),
		pod("x-unknown", in(v1.PodUnknown), unready, costing("7")),
		pod("w-unready", unready, costing("6")),
		pod("v-cheap", costing("-1")),
		pod("u-crowded", on("shared")),
		pod("t-lately-ready", readyFor(time.Minute)),
		pod("s-restarted", func(p *v1.Pod) { p.Status.ContainerStatuses = []v1.ContainerStatus{{RestartCount: 1}} }),
		pod("r-sidecar-restarted", initRestarted(new(v1.ContainerRestartPolicyAlways))),
		pod("q-young", aged(2*time.Hour)),
		pod("b-plain", on("vacated")),
		pod("c-cost-out-of-range", costing("-99999999999")),
		pod("d-init-restarted", initRestarted(nil)),
		pod("a-dear", costing("1"), readyFor(time.Second)),
	}
	related := []*v1.Pod{pod("sibling", on("shared")), pod("leaving", on("vacated"), terminating)}
	proptest.Check(t, func(t *rapid.T) {
		got := inDeletionOrder(rapid.Permutation(want).Draw(t, "pods"), related, noon())
		for i := range want {
			if got[i] != want[i] {
				t.Fatalf("place %d has %s, want %s", i, got[i].Name, want[i].Name)
			}
		}
	})
}

func TestEachDeletionComesFromTheFullestNode(t *testing.T) {
	proptest.Check(t, func(t *rapid.T) {
		var own, related []*v1.Pod
		load := map[string]int{}
		for i, node := range rapid.SliceOf(rapid.SampledFrom([]string{"a", "b", "c"})).Draw(t, "nodes") {
			p := pod(fmt.Sprint(i), on(node), readyFor(time.Duration(rapid.IntRange(1, 9999).Draw(t, "ready"))*time.Second))
			if load[node]++; rapid.Bool().Draw(t, "related") {
				related = append(related, p)
			} else {
				own = append(own, p)
			}
		}
		order := inDeletionOrder(own, related, noon())
		for i, next := range order {
			if slices.ContainsFunc(order[i:], func(p *v1.Pod) bool { return load[p.Spec.NodeName] > load[next.Spec.NodeName] }) {
				t.Fatalf("deletion %d is from %s, with the loads %v", i, next.Spec.NodeName, load)
			}
			load[next.Spec.NodeName]--
		}
	})
}

func TestReplacementsSlowDownWhilePodsKeepFailing(t *testing.T) {
	for _, c := range []struct {
		failed    int
		age, want time.Duration
	}{
		{9, 0, 0}, {10, 0, time.Second}, {16, 0, 8 * time.Second}, {16, 3 * time.Second, 5 * time.Second},
		{500, 0, 5 * time.Minute}, {500, 10 * time.Minute, 0}, {10, -time.Hour, time.Second},
	} {
		pods := slices.Repeat([]*v1.Pod{pod("recent", in(v1.PodFailed), aged(c.age))}, c.failed)
		pods = append(pods, pod("evicted after a day", in(v1.PodFailed)), pod("new", aged(0)))
		if got, _ := failureBackoff(pods, 2, noon()); got != c.want {
			t.Errorf("%d failed pods aged %s: got %s, want %s", c.failed, c.age, got, c.want)
		}
	}
}

func TestStatusCountsEachSortOfPod(t *testing.T) {
	set := &appsv1.ReplicaSet{ObjectMeta: metav1.ObjectMeta{Generation: 7}, Spec: appsv1.ReplicaSetSpec{MinReadySeconds: 30}}
	set.Spec.Template.Labels = map[string]string{"tier": "web"}
	got, recheck := statusOf(set, []*v1.Pod{
		pod("labelled", unready, func(p *v1.Pod) { p.Labels = set.Spec.Template.Labels }),
		pod("available"), pod("just available", readyFor(30*time.Second)),
		pod("soon", readyFor(20*time.Second)), pod("later", readyFor(time.Second)),
		pod("leaving", terminating), pod("failed", in(v1.PodFailed)), pod("done", in(v1.PodSucceeded), terminating),
	}, nil, noon())
	want := appsv1.ReplicaSetStatus{
		Replicas: 5, FullyLabeledReplicas: 1, ReadyReplicas: 4, AvailableReplicas: 2, TerminatingReplicas: new(int32(1)), ObservedGeneration: 7,
	}
	if diff := cmp.Diff(want, got); diff != "" || recheck != 10*time.Second {
		t.Errorf("recheck in %s, want 10s; (-want +got):\n%s", recheck, diff)
	}
}

func TestTheFailureConditionLastsUntilScalingSucceeds(t *testing.T) {
	var conditions []appsv1.ReplicaSetCondition
	for _, step := range []struct {
		err  error
		want string
	}{
		{&workload.Failure{Reason: "FailedCreate", Cause: errors.New("first")}, "FailedCreate first"},
		{&workload.Failure{Reason: "FailedCreate", Cause: errors.New("second")}, "FailedCreate first"},
		{manager.Wait(time.Second, "no news"), "FailedCreate first"},
		{&workload.Failure{Reason: "FailedDelete", Cause: errors.New("third")}, "FailedDelete third"},
		{nil, ""},
	} {
		conditions = conditionsAfter(conditions, step.err, noon())
		got := ""
		for _, c := range conditions {
			got += c.Reason + " " + c.Message
		}
		if got != step.want {
			t.Errorf("after %v: got %q, want %q", step.err, got, step.want)
		}
	}
}
