package daemonset

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/tropopause/tropopause/internal/kubelettest"
	"github.com/tropopause/tropopause/internal/looptest"
	vt "github.com/tropopause/tropopause/internal/volumetest"
	"github.com/tropopause/tropopause/internal/workload"
)

func TestPodsFollowNodes(t *testing.T) {
	s := newScene(t, looptest.New(t))
	s.AssertFitsBuiltInRole(Controller())
	kubelets := kubelettest.Start(t, s.Client)
	kubelets.AddNode("a")
	kubelets.AddNode("b", tainted(v1.TaintNodeUnschedulable, v1.TaintEffectNoSchedule))
	set := newSet()
	set.Spec.Template.Spec.NodeSelector = map[string]string{v1.LabelOSStable: "linux"}
	s.sets.Create(set)
	p := s.Start(looptest.Only(Controller))
	s.await("v1 v1 [1]: 2 desired, 2 updated, 2 available, 0 misscheduled")

	kubelets.AddNode("c", func(n *v1.Node) { n.Labels[v1.LabelOSStable] = "windows" })
	s.Nodes.Edit("a", tainted("x", v1.TaintEffectNoSchedule))
	s.await("v1 v1 [1]: 1 desired, 1 updated, 1 available, 1 misscheduled")
	s.Nodes.Edit("a", tainted("x", v1.TaintEffectNoExecute))
	s.await("v1 [1]: 1 desired, 1 updated, 1 available, 0 misscheduled")
	s.Nodes.Edit("c", func(n *v1.Node) { n.Labels[v1.LabelOSStable] = "linux" })
	s.await("v1 v1 [1]: 2 desired, 2 updated, 2 available, 0 misscheduled")

	// The second failure is replaced only when its backoff ends.
	for range 2 {
		failed := s.podOn("b").Name
		s.Pods.EditStatus(failed, func(pod *v1.Pod) { pod.Status.Phase, pod.Status.Conditions = v1.PodFailed, nil })
		s.Eventually("the failed pod goes", s.Pods.Gone(failed))
		s.Eventually("another is ready", vt.Equal(func() bool { return len(s.pods()) == 2 && workload.Ready(s.podOn("b")) }, true))
	}
	s.WaitForEvent(agent, "FailedDaemonPod")
	s.Nodes.Delete("c")
	s.await("v1 v1 [1]: 1 desired, 1 updated, 1 available, 0 misscheduled")
	p.AssertAtRest(0)
}

func TestANodeChangeThatAltersNoAnswerCausesNoSync(t *testing.T) {
	s := newScene(t, looptest.New(t))
	kubelettest.Start(t, s.Client).AddNode("a")
	set := newSet()
	set.Spec.Template.Spec.NodeSelector = map[string]string{"gpu": "yes"}
	s.sets.Create(set)
	p := s.Start(looptest.Only(Controller))
	s.await(" [1]: 0 desired, 0 updated, 0 available, 0 misscheduled")
	p = p.AssertAtRest(0)
	syncs := func() int { return looptest.Must(p.Loops())(t)[0].Workers[0].Finished }
	before := syncs()
	for i := range 100 {
		s.Nodes.Edit("a", func(n *v1.Node) { n.Labels["turn"] = fmt.Sprint(i) })
	}
	p.Settle()
	// One from the start may still have been gathering.
	if extra := syncs() - before; extra > 1 {
		t.Errorf("got %d syncs", extra)
	}
}

