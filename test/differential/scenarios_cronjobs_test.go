package differential

import (
	"fmt"
	"time"
)

func cronJobScenarios() []scenario {
	const nightly = "CronJob/nightly"
	loops := []string{"cronjob-controller"}
	// A run is due every day, and was last an hour before the test. The zone has no summer time.
	due := time.Now().Add(-time.Hour).Truncate(time.Minute).In(time.FixedZone("", (5*60+45)*60))
	latest := fmt.Sprint("nightly-", due.Unix()/60)

	// begin makes a CronJob that last ran so many days ago, and whose Job of then is still running.
	begin := func(r *run, days int, spec string) {
		r.create(nightly, fmt.Sprintf(`spec: {schedule: "%d %d * * *", timeZone: Asia/Kathmandu,
			jobTemplate: {metadata: {labels: {a: b}, annotations: {c: d}}, %s}, %s}`, due.Minute(), due.Hour(), jobWith(""), spec))
		r.create("Job/old", jobWith(""), `metadata: {ownerReferences: [{apiVersion: batch/v1, kind: CronJob, name: nightly, uid: uid(CronJob/nightly), controller: true}]}`)
		r.expect(jobRuns("Job/old", 1), event("UnexpectedJob", "nightly"))
		r.patch(nightly, fmt.Sprintf(`status: {lastScheduleTime: %q, active: [{namespace: $NS, name: old, uid: uid(Job/old)}]}`,
			due.AddDate(0, 0, -days).UTC().Format(time.RFC3339)), "status")
	}
	// These times are stated, since the comparison overlooks all times.
	started := func(more ...expectation) []expectation {
		return append(more, jobRuns("Job/"+latest, 1),
			has("Job/"+latest, fmt.Sprintf(`metadata: {annotations: {batch.kubernetes.io/cronjob-scheduled-timestamp: %q}}`, due.Format(time.RFC3339))),
			has(nightly, fmt.Sprintf(`status: {active: [{name: %s}], lastScheduleTime: %q}`, latest, due.UTC().Format(time.RFC3339))))
	}
	return []scenario{
		{name: "cronjob-history", loops: loops, script: func(r *run) {
			begin(r, 200, `successfulJobsHistoryLimit: 1, failedJobsHistoryLimit: 0`)
			r.expect(started(event("TooManyMissedTimes", "nightly"), are(2, "Job/*", ""))...)
		}, afterTakeover: func(r *run) {
			r.exitPod("Pod/old-*", 0)
			r.patch("Job/"+latest, `spec: {activeDeadlineSeconds: 1}`)
			r.expect(has(nightly, `status: {active: null}`), gone("Job/"+latest), jobEnded("Job/old", "Complete", "CompletionsReached"), has("Pod/*", ""))
			r.expectCreated(2, "Job")
		}},
		{name: "cronjob-forbid", loops: loops, script: func(r *run) {
			begin(r, 1, `concurrencyPolicy: Forbid`)
			r.expect(event("JobAlreadyActive", "nightly"), has("Job/*", ""))
			r.exitPod("Pod/*", 0)
			r.expect(started()...)
			r.delete("Job/" + latest)
			r.expect(event("MissingJob", "nightly"), has(nightly, `status: {active: null}`), has("Pod/*", ""))
		}},
		{name: "cronjob-replace", script: func(r *run) {
			begin(r, 1, `concurrencyPolicy: Replace, startingDeadlineSeconds: 60`)
			r.expect(has("Job/*", ""))
		}, afterTakeover: func(r *run) {
			r.patch(nightly, `spec: {startingDeadlineSeconds: null}`)
			r.expect(started(gone("Job/old"), has("Pod/*", ""))...)
		}},
	}
}
