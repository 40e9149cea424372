package reminder

import (
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/record"
	clocktesting "k8s.io/utils/clock/testing"
)

func TestANoticeIsRecordedWhenItIsNewsOrDue(t *testing.T) {
	clock, events := clocktesting.NewFakeClock(time.Now()), record.NewFakeRecorder(10)
	r := New(events, clock)
	a, b := &v1.Pod{ObjectMeta: metav1.ObjectMeta{UID: "a"}}, &v1.Pod{ObjectMeta: metav1.ObjectMeta{UID: "b"}}
	for _, step := range []struct {
		name           string
		after          time.Duration
		pod            *v1.Pod
		topic, message string
		recorded       bool
	}{
		{"first", 0, a, "x", "one", true},
		{"repeat", interval - time.Second, a, "x", "one", false},
		{"due", 2 * time.Second, a, "x", "one", true},
		{"other object", 0, b, "x", "one", true},
		{"other topic", 0, a, "y", "one", true},
		{"changed", 0, a, "x", "two", true},
		{"changed back", 0, a, "x", "one", true},
	} {
		clock.Step(step.after)
		before := len(events.Events)
		r.Record(step.pod, step.topic, Notice{v1.EventTypeNormal, "Waiting", step.message})
		if recorded := len(events.Events) > before; recorded != step.recorded {
			t.Errorf("%s: recorded = %t", step.name, recorded)
		}
	}
}
