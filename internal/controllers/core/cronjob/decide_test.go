package cronjob

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"pgregory.net/rapid"
	"sigs.k8s.io/yaml"

	"github.com/tropopause/tropopause/internal/proptest"
)

// clockTime is on the day of the tests.
func clockTime(hhmm string) time.Time { return instant("2030-01-10T" + hhmm + ":00Z") }

// hourly takes YAML in flow style, less the outer braces. The CronJob is ten days old.
func hourly(spec string) *batchv1.CronJob {
	cronJob := &batchv1.CronJob{
		ObjectMeta: metav1.ObjectMeta{Name: "c", CreationTimestamp: metav1.NewTime(instant("2030-01-01T00:00:00Z"))},
		Spec:       batchv1.CronJobSpec{Schedule: "0 * * * *", TimeZone: new("UTC")},
	}
	if err := yaml.UnmarshalStrict([]byte("{"+spec+"}"), &cronJob.Spec); err != nil {
		panic(err)
	}
	return cronJob
}

// runOf is the Job for a time, which is also its UID. It ends in half an hour, if an end is given.
func runOf(hhmm string, end ...batchv1.JobConditionType) *batchv1.Job {
	job := newJob(hourly(""), clockTime(hhmm), clockTime(hhmm).Format(time.RFC3339))
	job.UID, job.Status.StartTime = types.UID(hhmm), new(metav1.NewTime(clockTime(hhmm)))
	for _, end := range end {
		job.Status.Conditions = []batchv1.JobCondition{{Type: end, Status: v1.ConditionTrue}}
		if end == batchv1.JobComplete {
			job.Status.CompletionTime = new(metav1.NewTime(clockTime(hhmm).Add(30 * time.Minute)))
		}
	}
	return job
}

func describe(p *plan) string {
	var parts []string
	when := func(name string, t *metav1.Time) {
		if !t.IsZero() {
			parts = append(parts, name+" "+t.UTC().Format("15:04"))
		}
	}
	for _, job := range p.status.Active {
		parts = append(parts, "active "+string(job.UID))
	}
	when("last", p.status.LastScheduleTime)
	when("success", p.status.LastSuccessfulTime)
	for _, job := range p.replace {
		parts = append(parts, "replace "+string(job.UID))
	}
	if p.start != nil {
		parts = append(parts, "start "+strings.TrimPrefix(p.start.Annotations[batchv1.CronJobScheduledTimestampAnnotation], "2030-01-10T"))
	}
	for _, job := range p.prune {
		parts = append(parts, "prune "+string(job.UID))
	}
	for _, change := range p.changes {
		parts = append(parts, change.Reason)
	}
	for _, s := range p.states {
		parts = append(parts, s.Reason)
	}
	when("wake", &metav1.Time{Time: p.wake})
	return strings.Join(parts, "; ")
}

