package replicas_test

import (
	"errors"
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tropopause/tropopause/internal/looptest"
	vt "github.com/tropopause/tropopause/internal/volumetest"
)

func TestAKillAtAnyWriteLeavesExactlyTheWantedPods(t *testing.T) {
	looptest.KillAtEveryWrite(t, func(t *testing.T, env *looptest.Env) looptest.Scenario {
		s := newScene(t, env)
		s.Pods.Create(orphan("stray", "web"))
		s.sets.Create(newSet("web", 2))
		return looptest.Scenario{Command: both(), Done: func() error {
			return errors.Join(
				vt.Equal(s.summary("web"), "2 pods: 2, 1 labelled, 0 ready, 0 available")(),
				vt.Equal(func() []string { return s.owned("") }, nil)(),
			)
		}}
	})
}

func TestAKillAtAnyWriteOfAScaleDownLeavesAReplicationControllerItsDearestPod(t *testing.T) {
	looptest.KillAtEveryWrite(t, func(t *testing.T, env *looptest.Env) looptest.Scenario {
		s := newScene(t, env)
		controllers := vt.KindOf(t, s.Client.CoreV1().ReplicationControllers(metav1.NamespaceDefault))
		old := controllers.Create(&v1.ReplicationController{ObjectMeta: metav1.ObjectMeta{Name: "old"}, Spec: v1.ReplicationControllerSpec{
			Replicas: new(int32(1)), Selector: map[string]string{"app": "old"}, Template: new(template("old")),
		}})
		for name, cost := range map[string]string{"cheap": "1", "dear": "2"} {
			pod := orphan(name, "old")
			pod.Annotations = map[string]string{v1.PodDeletionCost: cost}
			pod.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(old, v1.SchemeGroupVersion.WithKind("ReplicationController"))}
			s.Pods.Create(pod)
		}
		return looptest.Scenario{Command: both(), Done: vt.Equal(func() []any { return []any{s.owned("old"), controllers.Get("old").Status} },
			[]any{[]string{"dear"}, v1.ReplicationControllerStatus{Replicas: 1, ObservedGeneration: 1}})}
	})
}
