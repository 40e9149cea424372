package workload

import (
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clocktesting "k8s.io/utils/clock/testing"
)

func TestReplacementsComeWhenTheirPauseEnds(t *testing.T) {
	clock := clocktesting.NewFakeClock(time.Date(2026, 1, 1, 12, 0, 0, 0, time.UTC))
	replacements := NewReplacements(clock, (*v1.Pod).GetName, 3*time.Second)
	for _, step := range []struct {
		name       string
		after      time.Duration
		generation int64
		// Each letter is a pod.
		finished, due string
		retry         time.Duration
	}{
		{"the first comes at once", 0, 1, "a", "a", 0},
		{"only the rest of a pause is waited for", 900 * time.Millisecond, 1, "a", "", 100 * time.Millisecond},
		{"the second", 100 * time.Millisecond, 1, "a", "a", 0},
		{"the pause doubles, and holds up no other place", 0, 1, "ab", "b", 2 * time.Second},
		{"the third", 2 * time.Second, 1, "a", "a", 0},
		{"the longest pause", 0, 1, "a", "", 3 * time.Second},
		{"a new generation, up to the limit", 0, 2, "abc", "ab", 0},
		{"what was left has no pause", 0, 2, "abc", "c", time.Second},
		{"after a quiet time", 6 * time.Second, 1, "a", "a", 0},
		{"the pause is short again", 0, 1, "a", "", time.Second},
	} {
		clock.Step(step.after)
		var finished []*v1.Pod
		for _, name := range step.finished {
			finished = append(finished, &v1.Pod{ObjectMeta: metav1.ObjectMeta{Name: string(name)}})
		}
		pods, retry := replacements.Due(&metav1.ObjectMeta{Generation: step.generation}, finished, 2)
		var due string
		for _, pod := range pods {
			due += pod.Name
		}
		if due != step.due || retry != step.retry {
			t.Errorf("%s: got %q and %s, want %q and %s", step.name, due, retry, step.due, step.retry)
		}
	}
}
