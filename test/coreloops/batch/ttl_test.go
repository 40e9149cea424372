package batch

import (
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	batchv1 "k8s.io/api/batch/v1"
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
	for name, spec := range map[string]string{"soon": hour, "young": hour, "extended": hour, "kept": elsewhere, "running": elsewhere + "ttlSecondsAfterFinished: 0"} {
		s.jobs.Create(jobOf(name, spec))
	}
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
	p.AssertAtRest(0)
	for _, name := range []string{"young", "extended", "kept", "running"} {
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
