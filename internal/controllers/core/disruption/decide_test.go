package disruption

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	v1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/client-go/tools/record"
	"pgregory.net/rapid"

	"github.com/tropopause/tropopause/internal/manager"
	"github.com/tropopause/tropopause/internal/proptest"
)

func ago(d time.Duration) metav1.Time {
	return metav1.NewTime(time.Date(2026, 1, 1, 12, 0, 0, 0, time.UTC).Add(-d))
}

// newBudget selects the app of its name. The limit is like "min 2" or "max 10%", or empty.
func newBudget(name, limit string) *policyv1.PodDisruptionBudget {
	budget := &policyv1.PodDisruptionBudget{ObjectMeta: metav1.ObjectMeta{Name: name, Namespace: metav1.NamespaceDefault}}
	budget.Spec.Selector = &metav1.LabelSelector{MatchLabels: map[string]string{"app": name}}
	switch field, value, _ := strings.Cut(limit, " "); field {
	case "min":
		budget.Spec.MinAvailable = new(intstr.Parse(value))
	case "max":
		budget.Spec.MaxUnavailable = new(intstr.Parse(value))
	}
	return budget
}

// podsIn makes hour-old pods named 0, 1 and so on: u is up, d is down and g is going.
func podsIn(states string) (pods []*v1.Pod) {
	for i, state := range states {
		pod := &v1.Pod{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint(i), CreationTimestamp: ago(time.Hour)}}
		if state != 'd' {
			pod.Status.Conditions = []v1.PodCondition{{Type: v1.PodReady, Status: v1.ConditionTrue}}
		}
		if state == 'g' {
			pod.DeletionTimestamp = new(ago(0))
		}
		pods = append(pods, pod)
	}
	return pods
}

func describe(s policyv1.PodDisruptionBudgetStatus) string {
	var reasons []string
	for _, condition := range s.Conditions {
		reasons = append(reasons, condition.Reason)
	}
	return fmt.Sprintf("%d of %d, needs %d, allows %d %v %v", s.CurrentHealthy, s.ExpectedPods, s.DesiredHealthy, s.DisruptionsAllowed,
		reasons, slices.Sorted(maps.Keys(s.DisruptedPods)))
}

func TestWhatABudgetAllows(t *testing.T) {
	for _, c := range []struct {
		limit, pods string
		scale       int32
		want        string
	}{
		{"min 1", "uudg", 9, "2 of 4, needs 1, allows 1 [SufficientPods] []"},
		{"min 3", "uu", 9, "2 of 2, needs 3, allows 0 [InsufficientPods] []"},
		{"min 0", "", 0, "0 of 0, needs 0, allows 0 [InsufficientPods] []"},
		{"min 34%", "uuu", 3, "3 of 3, needs 2, allows 1 [SufficientPods] []"},
		{"min 100%", "uuu", 3, "3 of 3, needs 3, allows 0 [InsufficientPods] []"},
		{"max 1", "uu", 3, "2 of 3, needs 2, allows 0 [InsufficientPods] []"},
		{"max 1", "uuuu", 3, "4 of 3, needs 2, allows 2 [SufficientPods] []"},
		{"max 34%", "uuu", 3, "3 of 3, needs 1, allows 2 [SufficientPods] []"},
		{"max 5", "uu", 2, "2 of 2, needs 0, allows 2 [SufficientPods] []"},
		{"max 1", "uu", 0, "2 of 0, needs 0, allows 0 [InsufficientPods] []"},
		{"min 100%", "u", math.MaxInt32, "1 of 2147483647, needs 2147483647, allows 0 [InsufficientPods] []"},
		{"", "uu", 2, "2 of 0, needs 0, allows 0 [InsufficientPods] []"},
		{"max some", "uu", 2, "spec.maxUnavailable is invalid"},
	} {
		v, err := judge(newBudget("web", c.limit), podsIn(c.pods), c.scale, ago(0).Time)
		got := describe(v.status)
		if err != nil {
			got, _, _ = strings.Cut(err.Error(), ":")
		}
		if got != c.want {
			t.Errorf("%s of %s: got %q, want %q", c.limit, c.pods, got, c.want)
		}
	}
}

