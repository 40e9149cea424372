package batch

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tropopause/tropopause/internal/looptest"
	vt "github.com/tropopause/tropopause/internal/volumetest"
)

// overdue makes a daily CronJob whose last run was due an hour ago, and whose Job of the
// day before is still active. It returns the name of the Job that is due.
func (s scene) overdue(name string, policy batchv1.ConcurrencyPolicy) string {
	s.T.Helper()
	const zone = "Asia/Kathmandu"
	due := time.Now().Add(-time.Hour).Truncate(time.Minute).In(looptest.Must(time.LoadLocation(zone))(s.T))
	cronJob := s.cronJobs.Create(&batchv1.CronJob{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: batchv1.CronJobSpec{
		Schedule: fmt.Sprintf("%d %d * * *", due.Minute(), due.Hour()), TimeZone: new(zone), ConcurrencyPolicy: policy,
		JobTemplate: batchv1.JobTemplateSpec{Spec: jobOf(name, elsewhere).Spec}, SuccessfulJobsHistoryLimit: new(int32(0)),
	}})
	old := jobOf(name+"-old", elsewhere)
	old.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(cronJob, batchv1.SchemeGroupVersion.WithKind("CronJob"))}
	old = s.jobs.Create(old)
	s.cronJobs.EditStatus(name, func(cronJob *batchv1.CronJob) {
		cronJob.Status.LastScheduleTime = new(metav1.NewTime(due.Add(-24 * time.Hour)))
		cronJob.Status.Active = []v1.ObjectReference{{Namespace: old.Namespace, Name: old.Name, UID: old.UID}}
	})
	return fmt.Sprint(name, "-", due.Unix()/60)
}

// runs is a check that just these Jobs of a CronJob exist, and are listed as active.
func (s scene) runs(name string, want ...string) func() error {
	slices.Sort(want)
	return vt.Equal(func() (got [2][]string) {
		for _, job := range looptest.Must(s.Client.BatchV1().Jobs("").List(s.T.Context(), metav1.ListOptions{}))(s.T).Items {
			if strings.HasPrefix(job.Name, name+"-") {
				got[0] = append(got[0], job.Name)
			}
		}
		for _, job := range s.cronJobs.Get(name).Status.Active {
			got[1] = append(got[1], job.Name)
		}
		slices.Sort(got[1])
		return got
	}, [2][]string{want, want})
}

func TestCronJobsKeepToTheirPolicies(t *testing.T) {
	s := newScene(t, looptest.New(t))
	allowed, forbidden := s.overdue("allow", batchv1.AllowConcurrent), s.overdue("forbid", batchv1.ForbidConcurrent)
	replacing, squatted := s.overdue("replace", batchv1.ReplaceConcurrent), s.overdue("squat", batchv1.AllowConcurrent)
	s.jobs.Create(jobOf(squatted, elsewhere))
	p := s.Start(loops)
	s.Eventually("both run", s.runs("allow", allowed, "allow-old"))
	s.Eventually("the old one is replaced", s.runs("replace", replacing))

	s.WaitForEvent("forbid", "JobAlreadyActive")
	s.Eventually("the old one runs alone", s.runs("forbid", "forbid-old"))
	s.complete("forbid-old", 0)
	s.Eventually("the new one follows it", s.runs("forbid", forbidden))
	if s.cronJobs.Get("forbid").Status.LastSuccessfulTime == nil {
		t.Error("the success went with its Job")
	}

	if message := s.WaitForEvent("squat", "FailedCreate").Message; !strings.Contains(message, "not this CronJob's") {
		t.Errorf("the event says %q", message)
	}
	background := metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationBackground)}
	for _, name := range []string{squatted, allowed} {
		looptest.Must(0, s.Client.BatchV1().Jobs("default").Delete(t.Context(), name, background))(t)
	}
	s.Eventually("the name is used once it is free", s.runs("squat", squatted, "squat-old"))
	s.WaitForEvent("allow", "MissingJob")
	s.Eventually("a deleted run is not repeated", s.runs("allow", "allow-old"))

	// The new time has passed since the last run, which is no reason to start another.
	s.overdue("moved", batchv1.ForbidConcurrent)
	s.WaitForEvent("moved", "JobAlreadyActive")
	s.cronJobs.Edit("moved", func(cronJob *batchv1.CronJob) { cronJob.Spec.TimeZone = new("Asia/Kolkata") })
	s.complete("moved-old", 0)
	s.Eventually("nothing follows the old one", s.runs("moved"))
	s.cronJobs.Delete("moved")

	// Only a timer can start this one.
	s.cronJobs.Create(&batchv1.CronJob{ObjectMeta: metav1.ObjectMeta{Name: "soon"}, Spec: batchv1.CronJobSpec{
		Schedule: "@every 2s", JobTemplate: batchv1.JobTemplateSpec{Spec: jobOf("soon", "").Spec},
	}})
	s.pending("soon", "")
	s.cronJobs.Delete("soon")
	s.Eventually("its Jobs have their status", func() error {
		return vt.Equal(func() bool {
			jobs := looptest.Must(s.Client.BatchV1().Jobs("").List(t.Context(), metav1.ListOptions{LabelSelector: "app=soon"}))(t).Items
			return slices.ContainsFunc(jobs, func(job batchv1.Job) bool { return job.Status.Active == 0 })
		}, false)()
	})
	p.AssertAtRest(0)
}

