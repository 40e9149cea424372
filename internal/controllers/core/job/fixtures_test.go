package job

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/yaml"
)

var epoch = time.Date(2030, time.January, 1, 0, 0, 0, 0, time.UTC)

func ago(seconds int) metav1.Time {
	return metav1.NewTime(epoch.Add(-time.Duration(seconds) * time.Second))
}

// jobOf takes YAML in flow style, less the outer braces. The Job started a minute ago.
func jobOf(spec, status string) *batchv1.Job {
	job := &batchv1.Job{ObjectMeta: metav1.ObjectMeta{Name: "work"}, Status: batchv1.JobStatus{StartTime: new(ago(60))}}
	if err := yaml.UnmarshalStrict(fmt.Appendf(nil, "{spec: {%s}, status: {%s}}", spec, status), job); err != nil {
		panic(err)
	}
	return job
}

type edit = func(*v1.Pod)

// podOf makes a tracked pod that is running and ready. Its name is also its UID.
func podOf(name string, edits ...edit) *v1.Pod {
	pod := &v1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: "ns", Name: name, UID: types.UID(name), CreationTimestamp: ago(3600), Finalizers: []string{batchv1.JobTrackingFinalizer},
		},
		Spec:   v1.PodSpec{NodeName: "node"},
		Status: v1.PodStatus{Phase: v1.PodRunning, Conditions: []v1.PodCondition{{Type: v1.PodReady, Status: v1.ConditionTrue}}},
	}
	for _, edit := range edits {
		edit(pod)
	}
	return pod
}

func exited(code int32, secondsAgo int) edit {
	return func(pod *v1.Pod) {
		pod.Status = v1.PodStatus{Phase: v1.PodSucceeded, ContainerStatuses: []v1.ContainerStatus{{
			Name: "main", State: v1.ContainerState{Terminated: &v1.ContainerStateTerminated{ExitCode: code, FinishedAt: ago(secondsAgo)}},
		}}}
		if code != 0 {
			pod.Status.Phase = v1.PodFailed
		}
	}
}

func won(pod *v1.Pod)       { exited(0, 1000)(pod) }
func lost(pod *v1.Pod)      { exited(1, 900)(pod) }
func deleted(pod *v1.Pod)   { pod.DeletionTimestamp = new(ago(900)) }
func untracked(pod *v1.Pod) { pod.Finalizers = nil }
func unready(pod *v1.Pod)   { pod.Status.Conditions = nil }
func unbound(pod *v1.Pod)   { pod.Spec.NodeName = "" }

func disrupted(pod *v1.Pod) {
	pod.Status.Conditions = append(pod.Status.Conditions, v1.PodCondition{Type: v1.DisruptionTarget, Status: v1.ConditionTrue})
}

func restarted(n int32) edit {
	return func(pod *v1.Pod) { pod.Status.ContainerStatuses = []v1.ContainerStatus{{RestartCount: n}} }
}

func annotated(key string, n int) edit {
	return func(pod *v1.Pod) { metav1.SetMetaDataAnnotation(&pod.ObjectMeta, key, strconv.Itoa(n)) }
}

func at(index int) edit      { return annotated(indexKey, index) }
func retry(earlier int) edit { return annotated(batchv1.JobIndexFailureCountAnnotation, earlier) }

// describe leaves out what is empty, and the counts of running pods.
func describe(p plan) string {
	var parts []string
	say := func(name string, value any) {
		if text := strings.Trim(fmt.Sprint(value), "[]"); text != "" && (text != "0" || strings.HasSuffix(name, "indexes") || name == "create") && text != "0s" {
			parts = append(parts, name+" "+text)
		}
	}
	names := func(pods []*v1.Pod) (names []string) {
		for _, pod := range pods {
			names = append(names, pod.Name)
		}
		return names
	}
	var created []string
	for _, n := range p.create {
		switch {
		case n.index == noIndex:
			created = append(created, "*")
		case n.past == record{}:
			created = append(created, fmt.Sprint(n.index))
		default:
			created = append(created, fmt.Sprint(n.index, "after", n.past))
		}
	}
	for _, c := range p.status.Conditions {
		say(string(c.Type), c.Reason)
	}
	say("succeeded", p.status.Succeeded)
	say("failed", p.status.Failed)
	say("indexes", p.status.CompletedIndexes)
	say("failed indexes", ptr.Deref(p.status.FailedIndexes, ""))
	say("won", p.status.UncountedTerminatedPods.Succeeded)
	say("lost", p.status.UncountedTerminatedPods.Failed)
	say("create", created)
	say("dismiss", names(p.dismiss))
	say("kill", names(p.kill))
	say("release", names(p.release))
	say("track", names(p.track))
	say("recheck", p.recheck)
	return strings.Join(parts, "; ")
}
