package deployment

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	admissionv1 "k8s.io/api/admission/v1"
	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tropopause/tropopause/internal/looptest"
	vt "github.com/tropopause/tropopause/internal/volumetest"
)

func TestADeploymentsLife(t *testing.T) {
	c := in(t, looptest.New(t))
	c.AssertFitsBuiltInRole(Controller())
	c.deployments.Create(web("a", history(1)))
	p := c.start()
	c.await("1:a=10", reasonComplete)
	if writes := p.Writes(); len(writes) != 3 {
		t.Errorf("want a create, and a status before and after the pods: %v", writes)
	}
	if got, want := c.WaitForEvent("web", "ScalingReplicaSet").Message, "Scaled up replica set "+c.list("")[0].Name+" from 0 to 10"; got != want {
		t.Errorf("the event says %q, want %q", got, want)
	}

	c.edit(paused, image("broken"), replicas(8))
	c.await("1:a=8", reasonPaused)
	c.edit(func(d *appsv1.Deployment) { d.Spec.Paused, d.Spec.ProgressDeadlineSeconds = false, new(int32(1)) })
	c.await("1:a=6 2:broken=4", reasonTimedOut)
	p = p.AssertAtRest(0)

	c.edit(image("b"))
	c.await("2:broken=0 3:b=8", reasonComplete)
	c.edit(history(5), image("c"))
	c.await("2:broken=0 3:b=0 4:c=8", reasonComplete)
	c.edit(annotated(appsv1.DeprecatedRollbackTo, "0"))
	c.await("2:broken=0 4:c=0 5:b=8", reasonComplete)
	c.WaitForEvent("web", "DeploymentRollback")
	p.AssertAtRest(0)
}

func TestAnOrphanIsAdoptedAndAnEditedReplicaSetReplaced(t *testing.T) {
	c := in(t, looptest.New(t))
	c.sets.Create(orphan(web("a")))
	d := c.deployments.Create(web("a", history(0), rolling("100%", "0")))
	c.start()
	c.await("1:a=10", reasonComplete)
	if !metav1.IsControlledBy(c.sets.Get("by-hand"), d) {
		t.Error("the orphan was not adopted")
	}

	c.edit(image("b"))
	c.await("2:b=10", reasonComplete)
	c.sets.Edit(c.list("")[0].Name, func(set *appsv1.ReplicaSet) { set.Spec.Template.Spec.Containers[0].Image = "edited" })
	c.await("3:b=10", reasonComplete)
	if got := collisions(c.deployments.Get("web")); got != 1 {
		t.Errorf("collisionCount = %d", got)
	}

	c.deployments.Create(web("other", func(d *appsv1.Deployment) { d.Name = "rival" }))
	c.WaitForEvent("rival", "SelectorOverlap")
	c.Eventually("each keeps its own", vt.Equal(func() string { return summary(c.list("")) }, "1:other=10 3:b=10"))
}

func TestRecreateWaitsForEveryOldPod(t *testing.T) {
	c := in(t, looptest.New(t))
	c.deployments.Create(web("a", recreating))
	p := c.start()
	c.await("1:a=10", reasonComplete)
	pod := vt.Pod("old", "node")
	pod.Labels, pod.Finalizers = c.list("")[0].Labels, []string{"example.com/slow"}
	pod.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(c.list("")[0], appsv1.SchemeGroupVersion.WithKind("ReplicaSet"))}

	release := p.HoldWatch("pods")
	c.Pods.Create(pod)
	c.Pods.Delete("old")
	c.edit(image("b"))
	c.Eventually("the pod that the cache lacks is looked for", func() error {
		return errors.Join(c.runPods(), vt.Equal(func() bool { return requests(p, "list", "pods") > 0 }, true)())
	})
	release()
	p = p.Restart()
	p.Settle()
	if got := summary(c.list("")); got != "1:a=0" || requests(p, "list", "pods") > 0 {
		t.Fatalf("beside a terminating pod: %s, after %v", got, p.Requests())
	}
	c.Pods.EditStatus("old", func(pod *v1.Pod) { pod.Status.Phase = v1.PodFailed })
	c.await("1:a=0 2:b=10", reasonComplete)
}