func TestACronJobActsOnNoStaleCache(t *testing.T) {
	s := newScene(t, looptest.New(t))
	s.overdue("paused", batchv1.ForbidConcurrent)
	p := s.Start(loops)
	s.WaitForEvent("paused", "JobAlreadyActive")
	release := p.HoldWatch("cronjobs")
	s.cronJobs.Edit("paused", func(cronJob *batchv1.CronJob) {
		cronJob.Spec.Suspend, cronJob.Spec.SuccessfulJobsHistoryLimit = new(true), new(int32(1))
	})
	s.complete("paused-old", 0)
	p.WaitUntilHeldBack("default/paused", "out of date")

	// An active Job that the cache lacks still forbids the next.
	defer p.HoldWatch("jobs")()
	s.overdue("unseen", batchv1.ForbidConcurrent)
	p.Intercept(refusing("get jobs default/unseen-old", http.StatusNotFound))
	release()
	s.WaitForEvent("unseen", "FailedGet")
	p.Intercept(nil)
	s.WaitForEvent("unseen", "JobAlreadyActive")
	s.WaitForEvent("paused", "SawCompletedJob")
	if writes := p.Writes(); count(writes, "create jobs")+count(writes, "delete jobs") > 0 {
		t.Errorf("it wrote %v", writes)
	}
}

func TestARunThatCouldNotBeRecordedIsNotRepeatedWhenItsJobGoes(t *testing.T) {
	s := newScene(t, looptest.New(t))
	due := s.overdue("brief", batchv1.AllowConcurrent)
	before := s.cronJobs.Get("brief").Status.LastScheduleTime
	p := s.Launch(loops, refusing("update cronjobs/status", http.StatusServiceUnavailable))
	p.WaitUntilReady()
	p.WaitUntilHeldBack("default/brief", "updating the status")
	looptest.Must(0, s.Client.BatchV1().Jobs("default").Delete(t.Context(), due, metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationBackground)}))(t)
	p.WaitForSyncs(4)
	p.Intercept(nil)
	s.Eventually("the run is recorded", vt.Equal(func() bool { return before.Before(s.cronJobs.Get("brief").Status.LastScheduleTime) }, true))
	if made := count(p.Writes(), "create jobs"); made != 1 {
		t.Errorf("the Job was made %d times", made)
	}
}

func TestAKillStartsNoRunTwice(t *testing.T) {
	looptest.KillAtEveryWrite(t, func(t *testing.T, env *looptest.Env) looptest.Scenario {
		s := newScene(t, env)
		return looptest.Scenario{Command: loops, Done: s.runs("replace", s.overdue("replace", batchv1.ReplaceConcurrent))}
	})
}
