package deployment

import (
	"errors"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func condition(d *appsv1.Deployment, kind appsv1.DeploymentConditionType) appsv1.DeploymentCondition {
	return conditions{list: &d.Status.Conditions}.get(kind)
}

func TestEveryFieldOfTheStatus(t *testing.T) {
	d, now := web("b"), metav1.Unix(1000, 0)
	others := appsv1.DeploymentCondition{Type: "example.com/Audited", Status: v1.ConditionTrue}
	d.Generation, d.Status = 4, appsv1.DeploymentStatus{CollisionCount: new(int32(1)), Conditions: []appsv1.DeploymentCondition{others}}
	sets := stored(d, "a 8 6", "b 5 1")
	sets[1].Status.Replicas, sets[1].Status.ReadyReplicas = 4, 3
	sets[0].Status.TerminatingReplicas, sets[1].Status.TerminatingReplicas = new(int32(2)), new(int32(1))
	for i, reason := range []string{"FailedDelete", "FailedCreate"} {
		sets[i].Status.Conditions = []appsv1.ReplicaSetCondition{{Type: appsv1.ReplicaSetReplicaFailure, Status: v1.ConditionTrue, Reason: reason, Message: "quota"}}
	}
	is := func(kind appsv1.DeploymentConditionType, status v1.ConditionStatus, reason, message string) appsv1.DeploymentCondition {
		return appsv1.DeploymentCondition{Type: kind, Status: status, Reason: reason, Message: message, LastUpdateTime: now, LastTransitionTime: now}
	}
	want := appsv1.DeploymentStatus{
		ObservedGeneration: 4, Replicas: 12, UpdatedReplicas: 4, ReadyReplicas: 9, AvailableReplicas: 7, UnavailableReplicas: 6,
		TerminatingReplicas: new(int32(3)), CollisionCount: new(int32(1)),
		Conditions: []appsv1.DeploymentCondition{
			others,
			is("Available", "False", "MinimumReplicasUnavailable", "Deployment does not have minimum availability."),
			is("Progressing", "True", "ReplicaSetUpdated", `ReplicaSet "web-b" is progressing.`),
			is("ReplicaFailure", "True", "FailedCreate", "quota"),
		},
	}
	next := describe(d, outcome{sets: sets, current: "web-b"}, now.Time)
	if diff := cmp.Diff(want, next.Status); diff != "" || next.Annotations[revisionAnnotation] != "2" {
		t.Errorf("annotations %v, status (-want +got):\n%s", next.Annotations, diff)
	}

	later := describe(next, outcome{sets: stored(d, "a 8 7", "b 5 1"), current: "web-b"}, now.Add(time.Minute))
	if condition(later, "Available").Status != v1.ConditionTrue || len(later.Status.Conditions) != 3 || later.Status.TerminatingReplicas != nil {
		t.Errorf("after recovery: %+v", later.Status)
	}
	if c := condition(later, progressing); !c.LastTransitionTime.Equal(&now) || !c.LastUpdateTime.After(now.Time) {
		t.Errorf("progress should move the time of update alone: %+v", c)
	}
}

func TestProgress(t *testing.T) {
	const stuck, finished, late = "a 8 8,b 5 0", "a 0 0,b 10 10", 601
	noDeadline := func(d *appsv1.Deployment) { d.Spec.ProgressDeadlineSeconds = new(int32(math.MaxInt32)) }
	for name, test := range map[string]struct {
		last, before, after string
		seconds             int64
		edit                edit
		done                outcome
		want                string
	}{
		"created":             {last: reasonComplete, before: stuck, done: outcome{created: true, resized: true}, want: reasonCreated},
		"found":               {before: stuck, want: reasonFound},
		"refused":             {last: reasonComplete, before: finished, done: outcome{createErr: errors.New("no")}, want: reasonCreateError},
		"no longer refused":   {last: reasonCreateError, before: stuck, want: reasonFound},
		"a pod turns ready":   {last: reasonCreated, before: stuck, after: "a 8 8,b 5 1", seconds: late, want: reasonUpdated},
		"an old pod goes":     {last: reasonTimedOut, before: stuck, after: "a 7 7,b 5 0", want: reasonUpdated},
		"resized":             {last: reasonTimedOut, before: stuck, done: outcome{resized: true}, want: reasonUpdated},
		"complete":            {last: reasonUpdated, before: finished, seconds: late, want: reasonComplete},
		"pods fail later":     {last: reasonComplete, before: finished, after: "a 0 0,b 10 0", seconds: late, want: reasonComplete},
		"just in time":        {last: reasonUpdated, before: stuck, seconds: 600, want: reasonUpdated},
		"late":                {last: reasonUpdated, before: stuck, seconds: late, want: reasonTimedOut},
		"losing is no gain":   {last: reasonUpdated, before: stuck, after: "a 8 7,b 5 0", seconds: late, want: reasonTimedOut},
		"undone when late":    {last: reasonTimedOut, before: stuck, edit: annotated(revisionAnnotation, "1"), want: reasonFound},
		"paused":              {last: reasonUpdated, before: stuck, seconds: late, edit: paused, want: reasonPaused},
		"paused when late":    {last: reasonTimedOut, before: stuck, edit: paused, want: reasonTimedOut},
		"resumed much later":  {last: reasonPaused, before: stuck, seconds: late, want: reasonResumed},
		"resumed when done":   {last: reasonPaused, before: finished, want: reasonComplete},
		"late after resuming": {last: reasonResumed, before: stuck, seconds: late, want: reasonTimedOut},
		"no deadline":         {last: reasonUpdated, before: stuck, seconds: late, edit: noDeadline},
	} {
		d := web("b", annotated(revisionAnnotation, "2"))
		sets := stored(d, strings.Split(test.before, ",")...)
		d.Status = count(sets, sets[1])
		if test.last != "" {
			d.Status.Conditions = []appsv1.DeploymentCondition{{Type: progressing, Reason: test.last, LastUpdateTime: metav1.Unix(1000, 0)}}
		}
		if test.edit != nil {
			test.edit(d)
		}
		if test.after != "" {
			sets = stored(d, strings.Split(test.after, ",")...)
		}
		test.done.sets, test.done.current = sets, "web-b"
		if got := condition(describe(d, test.done, time.Unix(1000+test.seconds, 0)), progressing).Reason; got != test.want {
			t.Errorf("%s: the reason is %q, want %q", name, got, test.want)
		}
	}
}

func TestOnlyStepsOnTheWayMayWait(t *testing.T) {
	report := func(d *appsv1.Deployment, set string) *appsv1.Deployment {
		return describe(d, outcome{sets: stored(d, set), current: "web-a"}, time.Unix(1000, 0))
	}
	starting := report(web("a"), "a 10 1")
	edited, recovering := starting.DeepCopy(), report(report(starting, "a 10 10"), "a 10 9")
	edited.Generation++
	for name, test := range map[string]struct {
		d    *appsv1.Deployment
		set  string
		want bool
	}{
		"one more":         {starting, "a 10 2", true},
		"available":        {starting, "a 10 8", false},
		"a new generation": {edited, "a 10 2", false},
		"the last pod":     {recovering, "a 10 10", false},
	} {
		if got := onlyCountsMoved(test.d, report(test.d, test.set)); got != test.want {
			t.Errorf("%s: may wait = %t", name, got)
		}
	}
}
