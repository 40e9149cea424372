package job

import (
	"slices"
	"strconv"

	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/storage/names"
	"k8s.io/utils/ptr"
)

const (
	// noIndex is that of a pod whose Job is not indexed, or does not have its index.
	noIndex = -1
	// indexKey names both an annotation and a label.
	indexKey      = batchv1.JobCompletionIndexAnnotation
	indexVariable = "JOB_COMPLETION_INDEX"
)

func modeOf(job *batchv1.Job) batchv1.CompletionMode {
	return ptr.Deref(job.Spec.CompletionMode, batchv1.NonIndexedCompletion)
}

func indexed(job *batchv1.Job) bool { return modeOf(job) == batchv1.IndexedCompletion }

func completions(job *batchv1.Job) int { return int(ptr.Deref(job.Spec.Completions, 0)) }

// waitsForTermination reports whether a deleted pod keeps its place until it has stopped.
// Otherwise it has failed as soon as it is deleted.
func waitsForTermination(job *batchv1.Job) bool {
	return job.Spec.PodFailurePolicy != nil || ptr.Deref(job.Spec.PodReplacementPolicy, "") == batchv1.Failed
}

func indexOf(pod *v1.Pod, job *batchv1.Job) int {
	if !indexed(job) {
		return noIndex
	}
	index, err := strconv.Atoi(pod.Annotations[indexKey])
	if err != nil || index < 0 || index >= completions(job) {
		return noIndex
	}
	return index
}

// record is how often an index has failed. Each pod carries that of its predecessors.
type record struct{ counted, ignored int }

func recordOf(pod *v1.Pod) record {
	read := func(key string) int {
		n, err := strconv.ParseInt(pod.Annotations[key], 10, 32)
		if err != nil {
			return 0
		}
		return max(int(n), 0)
	}
	return record{read(batchv1.JobIndexFailureCountAnnotation), read(batchv1.JobIndexIgnoredFailureCountAnnotation)}
}

func (r record) total() int { return r.counted + r.ignored }

// newPod is what sets one of a Job's pods apart from the template.
type newPod struct {
	index int
	past  record
}

// prepare completes a pod that was made from the Job's template.
func (n newPod) prepare(pod *v1.Pod, job *batchv1.Job) {
	pod.Finalizers = withTracking(pod, true).Finalizers
	if n.index == noIndex {
		return
	}
	index := strconv.Itoa(n.index)
	// A long name is cut before the index, which must stay.
	suffix := "-" + index + "-"
	pod.GenerateName = job.Name[:min(len(job.Name), names.MaxGeneratedNameLength-len(suffix))] + suffix
	pod.Spec.Hostname = job.Name + "-" + index
	metav1.SetMetaDataLabel(&pod.ObjectMeta, indexKey, index)
	metav1.SetMetaDataAnnotation(&pod.ObjectMeta, indexKey, index)
	if job.Spec.BackoffLimitPerIndex != nil {
		pod.Annotations[batchv1.JobIndexFailureCountAnnotation] = strconv.Itoa(n.past.counted)
		delete(pod.Annotations, batchv1.JobIndexIgnoredFailureCountAnnotation)
		if n.past.ignored > 0 {
			pod.Annotations[batchv1.JobIndexIgnoredFailureCountAnnotation] = strconv.Itoa(n.past.ignored)
		}
	}
	exposeIndex(pod.Spec.InitContainers)
	exposeIndex(pod.Spec.Containers)
}

func exposeIndex(containers []v1.Container) {
	for i := range containers {
		c := &containers[i]
		if !slices.ContainsFunc(c.Env, func(e v1.EnvVar) bool { return e.Name == indexVariable }) {
			c.Env = append(c.Env, v1.EnvVar{Name: indexVariable, ValueFrom: &v1.EnvVarSource{
				FieldRef: &v1.ObjectFieldSelector{FieldPath: "metadata.labels['" + indexKey + "']"},
			}})
		}
	}
}

// spoiled names a change by admission after which the pod could not be counted.
func spoiled(sent, admitted *v1.Pod) string {
	if !tracked(admitted) {
		return "it has lost its finalizer " + batchv1.JobTrackingFinalizer
	}
	for _, key := range []string{indexKey, batchv1.JobIndexFailureCountAnnotation} {
		if value, set := sent.Annotations[key]; set && admitted.Annotations[key] != value {
			return "it has lost its annotation " + key
		}
	}
	return ""
}

func restarts(pod *v1.Pod) (n int) {
	for _, c := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		n += int(c.RestartCount)
	}
	return n
}