func TestHowLongAnEvictionCounts(t *testing.T) {
	for name, c := range map[string]struct {
		pods             string
		created, granted time.Duration
		want             string
	}{
		"under way":          {"u", time.Hour, time.Minute, "0 healthy, 1 listed, 0 not deleted, 1m0s"},
		"deleted":            {"g", time.Hour, time.Minute, "0 healthy, 0 listed, 0 not deleted, 0s"},
		"gone":               {"", time.Hour, time.Minute, "0 healthy, 0 listed, 0 not deleted, 0s"},
		"given up":           {"u", time.Hour, 2 * time.Minute, "1 healthy, 0 listed, 1 not deleted, 0s"},
		"perhaps a namesake": {"u", time.Second, time.Second, "0 healthy, 1 listed, 0 not deleted, 4s"},
		"a namesake":         {"u", 9 * time.Second, 10 * time.Second, "1 healthy, 0 listed, 0 not deleted, 0s"},
	} {
		budget, pods := newBudget("web", "min 0"), podsIn(c.pods)
		budget.Status.DisruptedPods = map[string]metav1.Time{"0": ago(c.granted)}
		for _, pod := range pods {
			pod.CreationTimestamp = ago(c.created)
		}
		v, err := judge(budget, pods, 0, ago(0).Time)
		if got := fmt.Sprintf("%d healthy, %d listed, %d not deleted, %s", v.status.CurrentHealthy, len(v.status.DisruptedPods), len(v.notDeleted), v.recheck); err != nil || got != c.want {
			t.Errorf("%s: got %q and %v, want %q", name, got, err, c.want)
		}
	}
}

// The test plays the eviction API, and the loop's view of each deletion lags at will.
func TestEvictionsNeverOverdrawABudget(t *testing.T) {
	proptest.Check(t, func(t *rapid.T) {
		budget := newBudget("web", rapid.StringMatching(`(min|max) ([0-4]|[1-9]0%)`).Draw(t, "limit"))
		seen, scale := podsIn(rapid.StringMatching(`[uuud]{1,8}`).Draw(t, "pods")), rapid.Int32Range(0, 8).Draw(t, "scale")
		left := slices.DeleteFunc(slices.Clone(seen), func(pod *v1.Pod) bool { return !healthy(pod) })
		var unseen []*v1.Pod
		for range 12 {
			v, _ := judge(budget, seen, scale, ago(0).Time) // The limit is valid.
			budget.Status = v.status
			if again, _ := judge(budget, seen, scale, ago(0).Time); !cmp.Equal(again.status, v.status) {
				t.Fatalf("it does not rest: %s", cmp.Diff(v.status, again.status))
			}
			if spare := int32(len(left)) - v.status.DesiredHealthy; v.status.DisruptionsAllowed > max(spare, 0) {
				t.Fatalf("%s, with %d pods left", describe(v.status), len(left))
			}
			if v.status.DisruptionsAllowed > 0 && rapid.Bool().Draw(t, "evict") {
				granted := map[string]metav1.Time{left[0].Name: ago(0)}
				maps.Copy(granted, v.status.DisruptedPods)
				budget.Status.DisruptedPods, unseen, left = granted, append(unseen, left[0]), left[1:]
			} else if len(unseen) > 0 {
				unseen[0].DeletionTimestamp, unseen = new(ago(0)), unseen[1:]
			}
		}
	})
}

func TestAClosedBudgetKeepsItsCountsAndFitsTheServer(t *testing.T) {
	budget := newBudget("web", "max 1")
	budget.Status = policyv1.PodDisruptionBudgetStatus{CurrentHealthy: 3, ExpectedPods: 3, DesiredHealthy: 2, DisruptionsAllowed: 1}
	status := closed(budget, errors.New(strings.Repeat("é", 40000)))
	if got := describe(status); got != "3 of 3, needs 2, allows 0 [SyncFailed] []" || len(status.Conditions[0].Message) > 32768 {
		t.Errorf("got %s, with a message of %d bytes", got, len(status.Conditions[0].Message))
	}
}

