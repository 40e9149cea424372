// Package batch tests the loops of Jobs and CronJobs against one API server.
package batch

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/spf13/cobra"
	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/tropopause/tropopause/internal/controllers/core/cronjob"
	"github.com/tropopause/tropopause/internal/controllers/core/job"
	"github.com/tropopause/tropopause/internal/controllers/core/ttlafterfinished"
	"github.com/tropopause/tropopause/internal/coremanager"
	"github.com/tropopause/tropopause/internal/looptest"
	"github.com/tropopause/tropopause/internal/manager"
	vt "github.com/tropopause/tropopause/internal/volumetest"
)

func TestMain(m *testing.M) { looptest.Main(m) }

func controllers() []manager.Controller {
	return []manager.Controller{job.Controller(), cronjob.Controller(), ttlafterfinished.Controller()}
}

// loops sees objects as the core manager's caches have them.
func loops() *cobra.Command {
	return manager.NewCommand(manager.Manager{Name: "manager", Controllers: controllers(), Trim: coremanager.Declare().Trim})
}

func TestTheLoopsFitTheirBuiltInRoles(t *testing.T) {
	env := looptest.New(t)
	for _, controller := range controllers() {
		env.AssertFitsBuiltInRole(controller)
	}
}

type scene struct {
	*vt.Cluster
	jobs     vt.Kind[*batchv1.Job]
	cronJobs vt.Kind[*batchv1.CronJob]
}

func newScene(t *testing.T, env *looptest.Env) scene {
	batch := env.Client.BatchV1()
	return scene{vt.In(t, env), vt.KindOf(t, batch.Jobs(metav1.NamespaceDefault)), vt.KindOf(t, batch.CronJobs(metav1.NamespaceDefault))}
}

// jobOf takes a spec as YAML in flow style, less the outer braces.
func jobOf(name, spec string) *batchv1.Job {
	job := &batchv1.Job{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: batchv1.JobSpec{Template: v1.PodTemplateSpec{
		ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{"app": name}},
		Spec:       v1.PodSpec{RestartPolicy: v1.RestartPolicyNever, Containers: []v1.Container{{Name: "main", Image: "v1"}}},
	}}}
	if err := yaml.UnmarshalStrict([]byte("{"+spec+"}"), &job.Spec); err != nil {
		panic(err)
	}
	return job
}

// elsewhere keeps the job controller off a Job, so that the test can write its status.
const elsewhere = "managedBy: example.com/other, "

func (s scene) podsOf(name string) []v1.Pod {
	return looptest.Must(s.Client.CoreV1().Pods("").List(s.T.Context(), metav1.ListOptions{LabelSelector: "app=" + name}))(s.T).Items
}

// pending waits for a pod that has not ended, and whose name starts so.
func (s scene) pending(job, prefix string) (name string) {
	s.T.Helper()
	s.Eventually("there is a new pod "+prefix, func() error {
		for _, pod := range s.podsOf(job) {
			if strings.HasPrefix(pod.Name, prefix) && pod.Status.Phase == v1.PodPending && pod.DeletionTimestamp == nil {
				name = pod.Name
				return nil
			}
		}
		return fmt.Errorf("none of the %d pods is", len(s.podsOf(job)))
	})
	return name
}

// exit ends a pod, as of so long ago.
func (s scene) exit(pod string, code int32, ago time.Duration) {
	s.T.Helper()
	s.Pods.EditStatus(pod, func(pod *v1.Pod) {
		if pod.Status.Phase = v1.PodSucceeded; code != 0 {
			pod.Status.Phase = v1.PodFailed
		}
		pod.Status.ContainerStatuses = []v1.ContainerStatus{{Name: "main", State: v1.ContainerState{
			Terminated: &v1.ContainerStateTerminated{ExitCode: code, FinishedAt: metav1.NewTime(time.Now().Add(-ago))},
		}}}
	})
}

// summary gives a Job's conditions and counts, and its pods.
func (s scene) summary(name string) string {
	status, pods, tracked := s.jobs.Get(name).Status, s.podsOf(name), 0
	var text string
	for _, c := range status.Conditions {
		if c.Status == v1.ConditionTrue {
			text = fmt.Sprintf("%s %s, ", c.Type, c.Reason)
		}
	}
	for _, pod := range pods {
		if slices.Contains(pod.Finalizers, batchv1.JobTrackingFinalizer) {
			tracked++
		}
	}
	return text + fmt.Sprintf("%d active, %d succeeded, %d failed; %d of %d tracked", status.Active, status.Succeeded, status.Failed, tracked, len(pods))
}

func (s scene) has(name, want string) func() error {
	return vt.Equal(func() string { return s.summary(name) }, want)
}

func (s scene) await(name, want string) {
	s.T.Helper()
	s.Eventually(name+" has "+want, s.has(name, want))
}

// complete ends a Job that is managed elsewhere, as of so long ago.
func (s scene) complete(name string, ago time.Duration) {
	s.T.Helper()
	at := metav1.NewTime(time.Now().Add(-ago))
	s.jobs.EditStatus(name, func(job *batchv1.Job) {
		job.Status = batchv1.JobStatus{StartTime: cmp.Or(job.Status.StartTime, &at), CompletionTime: &at, Conditions: []batchv1.JobCondition{
			{Type: batchv1.JobSuccessCriteriaMet, Status: v1.ConditionTrue, LastTransitionTime: at},
			{Type: batchv1.JobComplete, Status: v1.ConditionTrue, LastTransitionTime: at},
		}}
	})
}

// addPod makes a tracked pod, as the job controller would have.
func (s scene) addPod(job *batchv1.Job, name string, edits ...func(*v1.Pod)) {
	s.T.Helper()
	template := job.Spec.Template.DeepCopy()
	pod := &v1.Pod{Spec: template.Spec, ObjectMeta: metav1.ObjectMeta{
		Name: name, Labels: template.Labels, Finalizers: []string{batchv1.JobTrackingFinalizer},
		OwnerReferences: []metav1.OwnerReference{*metav1.NewControllerRef(job, batchv1.SchemeGroupVersion.WithKind("Job"))},
	}}
	for _, edit := range edits {
		edit(pod)
	}
	s.Pods.Create(pod)
}

func count(requests []looptest.Request, prefix string) int {
	return len(slices.DeleteFunc(requests, func(r looptest.Request) bool { return !strings.HasPrefix(r.String(), prefix) }))
}

// refusing answers the requests that start so with a bare status, as a proxy would.
func refusing(prefix string, status int) looptest.Interceptor {
	return func(r looptest.Request) int {
		if strings.HasPrefix(r.String(), prefix) {
			return status
		}
		return 0
	}
}
