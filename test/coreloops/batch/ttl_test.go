package batch

import (
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tropopause/tropopause/internal/looptest"
	vt "github.com/tropopause/tropopause/internal/volumetest"
)

// expired is a check that a Job is being deleted in the foreground. No garbage collector finishes that.
func (s scene) expired(name string) func() error {
	return vt.Equal(func() []string { return s.jobs.Get(name).Finalizers }, []string{metav1.FinalizerDeleteDependents})
}

func TestFinishedJobsExpire(t *testing.T) {
	s := newScene(t, looptest.New(t))
	const hour = elsewhere + "ttlSecondsAfterFinished: 3600"
	for name, spec := range map[string]string{
		"soon": hour, "young": hour, "extended": hour, "failed": hour, "stopping": hour, "undated": hour, "kept": elsewhere,
		"running": elsewhere + "ttlSecondsAfterFinished: 0", "longest": elsewhere + "ttlSecondsAfterFinished: 2147483647",
	} {
		s.jobs.Create(jobOf(name, spec))
	}
	longAgo := metav1.NewTime(time.Now().Add(-2 * time.Hour))
	target := batchv1.JobCondition{Type: batchv1.JobFailureTarget, Status: v1.ConditionTrue, LastTransitionTime: longAgo}
	for name, end := range map[string]batchv1.JobCondition{
		"failed":   {Type: batchv1.JobFailed, Status: v1.ConditionTrue, LastTransitionTime: longAgo},
		"stopping": {Type: batchv1.JobFailed, Status: v1.ConditionFalse, LastTransitionTime: longAgo},
		"undated":  {Type: batchv1.JobFailed, Status: v1.ConditionTrue},
	} {
		s.jobs.EditStatus(name, func(job *batchv1.Job) {
			job.Status = batchv1.JobStatus{StartTime: &longAgo, Conditions: []batchv1.JobCondition{target, end}}
		})
	}
	s.complete("longest", 1000*time.Hour)
	s.complete("young", time.Minute)
	s.complete("kept", 1000*time.Hour)
	s.complete("extended", 2*time.Hour)
	var extended atomic.Bool
	p := s.Launch(loops, func(r looptest.Request) int {
		if r.String() == "delete jobs default/extended" && !extended.Load() {
			return http.StatusServiceUnavailable
		}
		return 0
	})
	p.WaitUntilReady()
	release := p.HoldWatch("jobs")
	s.jobs.Edit("extended", func(job *batchv1.Job) { job.Spec.TTLSecondsAfterFinished = new(int32(86400)) })
	extended.Store(true)
	p.WaitUntilHeldBack("default/extended", "ResourceVersion")
	release()

	s.complete("soon", time.Hour-2*time.Second)
	s.Eventually("its time runs out", s.expired("soon"))
	s.Eventually("a failure expires too", s.expired("failed"))
	p.WaitUntilHeldBack("default/undated", "has no lastTransitionTime")
	s.jobs.Delete("undated")
	p.AssertAtRest(0)
	for _, name := range []string{"young", "extended", "kept", "running", "stopping", "longest"} {
		if s.jobs.Get(name).DeletionTimestamp != nil {
			t.Errorf("%s was deleted", name)
		}
	}
}

func TestAKillKeepsNoExpiredJob(t *testing.T) {
	looptest.KillAtEveryWrite(t, func(t *testing.T, env *looptest.Env) looptest.Scenario {
		s := newScene(t, env)
		s.jobs.Create(jobOf("old", elsewhere+"ttlSecondsAfterFinished: 0"))
		s.complete("old", time.Hour)
		return looptest.Scenario{Command: loops, Done: s.expired("old")}
	})
}