func TestEachControllerCountsOnce(t *testing.T) {
	reference := func(kind, name string) *metav1.OwnerReference {
		return &metav1.OwnerReference{APIVersion: "extensions/v1beta1", Kind: kind, Name: name, UID: types.UID(name), Controller: new(true)}
	}
	known := map[string]owner{
		"web": {"web", 10, nil}, "old": {"old", 4, reference("Deployment", "web")}, "new": {"new", 8, reference("Deployment", "web")},
		"left": {"left", 2, reference("Deployment", "gone")}, "canary": {"canary", 3, reference("Rollout", "web")},
		"huge": {"huge", math.MaxInt32, nil}, "negative": {"negative", -5, nil},
	}
	find := func(_ context.Context, _ string, r *metav1.OwnerReference) (owner, error) {
		if found, ok := known[r.Name]; ok {
			return found, nil
		}
		return owner{}, errGone
	}
	o := owners{watched: map[schema.GroupKind]finder{appsKind("ReplicaSet"): find, appsKind("Deployment"): find}}
	for controllers, want := range map[string]int32{"old new new": 10, "left left": 2, "canary old": 13, "huge old": math.MaxInt32, "negative left": 2} {
		var pods []*v1.Pod
		for name := range strings.FieldsSeq(controllers) {
			pods = append(pods, &v1.Pod{ObjectMeta: metav1.ObjectMeta{OwnerReferences: []metav1.OwnerReference{*reference("ReplicaSet", name)}}})
		}
		if got, err := o.count(t.Context(), pods); err != nil || got.replicas != want || got.unwatched {
			t.Errorf("%s: got %+v and %v, want %d", controllers, got, err, want)
		}
	}
}

func TestAThousandSlowScalesAreReadWithinTheTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pods := podsIn(strings.Repeat("u", 1000))
		for _, pod := range pods {
			pod.OwnerReferences = []metav1.OwnerReference{{APIVersion: "example.com/v1", Kind: "Herd", Name: pod.Name, UID: types.UID(pod.Name), Controller: new(true)}}
		}
		var calls atomic.Int32
		var gone []string
		o := owners{scale: func(ctx context.Context, _ string, r *metav1.OwnerReference) (owner, error) {
			calls.Add(1)
			if i := slices.Index(gone, r.Name); i >= 0 {
				time.Sleep(time.Duration(i) * time.Millisecond)
				return owner{}, errGone
			}
			time.Sleep(200 * time.Millisecond)
			return owner{uid: r.UID, replicas: 2}, ctx.Err()
		}}
		ctx, cancel := context.WithTimeout(t.Context(), scaleTimeout)
		defer cancel()
		if got, err := o.count(ctx, pods); err != nil || got != (census{replicas: 2000, unwatched: true}) || calls.Swap(0) != 1000 {
			t.Errorf("got %+v and %v", got, err)
		}

		// The first pod's failure is reported, though another's comes sooner.
		gone = []string{"5", "4"}
		if _, err := o.count(t.Context(), pods); !errors.Is(err, errGone) || !strings.Contains(err.Error(), "Herd 4,") || calls.Load() > 7 {
			t.Errorf("got %v after %d calls", err, calls.Load())
		}
	})
}

func TestAPodThatOutlivesItsEvictionIsWarned(t *testing.T) {
	events, pods := record.NewFakeRecorder(2), podsIn("uu")
	c := controller{loop: &manager.Loop{Events: events}}
	c.announce(newBudget("web", "min 1"), pods, verdict{notDeleted: pods[:1]})
	if len(events.Events) != 1 || !strings.HasPrefix(<-events.Events, "Warning NotDeleted PodDisruptionBudget web ") {
		t.Error("it did not get just the Warning NotDeleted")
	}
}
