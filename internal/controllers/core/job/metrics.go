package job

import (
	"errors"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/component-base/metrics"
	"k8s.io/utils/ptr"

	"github.com/tropopause/tropopause/internal/metric"
	"github.com/tropopause/tropopause/internal/workload"
)

// The names and labels are what existing dashboards query.
var (
	syncSeconds = metric.HistogramVec("job_controller_job_sync_duration_seconds",
		"How long the syncs of Jobs take.", metrics.ExponentialBuckets(0.004, 2, 15), "completion_mode", "result", "action")
	syncs = metric.CounterVec("job_controller_job_syncs_total",
		"Syncs of Jobs.", "completion_mode", "result", "action")
	finishedJobs = metric.CounterVec("job_controller_jobs_finished_total",
		"Jobs that have ended.", "completion_mode", "result", "reason")
	finishedPods = metric.CounterVec("job_controller_job_pods_finished_total",
		"Pods that a Job's status has counted.", "completion_mode", "result")
	finishedIndexes = metric.CounterVec("job_controller_job_finished_indexes_total",
		"Indexes that have ended.", "status", "backoffLimit")
	createdPods = metric.CounterVec("job_controller_job_pods_creation_total",
		"Pods created, and syncs in which that failed.", "reason", "status")
	judgedPods = metric.CounterVec("job_controller_pod_failures_handled_by_failure_policy_total",
		"Failed pods that matched a rule.", "action")
	heldPods = metric.CounterVec("job_controller_terminated_pods_tracking_finalizer_total",
		"Finished pods seen with the finalizer, and seen to lose it.", "event")
	externalJobs = metric.CounterVec("job_controller_jobs_by_external_controller_total",
		"Jobs seen that name another controller.", "controller_name")
)

var registerMetrics = metric.Registrar(syncSeconds, syncs, finishedJobs, finishedPods, finishedIndexes, createdPods, judgedPods, heldPods, externalJobs)

func countSync(job *batchv1.Job, p *plan, err error, took time.Duration) {
	result, action := "success", "tracking"
	if err != nil {
		result = "error"
	}
	if len(p.create) > 0 {
		action = "pods_created"
	} else if len(p.dismiss)+len(p.kill) > 0 {
		action = "pods_deleted"
	}
	syncs.WithLabelValues(string(modeOf(job)), result, action).Inc()
	syncSeconds.WithLabelValues(string(modeOf(job)), result, action).Observe(took.Seconds())
}

func countCreations(job *batchv1.Job, p *plan, created int, err error) {
	reason := "new"
	anyFailed := p.status.Failed > 0 || len(p.status.UncountedTerminatedPods.Failed) > 0 || len(p.streak.failures) > 0
	if anyFailed && waitsForTermination(job) {
		reason = "recreate_failed"
	} else if anyFailed {
		reason = "recreate_terminating_or_failed"
	}
	add(createdPods, created, reason, "succeeded")
	if _, refused := errors.AsType[*workload.Failure](err); refused {
		add(createdPods, 1, reason, "failed")
	}
}

// countProgress counts what a status write has changed.
func countProgress(before, after *batchv1.Job) {
	mode := string(modeOf(after))
	size := func(indexes string) int { return parseIndexes(indexes, completions(after)).size() }
	won := int(after.Status.Succeeded - before.Status.Succeeded)
	if indexed(after) {
		limit := "global"
		if after.Spec.BackoffLimitPerIndex != nil {
			limit = "perIndex"
		}
		won = size(after.Status.CompletedIndexes) - size(before.Status.CompletedIndexes)
		add(finishedIndexes, won, "succeeded", limit)
		add(finishedIndexes, size(ptr.Deref(after.Status.FailedIndexes, ""))-size(ptr.Deref(before.Status.FailedIndexes, "")), "failed", limit)
	}
	add(finishedPods, won, mode, "succeeded")
	add(finishedPods, int(after.Status.Failed-before.Status.Failed), mode, "failed")
	if end := workload.JobEnd(after); end != nil && end.Type == batchv1.JobComplete {
		add(finishedJobs, 1, mode, "succeeded", end.Reason)
	} else if end != nil {
		add(finishedJobs, 1, mode, "failed", end.Reason)
	}
}

func countRulings(job *batchv1.Job, released []*v1.Pod) {
	for _, pod := range released {
		if r := judge(job.Spec.PodFailurePolicy, pod); r.action != "" && pod.Status.Phase == v1.PodFailed {
			add(judgedPods, 1, string(r.action))
		}
	}
}

func countTracking(before, after *v1.Pod) {
	held := func(pod *v1.Pod) bool { return tracked(pod) && workload.Finished(pod) }
	if was, is := held(before), held(after); is && !was {
		add(heldPods, 1, "add")
	} else if was && !is {
		add(heldPods, 1, "delete")
	}
}

func add(counter *metrics.CounterVec, n int, labels ...string) {
	if n > 0 {
		counter.WithLabelValues(labels...).Add(float64(n))
	}
}