func TestRolloutsKeepTheirLimitsAndHistory(t *testing.T) {
	s := newScene(t, looptest.New(t))
	kubelets := kubelettest.Start(t, s.Client)
	for _, node := range []string{"a", "b", "c"} {
		kubelets.AddNode(node)
	}
	s.sets.Create(newSet())
	p := s.Start(looptest.Only(Controller))
	s.await("v1 v1 v1 [1]: 3 desired, 3 updated, 3 available, 0 misscheduled")
	first := s.history()[0].Name

	kubelets.Hold(running("v2"))
	s.setImage("v2")
	s.await("v1 v1 v2 [1 2]: 3 desired, 1 updated, 2 available, 0 misscheduled")
	if history := s.kubectl("rollout", "history", "daemonset/agent"); !strings.HasSuffix(history, "1 <none> 2 to v2") {
		t.Errorf("the history is %q", history)
	}
	untouched := s.podOn("c").Name
	s.kubectl("rollout", "undo", "daemonset/agent")
	s.await("v1 v1 v1 [2 3]: 3 desired, 3 updated, 3 available, 0 misscheduled")
	if revision, pod := s.history()[1].Name, s.podOn("c").Name; revision != first || pod != untouched {
		t.Errorf("undoing gave revision %s and pod %s, want %s and %s", revision, pod, first, untouched)
	}

	kubelets.Hold(running("v3"))
	s.sets.Edit(agent, func(set *appsv1.DaemonSet) {
		set.Spec.UpdateStrategy, set.Spec.RevisionHistoryLimit = rolling("0", "2"), new(int32(0))
	})
	s.setImage("v3")
	s.await("v1 v1 v1 v3 v3 [3 4]: 3 desired, 0 updated, 3 available, 0 misscheduled")
	s.sets.Edit(agent, func(set *appsv1.DaemonSet) { set.Spec.MinReadySeconds = 1 })
	kubelets.Release()
	s.await("v3 v3 v3 [4]: 3 desired, 3 updated, 3 available, 0 misscheduled")

	s.sets.Edit(agent, func(set *appsv1.DaemonSet) {
		set.Spec.UpdateStrategy, set.Spec.MinReadySeconds = appsv1.DaemonSetUpdateStrategy{Type: appsv1.OnDeleteDaemonSetStrategyType}, 0
	})
	s.setImage("v4")
	s.await("v3 v3 v3 [4 5]: 3 desired, 0 updated, 3 available, 0 misscheduled")
	s.Pods.Delete(s.podOn("b").Name)
	s.await("v3 v3 v4 [4 5]: 3 desired, 1 updated, 3 available, 0 misscheduled")
	p.AssertAtRest(0)
}

func TestATakenRevisionNameIsCountedAsACollision(t *testing.T) {
	for taken, want := range map[int32]int32{1: 1, 9: 6} {
		t.Run(fmt.Sprint(taken, " taken"), func(t *testing.T) {
			s := newScene(t, looptest.New(t))
			set := s.sets.Create(newSet())
			for count := range taken {
				s.revisions.Create(&appsv1.ControllerRevision{
					ObjectMeta: metav1.ObjectMeta{Name: agent + "-" + workload.Hash(&set.Spec.Template, &count)},
					Data:       runtime.RawExtension{Raw: []byte(`{"spec":7}`)},
				})
			}
			s.Start(looptest.Only(Controller))
			if taken == want {
				s.await(" [0 1]: 0 desired, 0 updated, 0 available, 0 misscheduled")
			} else {
				s.WaitForEvent(agent, "FailedCreate")
			}
			if diff := cmp.Diff(&want, s.sets.Get(agent).Status.CollisionCount); diff != "" {
				t.Errorf("collisionCount (-want +got):\n%s", diff)
			}
		})
	}
}

func TestARevisionThatAFormerSetLeftIsMadeAgainWhenItGoes(t *testing.T) {
	s := newScene(t, looptest.New(t))
	const recorded = " [1]: 0 desired, 0 updated, 0 available, 0 misscheduled"
	s.sets.Create(newSet())
	p := s.Start(looptest.Only(Controller))
	s.await(recorded)
	s.sets.Delete(agent)
	s.sets.Create(newSet())
	s.await(recorded)
	p.Settle()
	s.revisions.Delete(s.history()[0].Name)
	s.await(recorded)
}

// ornateSet has what could be encoded in more than one way.
func ornateSet() *appsv1.DaemonSet {
	set := newSet()
	set.Spec.Template.Annotations = map[string]string{"note": "<a & b> é \u2028"}
	spec := &set.Spec.Template.Spec
	spec.HostNetwork, spec.TerminationGracePeriodSeconds = true, new(int64(1234567890))
	spec.Tolerations = []v1.Toleration{{Key: v1.TaintNodeNotReady, Operator: v1.TolerationOpExists, Effect: v1.TaintEffectNoExecute, TolerationSeconds: new(int64(5))}}
	spec.Affinity = &v1.Affinity{NodeAffinity: &v1.NodeAffinity{RequiredDuringSchedulingIgnoredDuringExecution: &v1.NodeSelector{
		NodeSelectorTerms: []v1.NodeSelectorTerm{{MatchExpressions: []v1.NodeSelectorRequirement{{Key: v1.LabelOSStable, Operator: v1.NodeSelectorOpExists}}}},
	}}}
	spec.Volumes = []v1.Volume{{Name: "scratch"}, {Name: "claimed", VolumeSource: vt.Ephemeral()}}
	spec.Containers[0].Resources.Limits = v1.ResourceList{v1.ResourceCPU: resource.MustParse("0.5"), v1.ResourceMemory: resource.MustParse("1024Mi")}
	spec.Containers[0].ReadinessProbe = &v1.Probe{ProbeHandler: v1.ProbeHandler{GRPC: &v1.GRPCAction{Port: 9}}}
	spec.Containers[0].LivenessProbe = &v1.Probe{ProbeHandler: v1.ProbeHandler{HTTPGet: &v1.HTTPGetAction{Port: intstr.FromString("http")}}}
	return set
}