func TestPlans(t *testing.T) {
	type jobs = []*batchv1.Job
	const complete, failed = batchv1.JobComplete, batchv1.JobFailed
	copied := runOf("12:00")
	copied.Name = "by-hand"
	for _, c := range []struct {
		name, spec, last, active, edited string
		jobs                             jobs
		deleted                          bool
		want                             string
	}{
		{name: "not due", last: "12:00", want: "last 12:00; wake 13:00"},
		{name: "only the latest", last: "08:00", want: "last 08:00; start 12:00:00Z; wake 13:00"},
		{name: "due before an edit", last: "08:00", edited: "12:01", want: "last 08:00; wake 13:00"},
		{name: "many missed", want: "start 12:00:00Z; TooManyMissedTimes; wake 13:00"},
		{name: "few within the deadline", spec: "startingDeadlineSeconds: 303", want: "start 12:00:00Z; wake 13:00"},
		{name: "just too late", spec: "startingDeadlineSeconds: 302", want: "MissSchedule; wake 13:00"},
		{name: "long too late", spec: "startingDeadlineSeconds: 300, schedule: '0 1 * * *'", want: "wake 01:00"},
		{name: "a huge deadline", spec: "startingDeadlineSeconds: 9223372036854775807", last: "11:00", want: "last 11:00; start 12:00:00Z; wake 13:00"},
		{name: "an interval longer than the deadline", spec: "schedule: '@every 1h', startingDeadlineSeconds: 90", last: "11:04", want: "last 11:04; start 12:04:00Z; wake 13:04"},
		{name: "one run a minute", spec: "schedule: '@every 1s'", last: "12:05", want: "last 12:05; wake 12:05"},
		{name: "a zone", spec: "timeZone: Asia/Kolkata", last: "11:00", want: "last 11:00; start 17:00:00+05:30; wake 12:30"},
		{name: "suspended", spec: "suspend: true"},
		{name: "deleted", spec: "failedJobsHistoryLimit: 0", deleted: true, last: "11:00", jobs: jobs{runOf("11:00", failed)}, want: "last 11:00"},
		{name: "an unknown zone", spec: "timeZone: Mars/Olympus", want: "UnknownTimeZone"},
		{name: "a bad schedule", spec: "schedule: TZ=UTC", want: "UnparseableSchedule"},
		{name: "an old schedule", spec: "schedule: CRON_TZ=UTC 0 * * * *", last: "12:00", want: "last 12:00; UnsupportedSchedule; wake 13:00"},
		{name: "never", spec: "schedule: 0 0 31 4 *", want: "InvalidSchedule"},

		{name: "allow", last: "11:00", active: "11:00", jobs: jobs{runOf("11:00")}, want: "active 11:00; last 11:00; start 12:00:00Z; wake 13:00"},
		{name: "forbid", spec: "concurrencyPolicy: Forbid", last: "11:00", active: "11:00", jobs: jobs{runOf("11:00")},
			want: "active 11:00; last 11:00; JobAlreadyActive; wake 13:00"},
		{name: "forbid, once it has ended", spec: "concurrencyPolicy: Forbid", last: "11:00", active: "11:00", jobs: jobs{runOf("11:00", complete)},
			want: "last 11:00; success 11:30; start 12:00:00Z; SawCompletedJob; wake 13:00"},
		{name: "replace", spec: "concurrencyPolicy: Replace", last: "11:00", active: "11:00", jobs: jobs{runOf("11:00"), copied},
			want: "active 11:00; last 11:00; replace 11:00; start 12:00:00Z; UnexpectedJob; wake 13:00"},
		{name: "a Job is gone", last: "12:00", active: "12:00", want: "last 12:00; MissingJob; wake 13:00"},

		{name: "an unrecorded run", spec: "concurrencyPolicy: Replace", last: "11:00", jobs: jobs{runOf("12:00")}, want: "active 12:00; last 12:00; wake 13:00"},
		{name: "one that forbids the next", spec: "concurrencyPolicy: Forbid", last: "10:00", jobs: jobs{runOf("11:00")},
			want: "active 11:00; last 11:00; JobAlreadyActive; wake 13:00"},
		{name: "one that has ended", spec: "failedJobsHistoryLimit: 0", last: "11:00", jobs: jobs{runOf("12:00", failed)}, want: "last 12:00; prune 12:00; wake 13:00"},
		{name: "one from the future", last: "11:00", jobs: jobs{runOf("20:00")}, want: "last 11:00; start 12:00:00Z; UnexpectedJob; wake 13:00"},

		{name: "history", spec: "successfulJobsHistoryLimit: 2, failedJobsHistoryLimit: 1", last: "12:00",
			jobs: jobs{runOf("09:00", complete), runOf("05:00", failed), runOf("07:00", complete), runOf("08:00", complete), runOf("06:00", failed)},
			want: "last 12:00; success 09:30; prune 05:00; prune 07:00; wake 13:00"},
	} {
		cronJob := hourly(c.spec)
		if c.last != "" {
			cronJob.Status.LastScheduleTime = new(metav1.NewTime(clockTime(c.last)))
		}
		if c.active != "" {
			cronJob.Status.Active = []v1.ObjectReference{reference(runOf(c.active))}
		}
		if c.deleted {
			cronJob.DeletionTimestamp = &cronJob.CreationTimestamp
		}
		if got := describe(decide(cronJob, c.jobs, past{edited: clockTime(cmp.Or(c.edited, "00:00"))}, clockTime("12:05").Add(2*time.Second))); got != c.want {
			t.Errorf("%s:\n got %s\nwant %s", c.name, got, c.want)
		}
	}
}

func TestNoRunStartsTwiceWhereverASyncIsCutOff(t *testing.T) {
	proptest.Check(t, func(t *rapid.T) {
		policy := rapid.SampledFrom([]string{"Allow", "Forbid", "Replace"}).Draw(t, "policy")
		cronJob := hourly(fmt.Sprintf("concurrencyPolicy: %s, successfulJobsHistoryLimit: %d", policy, rapid.IntRange(0, 1).Draw(t, "history")))
		var jobs []*batchv1.Job
		now, started := clockTime("00:00"), map[string]bool{}
		remove := func(doomed []*batchv1.Job) {
			jobs = slices.DeleteFunc(jobs, func(job *batchv1.Job) bool { return slices.Contains(doomed, job) })
		}
		for range 30 {
			now = now.Add(time.Duration(rapid.IntRange(0, 70).Draw(t, "minutes")) * time.Minute)
			if len(jobs) > 0 && rapid.Bool().Draw(t, "finish") {
				jobs[len(jobs)-1].Status.Conditions = runOf("00:00", batchv1.JobComplete).Status.Conditions
			}
			p := decide(cronJob, jobs, past{}, now)
			if p.start != nil {
				remove(p.replace)
				running := slices.ContainsFunc(jobs, func(job *batchv1.Job) bool { return job.Status.Conditions == nil })
				if started[p.start.Name] || running && policy != "Allow" {
					t.Fatalf("%s starts again, or beside another", p.start.Name)
				}
				p.start.UID, started[p.start.Name] = types.UID(p.start.Name), true
				jobs = append(jobs, p.start)
				p.started(p.start)
			}
			if latest := jobName(cronJob, now.Truncate(time.Hour)); !started[latest] && policy != "Forbid" {
				t.Fatalf("%s has not started", latest)
			}
			if rapid.Bool().Draw(t, "survives") {
				cronJob.Status = p.status
				remove(p.prune)
			}
		}
	})
}
