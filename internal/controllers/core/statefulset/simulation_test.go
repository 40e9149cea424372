package statefulset

import (
	"maps"
	"slices"
	"strconv"
	"testing"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"pgregory.net/rapid"

	"github.com/tropopause/tropopause/internal/proptest"
)

func TestEachOrdinalHasOneName(t *testing.T) {
	proptest.Check(t, func(t *rapid.T) {
		name := rapid.StringMatching(`[a1-]{0,3}-?[+0-9a]{0,3}(9{19})?`).Draw(t, "name")
		if stem, ordinal, numbered := splitOrdinal(name); numbered && (ordinal < 0 || stem+"-"+strconv.FormatInt(ordinal, 10) != name) {
			t.Fatalf("it is taken for ordinal %d of %q", ordinal, stem)
		}
		set, want := newSet(0), rapid.Int64Min(0).Draw(t, "ordinal")
		set.Name = name
		if stem, ordinal, numbered := splitOrdinal(podName(set, want)); !numbered || stem != name || ordinal != want {
			t.Fatalf("got %q, %d, %t", stem, ordinal, numbered)
		}
	})
}

// From any state, with pods that start and stop in any order, every step keeps the set's
// promises, and the steps end with the pods that it asks for.
func TestStepsKeepTheOrderAndEnd(t *testing.T) {
	proptest.Check(t, func(t *rapid.T) {
		set := newSet(rapid.Int32Range(0, 5).Draw(t, "replicas"), startAt(rapid.Int32Range(0, 2).Draw(t, "start")), minReady(5),
			partition(rapid.Int32Range(0, 3).Draw(t, "partition")))
		rapid.SampledFrom([]edit{maxUnavailable("1"), maxUnavailable("3"), typeOnly, onDelete}).Draw(t, "strategy")(set)
		if rapid.Bool().Draw(t, "parallel") {
			parallel(set)
		}
		pods := map[int64]*v1.Pod{}
		for _, ordinal := range rapid.SliceOfDistinct(rapid.Int64Range(0, 7), rapid.ID).Draw(t, "ordinals") {
			pods[ordinal] = newPod(ordinal, rapid.SampledFrom([]string{"old", "new", "other"}).Draw(t, "revision"),
				rapid.SampledFrom([]string{"up", "up", "fresh", "down", "going", "failed"}).Draw(t, "state"))
		}
		v := versions{"old", "new", sets.New("new")}
		for range 200 {
			s := newSurvey(set, v, slices.Collect(maps.Values(pods)), noon())
			p := s.decide(never)
			checkStep(t, s, p)
			status, _ := s.status()
			v.current = status.CurrentRevision
			for _, vacant := range p.create {
				pods[vacant.ordinal] = newPod(vacant.ordinal, vacant.revision, "pending")
			}
			for _, pod := range slices.Concat(p.finished, p.delete) {
				pods[ordinalOf(pod)] = newPod(ordinalOf(pod), revisionOf(pod), "going")
			}
			moving := slices.DeleteFunc(slices.Sorted(maps.Keys(pods)), func(ordinal int64) bool {
				return s.serving(pods[ordinal]) || pods[ordinal].Status.Phase == v1.PodFailed
			})
			if len(moving) == 0 && p.String() == "" {
				checkEnd(t, s)
				return
			} else if len(moving) == 0 {
				continue
			}
			if next := rapid.SampledFrom(moving).Draw(t, "next"); pods[next].DeletionTimestamp != nil {
				delete(pods, next)
			} else {
				pods[next] = newPod(next, revisionOf(pods[next]), "up")
			}
		}
		t.Fatal("it never ends")
	})
}

func checkStep(t *rapid.T, s *survey, p plan) {
	for _, vacant := range p.create {
		if s.wanted[vacant.ordinal] != nil || vacant.ordinal < s.start || vacant.ordinal >= s.end {
			t.Fatalf("%s: %d is not vacant", p, vacant.ordinal)
		}
		if s.ordered() && len(p.create)+len(p.delete) > 1 {
			t.Fatalf("%s is more than one step", p)
		}
		for lower := s.start; s.ordered() && lower < vacant.ordinal; lower++ {
			if !s.serving(s.wanted[lower]) {
				t.Fatalf("%s does not wait for %d", p, lower)
			}
		}
	}
	var stopped int64
	for _, pod := range p.delete {
		switch {
		case s.ordered() && s.lacking(s.serving) > 0:
			t.Fatalf("%s comes while a pod is down", p)
		case !s.wants(pod):
			if s.ordered() && pod != s.surplus[0] {
				t.Fatalf("%s is out of order", p)
			}
		case s.updated(pod) || !s.rolling() || ordinalOf(pod) < s.partition():
			t.Fatalf("%s replaces %s for nothing", p, pod.Name)
		case ready(pod):
			stopped++
		}
	}
	if limit := s.maxUnavailable(); stopped > limit || limit > 1 && stopped > 0 && stopped+s.lacking(s.serving) > limit {
		t.Fatalf("%s stops too many", p)
	}
}

func checkEnd(t *rapid.T, s *survey) {
	if len(s.surplus) > 0 || len(s.wanted) != int(*s.set.Spec.Replicas) {
		t.Fatalf("it ends with %d wanted pods and %d others", len(s.wanted), len(s.surplus))
	}
	for ordinal, pod := range s.wanted {
		if !s.serving(pod) || s.rolling() && ordinal >= s.partition() && !s.updated(pod) {
			t.Fatalf("it ends with %s at %s, %s", pod.Name, revisionOf(pod), pod.Status.Phase)
		}
	}
}