func TestTakeoverInEitherDirectionRestartsNoPodAndAddsNoRevision(t *testing.T) {
	s := newScene(t, looptest.New(t))
	kubelets := kubelettest.Start(t, s.Client)
	kubelets.AddNode("a")
	kubelets.AddNode("b")
	identities := func() (names []string) {
		for _, pod := range s.pods() {
			names = append(names, fmt.Sprint(pod.Name, pod.Labels, pod.DeletionTimestamp))
		}
		for _, revision := range s.history() {
			names = append(names, revision.Name+" "+revision.ResourceVersion)
		}
		return names
	}
	ours := func() func() { return s.Start(looptest.Only(Controller)).Stop }
	stock := func() func() { return s.StartStock("daemonset") }
	stop := ours()
	handTo := func(next func() (stop func())) {
		t.Helper()
		stop()
		before, summary := identities(), s.summary()
		s.sets.Edit(agent, func(set *appsv1.DaemonSet) { *set.Spec.RevisionHistoryLimit++ })
		stop = next()
		s.await(summary)
		if diff := cmp.Diff(before, identities()); diff != "" {
			t.Fatalf("the takeover changed (-before +after):\n%s", diff)
		}
	}

	s.sets.Create(ornateSet())
	s.await("v1 v1 [1]: 2 desired, 2 updated, 2 available, 0 misscheduled")
	ourPod := s.podOn("a")
	handTo(stock)
	s.Pods.Delete(ourPod.Name)
	s.Eventually("stock makes the same pod", vt.Equal(func() []any {
		if pods := s.pods(); len(pods) == 2 && !slices.ContainsFunc(pods, func(pod v1.Pod) bool { return pod.Spec.NodeName == "" }) {
			pod := s.podOn("a")
			return []any{pod.GenerateName, pod.Labels, pod.Annotations, pod.OwnerReferences, pod.Spec}
		}
		return nil
	}, []any{ourPod.GenerateName, ourPod.Labels, ourPod.Annotations, ourPod.OwnerReferences, ourPod.Spec}))

	kubelets.Hold(running("v2"))
	s.setImage("v2")
	s.await("v1 v2 [1 2]: 2 desired, 1 updated, 1 available, 0 misscheduled")
	handTo(ours)
	kubelets.Release()
	s.await("v2 v2 [1 2]: 2 desired, 2 updated, 2 available, 0 misscheduled")

	kubelets.Hold(running("v3"))
	s.setImage("v3")
	s.await("v2 v3 [1 2 3]: 2 desired, 1 updated, 1 available, 0 misscheduled")
	handTo(stock)
	// After a rollback the generation label is out of date, and only the hash vouches for a pod.
	s.setImage("v2")
	s.await("v2 v2 [1 3 4]: 2 desired, 2 updated, 2 available, 0 misscheduled")
	// Now only the generation label does.
	s.Pods.Edit(s.podOn("a").Name, func(pod *v1.Pod) {
		pod.Labels[appsv1.ControllerRevisionHashLabelKey], pod.Labels[generationLabel] = "earlier", "4"
	})
	s.Pods.Edit(s.podOn("b").Name, func(pod *v1.Pod) {
		pod.Labels[generationLabel], pod.Labels[appsv1.ControllerRevisionHashLabelKey] = "2", s.history()[2].Labels[appsv1.ControllerRevisionHashLabelKey]
	})
	s.sets.Edit(agent, func(set *appsv1.DaemonSet) { *set.Spec.RevisionHistoryLimit++ })
	s.await("v2 v2 [1 3 4]: 2 desired, 2 updated, 2 available, 0 misscheduled")
	handTo(ours)
}

func TestAKillAtAnyWriteLeavesOnePodAndOneRevision(t *testing.T) {
	looptest.KillAtEveryWrite(t, func(t *testing.T, env *looptest.Env) looptest.Scenario {
		s := newScene(t, env)
		s.Nodes.Create(&v1.Node{ObjectMeta: metav1.ObjectMeta{Name: "a"}})
		s.sets.Create(tolerantSet())
		return looptest.Scenario{Command: looptest.Only(Controller), Done: vt.Equal(s.summary, "v1 [1]: 1 desired, 1 updated, 0 available, 0 misscheduled")}
	})
}
