package job

import (
	"fmt"
	"strings"
	"testing"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

type pods = []*v1.Pod

func TestPlans(t *testing.T) {
	const (
		two      = "completions: 2, parallelism: 2, "
		four     = "completionMode: Indexed, completions: 4, parallelism: 2, "
		perIndex = four + "backoffLimitPerIndex: 1, "
		policy   = `podFailurePolicy: {rules: [{action: Later, onExitCodes: {operator: In, values: [42]}},
  {action: Ignore, onPodConditions: [{type: DisruptionTarget, status: "True"}]},
  {action: FailJob, onExitCodes: {containerName: other, operator: NotIn, values: [9]}},
  {action: FailIndex, onExitCodes: {operator: In, values: [3]}},
  {action: FailJob, onExitCodes: {operator: NotIn, values: [1]}}]}, `
		failing   = `conditions: [{type: FailureTarget, status: "True", reason: Why}], `
		paused    = `conditions: [{type: Suspended, status: "True", reason: JobSuspended}], `
		onFailure = "template: {spec: {restartPolicy: OnFailure, containers: []}}, "
	)
	for _, c := range []struct {
		name, spec, status string
		pods               pods
		leaving            bool
		want               string
	}{
		{name: "a start", spec: "completions: 5, parallelism: 2", want: "create * *"},
		{name: "no more than is left", spec: two, status: "succeeded: 1", want: "succeeded 1; create *"},
		{name: "an end is listed", spec: two, pods: pods{podOf("a", won), podOf("b", lost)}, want: "won a; lost b; create *; release a b"},
		{name: "and stays so while it is tracked", spec: two, status: "uncountedTerminatedPods: {succeeded: [a]}",
			pods: pods{podOf("a", won), podOf("b")}, want: "won a; release a"},
		{name: "and is then counted", spec: two, status: "uncountedTerminatedPods: {succeeded: [a], failed: [gone]}",
			pods: pods{podOf("a", won, untracked), podOf("b")}, want: "succeeded 1; failed 1"},
		{name: "a listed failure that succeeds counts once", spec: two, status: "uncountedTerminatedPods: {failed: [a]}",
			pods: pods{podOf("a", won, deleted)}, want: "lost a; create * *; release a"},
		{name: "success waits for the count", spec: "completions: 1", pods: pods{podOf("a", won)}, want: "SuccessCriteriaMet CompletionsReached; won a; release a"},
		{name: "nothing to do", spec: "completions: 0, suspend: true", status: "startTime: null",
			want: "Suspended JobSuspended; SuccessCriteriaMet CompletionsReached; Complete CompletionsReached"},
		{name: "a queue drains", spec: "parallelism: 3", status: "succeeded: 1", pods: pods{podOf("a")}, want: "succeeded 1"},
		{name: "a queue is done", spec: "parallelism: 3", status: "succeeded: 1",
			want: "SuccessCriteriaMet CompletionsReached; Complete CompletionsReached; succeeded 1"},

		{name: "the least advanced go", spec: "parallelism: 1", pods: pods{podOf("a", unbound), podOf("b", restarted(1)), podOf("c"), podOf("d", unready), podOf("e", untracked)},
			want: "dismiss b d a e"},
		{name: "a dismissal is undone", spec: "parallelism: 1", pods: pods{podOf("a", untracked)}, want: "track a"},
		{name: "a dismissed pod is no failure", spec: "backoffLimit: 0, " + policy, pods: pods{podOf("a", exited(137, 0), deleted, untracked)}, want: "create *"},
		{name: "a deleted pod has failed", pods: pods{podOf("a", deleted)}, want: "lost a; create *; release a"},
		{name: "or keeps its place", spec: "podReplacementPolicy: Failed", pods: pods{podOf("a", deleted)}},
		{name: "a Job that is going", spec: "parallelism: 3, backoffLimit: 0, podReplacementPolicy: Failed", leaving: true,
			pods: pods{podOf("a", deleted), podOf("b")}, want: "release a"},

		{name: "backoff doubles", pods: pods{podOf("a", exited(1, 50), untracked), podOf("b", exited(1, 5), untracked)}, want: "recheck 15s"},
		{name: "a success ends it", spec: two, status: "succeeded: 1", pods: pods{podOf("a", exited(1, 2), untracked), podOf("b", exited(0, 1), untracked)},
			want: "succeeded 1; create *"},
		{name: "a node's clock is far ahead", pods: pods{podOf("a", exited(1, -86400), untracked)}, want: "create *"},
		{name: "at the limit", spec: "backoffLimit: 1", status: "failed: 1", want: "failed 1; create *"},
		{name: "past the limit", spec: two + "backoffLimit: 1", status: "failed: 1", pods: pods{podOf("a", lost), podOf("b")},
			want: "FailureTarget BackoffLimitExceeded; failed 1; lost a b; kill b; release a b"},
		{name: "restarts below the limit", spec: onFailure + "backoffLimit: 2", pods: pods{podOf("a", restarted(1))}},
		{name: "restarts at the limit", spec: onFailure + "backoffLimit: 2", pods: pods{podOf("a", restarted(2))},
			want: "FailureTarget BackoffLimitExceeded; lost a; kill a; release a"},
		{name: "no restart and no retry", spec: onFailure + "backoffLimit: 0", pods: pods{podOf("a")}},
		{name: "failure waits for pods to stop", status: failing, pods: pods{podOf("a", deleted, untracked)}, want: "FailureTarget Why"},
		{name: "and is then final", status: failing + "succeeded: 1", want: "FailureTarget Why; Failed Why; succeeded 1"},

		{name: "a deadline ahead", spec: "activeDeadlineSeconds: 61", pods: pods{podOf("a")}, want: "recheck 1s"},
		{name: "a deadline met", spec: "activeDeadlineSeconds: 60", pods: pods{podOf("a")}, want: "FailureTarget DeadlineExceeded; lost a; kill a; release a"},
		{name: "a huge deadline", spec: "activeDeadlineSeconds: 9223372036854775807", pods: pods{podOf("a")}, want: "recheck 875999h59m0s"},
		{name: "suspension stops the clock", spec: "activeDeadlineSeconds: 5, suspend: true", pods: pods{podOf("a")}, want: "Suspended JobSuspended; dismiss a"},
		{name: "resuming resets it", spec: "activeDeadlineSeconds: 5", status: paused, want: "Suspended JobResumed; create *; recheck 5s"},
		{name: "even if the server kept the first start", spec: "activeDeadlineSeconds: 5", pods: pods{podOf("a")},
			status: `conditions: [{type: Suspended, status: "False", reason: JobResumed, lastTransitionTime: "2029-12-31T23:59:58Z"}]`, want: "Suspended JobResumed; recheck 3s"},

		{name: "an ignored failure", spec: policy + "backoffLimit: 0", pods: pods{podOf("a", exited(137, 900), disrupted)}, want: "create *; release a"},
		{name: "a failure that no rule matches", spec: policy, pods: pods{podOf("a", lost)}, want: "lost a; create *; release a"},
		{name: "a fatal failure", spec: policy, pods: pods{podOf("a", exited(42, 0))}, want: "FailureTarget PodFailurePolicy; lost a; release a"},

		{name: "the lowest open indexes", spec: four, status: "completedIndexes: '0,2'", want: "succeeded 2; indexes 0,2; create 1 3"},
		{name: "an index counts once", spec: four, pods: pods{podOf("a", at(1), won), podOf("b", at(1), won)}, want: "succeeded 1; indexes 1; create 0 2; release a b"},
		{name: "pods with no index to serve", spec: four, status: "completedIndexes: '0'",
			pods: pods{podOf("a", at(0)), podOf("b", at(1)), podOf("c", at(1)), podOf("d", at(4)), podOf("e"), podOf("f", at(-2), lost)},
			want: "succeeded 1; indexes 0; dismiss a c d e; release f"},
		{name: "a terminating pod keeps its index", spec: four + "podReplacementPolicy: Failed", pods: pods{podOf("a", at(0), deleted)}, want: "create 1"},
		{name: "a Job shrinks", spec: "completionMode: Indexed, completions: 4, parallelism: 4", status: "succeeded: 5, completedIndexes: 2-6",
			want: "succeeded 2; indexes 2,3; create 0 1"},
		{name: "and has its parallelism changed before a sync", spec: four, status: "succeeded: 5, completedIndexes: 2-6", want: "succeeded 5; indexes 2,3; create 0 1"},

		{name: "an index backs off alone", spec: perIndex, pods: pods{podOf("a", at(0), exited(1, 4))}, want: "create 1; recheck 6s"},
		{name: "and hands on its record", spec: perIndex, pods: pods{podOf("a", at(0), lost)}, want: "create 0after{1 0} 1"},
		{name: "and only then lets go", spec: perIndex, pods: pods{podOf("a", at(0), lost), podOf("b", at(0), retry(1))}, want: "lost a; create 1; release a"},
		{name: "an index fails", spec: perIndex, pods: pods{podOf("a", at(0), retry(1), lost)}, want: "failed indexes 0; lost a; create 1 2; release a"},
		{name: "an ignored failure spares it", spec: perIndex + policy, pods: pods{podOf("a", at(0), retry(1), lost, disrupted)}, want: "create 0after{1 1} 1"},
		{name: "a rule fails it", spec: perIndex + policy, pods: pods{podOf("a", at(1), exited(3, 0))}, want: "failed indexes 1; lost a; create 0 2; release a"},
		{name: "a failed index stays so", spec: perIndex, status: "failedIndexes: '0'", pods: pods{podOf("a", at(0), won)}, want: "failed indexes 0; create 1 2; release a"},
		{name: "a killed pod fails no index", spec: perIndex, status: failing + "uncountedTerminatedPods: {failed: [a]}",
			pods: pods{podOf("a", at(0), retry(1), deleted)}, want: "FailureTarget Why; lost a; release a"},
		{name: "too many fail", spec: perIndex + "maxFailedIndexes: 1", status: "failedIndexes: '0,1'",
			want: "FailureTarget MaxFailedIndexesExceeded; Failed MaxFailedIndexesExceeded; failed indexes 0,1"},
		{name: "all have ended", spec: perIndex, status: "failedIndexes: '0', completedIndexes: 1-3",
			want: "FailureTarget FailedIndexes; Failed FailedIndexes; succeeded 3; indexes 1-3; failed indexes 0"},

		{name: "a success policy is unmet", spec: four + "successPolicy: {rules: [{succeededIndexes: 1-3, succeededCount: 2}, {succeededIndexes: '0,2'}, {succeededCount: 3}]}",
			status: "completedIndexes: '0,1'", want: "succeeded 2; indexes 0,1; create 2 3"},
		{name: "and met", spec: four + "successPolicy: {rules: [{succeededIndexes: '0'}]}", pods: pods{podOf("a", at(0), won), podOf("b", at(1))},
			want: "SuccessCriteriaMet SuccessPolicy; succeeded 1; indexes 0; dismiss b; release a"},
		{name: "failure comes first", spec: four + "backoffLimit: 0, successPolicy: {rules: [{succeededCount: 1}]}", pods: pods{podOf("a", at(0), won), podOf("b", at(1), lost)},
			want: "FailureTarget BackoffLimitExceeded; succeeded 1; indexes 0; lost b; release a b"},
	} {
		if got := describe(situation{job: jobOf(c.spec, c.status), pods: c.pods, leaving: c.leaving, now: epoch}.decide()); got != c.want {
			t.Errorf("%s:\n got %s\nwant %s", c.name, got, c.want)
		}
	}
}

func TestOneSyncHasALimitButJudgesByAllPods(t *testing.T) {
	s := situation{job: jobOf("completions: 2000, parallelism: 2000", ""), now: epoch}
	if got := len(s.decide().create); got != burst {
		t.Errorf("it creates %d", got)
	}
	for i := range 1900 {
		s.pods = append(s.pods, podOf(fmt.Sprint(i), won))
	}
	for range 2 {
		p := s.decide()
		if listed := len(p.status.UncountedTerminatedPods.Succeeded); listed != burst || len(p.release) != burst || len(p.create) != 100 {
			t.Errorf("it lists %d, releases %d and creates %d", listed, len(p.release), len(p.create))
		}
		s.job.Status = p.status
	}
}

func TestBackoffOutlivesPodsAndHasACeiling(t *testing.T) {
	var s streak
	for i, want := range []int{10, 20, 40, 80, 160, 320, 600, 600, 600} {
		pod := podOf(fmt.Sprint(i), exited(1, 0))
		s = s.with(nil, pods{pod}, epoch).with(nil, pods{pod}, epoch)
		if got := s.delayLeft(epoch); got != time.Duration(want)*time.Second || len(s.failures) > longestStreak {
			t.Errorf("after %d failures it waits %s, and remembers %d", i+1, got, len(s.failures))
		}
	}
}

func TestAJobDoesNotCompleteBeforeItStarts(t *testing.T) {
	job := jobOf("completions: 0", "")
	job.Status.StartTime = new(ago(-5))
	if status := (situation{job: job, now: epoch}).decide().status; !status.CompletionTime.Equal(status.StartTime) {
		t.Errorf("it ran from %v to %v", status.StartTime, status.CompletionTime)
	}
}

func TestAPodKeepsItsIndexInItsName(t *testing.T) {
	job := jobOf("backoffLimitPerIndex: 5", "")
	job.Name = strings.Repeat("n", 59)
	pod := &v1.Pod{Spec: v1.PodSpec{InitContainers: []v1.Container{{}}, Containers: []v1.Container{{Env: []v1.EnvVar{{Name: indexVariable, Value: "mine"}}}}}}
	newPod{123, record{2, 1}}.prepare(pod, job)
	if pod.GenerateName != job.Name[:53]+"-123-" || pod.Spec.Hostname != job.Name+"-123" || recordOf(pod) != (record{2, 1}) {
		t.Errorf("it is %s on %s, with %v", pod.GenerateName, pod.Spec.Hostname, pod.Annotations)
	}
	if len(pod.Spec.InitContainers[0].Env) != 1 || len(pod.Spec.Containers[0].Env) != 1 {
		t.Errorf("the containers are %v and %v", pod.Spec.InitContainers, pod.Spec.Containers)
	}
	for want, change := range map[string]edit{"": unready, "its finalizer": untracked, indexKey: at(4), "failure-count": retry(0)} {
		admitted := pod.DeepCopy()
		change(admitted)
		if got := spoiled(pod, admitted); !strings.Contains(got, want) || want == "" && got != "" {
			t.Errorf("admission is blamed for %q, want %q", got, want)
		}
	}
}

func TestWhichPodsAreOrphans(t *testing.T) {
	const selector = "selector: {matchLabels: {app: work}}, "
	const complete = `conditions: [{type: Complete, status: "True"}]`
	labelled := func(pod *v1.Pod) { metav1.SetMetaDataLabel(&pod.ObjectMeta, "app", "work") }
	for _, c := range []struct {
		name string
		job  *batchv1.Job
		pod  *v1.Pod
		want bool
	}{
		{"no Job", nil, podOf("a"), true},
		{"a finished Job", jobOf(selector, complete), podOf("a", labelled), true},
		{"another controller's Job", jobOf(selector+"managedBy: example.com/x", complete), podOf("a", labelled), false},
		{"a deleted pod", jobOf(selector, ""), podOf("a", labelled, deleted), false},
		{"a pod that its Job will release", jobOf(selector, ""), podOf("a"), false},
		{"a deleted pod with no labels", jobOf(selector, ""), podOf("a", deleted), true},
	} {
		if got := orphaned(c.pod, c.job); got != c.want {
			t.Errorf("%s: orphaned = %t", c.name, got)
		}
	}
}
