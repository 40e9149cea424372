package podgc

import (
	"fmt"
	"slices"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"pgregory.net/rapid"

	"github.com/tropopause/tropopause/internal/proptest"
)

func TestWhichPodsAreAbandoned(t *testing.T) {
	node := func(ready v1.ConditionStatus, taint string) *v1.Node {
		return &v1.Node{
			Spec:   v1.NodeSpec{Taints: []v1.Taint{{Key: taint}}},
			Status: v1.NodeStatus{Conditions: []v1.NodeCondition{{Type: v1.NodeReady, Status: ready}}},
		}
	}
	for name, test := range map[string]struct {
		nodeName    string
		node        *v1.Node
		terminating bool
		phase       v1.PodPhase
		want        reason
	}{
		"pending":                      {},
		"unscheduled, terminating":     {terminating: true, want: unscheduled},
		"only finalizers are left":     {terminating: true, phase: v1.PodFailed},
		"node gone":                    {nodeName: "n", want: orphaned},
		"node gone, finished":          {nodeName: "n", phase: v1.PodSucceeded, want: orphaned},
		"node merely unreachable":      {nodeName: "n", terminating: true, node: node(v1.ConditionUnknown, v1.TaintNodeUnreachable)},
		"out of service":               {nodeName: "n", terminating: true, node: node(v1.ConditionUnknown, v1.TaintNodeOutOfService), want: outOfService},
		"out of service, yet ready":    {nodeName: "n", terminating: true, node: node(v1.ConditionTrue, v1.TaintNodeOutOfService)},
		"out of service and tolerated": {nodeName: "n", node: node(v1.ConditionFalse, v1.TaintNodeOutOfService)},
	} {
		pod := &v1.Pod{Spec: v1.PodSpec{NodeName: test.nodeName}, Status: v1.PodStatus{Phase: test.phase}}
		if test.terminating {
			pod.DeletionTimestamp, pod.DeletionGracePeriodSeconds, pod.Finalizers = &metav1.Time{}, new(int64(0)), []string{hold}
		}
		if got := abandoned(pod, test.node); got != test.want {
			t.Errorf("%s: %q, want %q", name, got, test.want)
		}
	}
}

func TestTheSurplusIsTheEvictedAndThenTheOldest(t *testing.T) {
	proptest.Check(t, func(t *rapid.T) {
		var pods []*v1.Pod
		worth := map[*v1.Pod]int64{}
		for i, created := range rapid.SliceOfN(rapid.Int64Range(0, 9), 0, 10).Draw(t, "created") {
			pod := &v1.Pod{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint(i), CreationTimestamp: metav1.NewTime(time.Unix(created, 0))}}
			pods, worth[pod] = append(pods, pod), created
			if rapid.Bool().Draw(t, "evicted") {
				pod.Status, worth[pod] = v1.PodStatus{Phase: v1.PodFailed, Reason: "Evicted"}, created-100
			}
		}
		threshold := rapid.IntRange(1, 10).Draw(t, "threshold")
		chosen := surplus(slices.Clone(pods), threshold)
		if len(chosen) != max(len(pods)-threshold, 0) {
			t.Fatalf("it chose %d of %d", len(chosen), len(pods))
		}
		if !slices.Equal(chosen, surplus(rapid.Permutation(pods).Draw(t, "order"), threshold)) {
			t.Fatal("a second count chose others")
		}
		for _, kept := range pods {
			if !slices.Contains(chosen, kept) && slices.ContainsFunc(chosen, func(pod *v1.Pod) bool { return worth[pod] > worth[kept] }) {
				t.Fatalf("pod %s should have gone first", kept.Name)
			}
		}
	})
}