func TestAStaleCacheMakesNoSecondReplicaSet(t *testing.T) {
	c := in(t, looptest.New(t))
	d := c.deployments.Create(web("a", paused))
	p := c.start()
	c.await("", reasonPaused)
	release := p.HoldWatch("replicasets")
	// This is what a create leaves behind whose answer was lost.
	lost := newReplicaSet(d, nil)
	limitsOf(d).assign(lost, 10)
	c.sets.Create(lost)
	c.edit(func(d *appsv1.Deployment) { d.Spec.Paused = false })
	c.Eventually("the namesake is read", vt.Equal(func() int { return requests(p, "get", "replicasets") }, 1))
	c.edit(annotated("example.com/note", "more work"))
	release()
	c.await("1:a=10", reasonComplete)
	if creates, count := requests(p, "create", "replicasets"), collisions(c.deployments.Get("web")); creates != 1 || count != 0 {
		t.Errorf("%d creates and %d collisions", creates, count)
	}
}

func TestNothingIsWrittenInATerminatingNamespace(t *testing.T) {
	c := in(t, looptest.New(t))
	namespaces := vt.KindOf[*v1.Namespace](t, c.Client.CoreV1().Namespaces())
	namespaces.Create(&v1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "going"}})
	vt.KindOf[*appsv1.Deployment](t, c.Client.AppsV1().Deployments("going")).Create(web("a", func(d *appsv1.Deployment) { d.Namespace = "going" }))
	namespaces.Delete("going")
	p := c.start()
	if p.Settle(); len(p.Writes()) > 0 {
		t.Errorf("writes: %v", p.Writes())
	}
	p.WaitUntilHeldBack("going/web", "the namespace is being deleted")
}

func TestAdmissionCannotMakeItCreateWithoutBound(t *testing.T) {
	const relabel = `{"op":"replace","path":"/metadata/labels/app","value":"other"}`
	c := in(t, looptest.New(t))
	var serial atomic.Int32
	c.admit(func(set *appsv1.ReplicaSet, operation admissionv1.Operation) (string, error) {
		switch {
		case imageOf(set) == "forbidden":
			return "", errors.New("that image is not signed")
		case operation != admissionv1.Create:
		case set.Labels["app"] == "web":
			return fmt.Sprintf(`[{"op":"add","path":"/spec/template/metadata/annotations","value":{"serial":"%d"}}]`, serial.Add(1)), nil
		case set.Labels["app"] == "relabelled":
			return "[" + relabel + "]", nil
		case set.Labels["app"] == "renamed":
			return fmt.Sprintf(`[%s,{"op":"replace","path":"/metadata/name","value":"renamed-%d"}]`, relabel, serial.Add(1)), nil
		}
		return "", nil
	})
	p := c.start()
	for _, name := range []string{"relabelled", "renamed"} {
		c.deployments.Create(web("a", called(name)))
		c.Eventually(name+" gives up", c.is(name, "", reasonCreateError))
		c.WaitForEvent(name, reasonCreateError)
		if spoilt := slices.DeleteFunc(c.list(""), func(set *appsv1.ReplicaSet) bool { return !strings.HasPrefix(set.Name, name) }); len(spoilt) != maxNames {
			t.Errorf("%s left %d ReplicaSets", name, len(spoilt))
		}
		c.deployments.Delete(name)
	}

	c.deployments.Create(web("a"))
	c.await("1:a=10", reasonComplete)
	c.WaitForEvent("web", "TemplateAltered")
	c.edit(image("forbidden"))
	c.await("1:a=10", reasonCreateError)
	if message := condition(c.deployments.Get("web"), progressing).Message; !strings.Contains(message, "that image is not signed") {
		t.Errorf("the condition lacks the server's reason: %s", message)
	}
	c.edit(image("b"))
	c.await("1:a=0 2:b=10", reasonComplete)
	c.edit(image("a"))
	c.await("2:b=0 3:a=10", reasonComplete)
	p.AssertAtRest(0)
}

func TestARolloutSurvivesAKillAtEveryWrite(t *testing.T) {
	looptest.KillAtEveryWrite(t, func(t *testing.T, env *looptest.Env) looptest.Scenario {
		c := in(t, env)
		d := c.deployments.Create(web("b", replicas(1), rolling("1", "1")))
		old := stored(d, "a 1 1")[0]
		old.OwnerReferences[0].UID = d.UID
		c.sets.Create(old)
		return looptest.Scenario{Command: looptest.Only(Controller), Done: func() error {
			// With no ReplicaSet loop, the rollout stops after the writes that matter.
			d := c.deployments.Get("web")
			return vt.Equal(func() []any { return []any{summary(c.list("")), d.Annotations[revisionAnnotation], collisions(d)} },
				[]any{"1:a=0 2:b=1", "2", int32(0)})()
		}}
	})
}
