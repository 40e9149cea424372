package pvcprotection

import (
	"errors"
	"fmt"
	"net/http"
	"sync/atomic"
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tropopause/tropopause/internal/looptest"
	"github.com/tropopause/tropopause/internal/manager"
	vt "github.com/tropopause/tropopause/internal/volumetest"
)

// Without admission's help, the loop has to add the finalizer itself.
func TestMain(m *testing.M) {
	looptest.Main(m, "--disable-admission-plugins=StorageObjectInUseProtection")
}

func protected(claim *v1.PersistentVolumeClaim) { claim.Finalizers = []string{finalizer} }

func isProtected(c *vt.Cluster, name string) func() error {
	return vt.Equal(func() []string { return c.Claims.Get(name).Finalizers }, []string{finalizer})
}

func isPodList(r looptest.Request) bool {
	return r.Verb == "list" && r.Resource == "pods" && r.Namespace != ""
}

func podLists(p *looptest.Process) (n int) {
	for _, r := range p.Requests() {
		if isPodList(r) {
			n++
		}
	}
	return n
}

func TestWhichPodsUseAClaim(t *testing.T) {
	with := func(pod *v1.Pod, edit func(*v1.Pod)) *v1.Pod { edit(pod); return pod }
	deleted := func(grace int64) func(*v1.Pod) {
		return func(pod *v1.Pod) { pod.DeletionTimestamp, pod.DeletionGracePeriodSeconds = new(metav1.Now()), &grace }
	}
	for name, test := range map[string]struct {
		pod        *v1.Pod
		owns, want bool
	}{
		"on a node":              {pod: vt.Pod("p", "n", vt.Using("p-a")), want: true},
		"unscheduled":            {pod: vt.Pod("p", "", vt.Using("p-a"))},
		"other claim":            {pod: vt.Pod("p", "n", vt.Using("other"))},
		"other namespace":        {pod: with(vt.Pod("p", "n", vt.Using("p-a")), func(pod *v1.Pod) { pod.Namespace = "other" })},
		"finished":               {pod: with(vt.Pod("p", "n", vt.Using("p-a")), func(pod *v1.Pod) { pod.Status.Phase = v1.PodSucceeded }), want: true},
		"shut down":              {pod: with(vt.Pod("p", "n", vt.Using("p-a")), deleted(0)), want: true},
		"ephemeral":              {pod: vt.Pod("p", "n", vt.Ephemeral()), owns: true, want: true},
		"ephemeral, not its own": {pod: vt.Pod("p", "n", vt.Ephemeral())},
		"ephemeral, stopping":    {pod: with(vt.Pod("p", "n", vt.Ephemeral()), deleted(30)), owns: true, want: true},
		"ephemeral, shut down":   {pod: with(vt.Pod("p", "n", vt.Ephemeral()), deleted(0)), owns: true},
	} {
		claim := vt.Claim("p-a")
		if test.owns {
			vt.OwnedBy(test.pod)(claim)
		}
		if got := uses(test.pod, claim); got != test.want {
			t.Errorf("%s: uses = %t", name, got)
		}
	}
}

func TestADeletedClaimStaysUntilItsPodGoes(t *testing.T) {
	c := vt.In(t, looptest.New(t))
	c.AssertFitsBuiltInRole(Controller())
	p := c.Start(looptest.Only(Controller))
	pod := vt.Pod("web", "n", vt.Ephemeral(), vt.Using("data"))
	pod.Finalizers = []string{"example.com/other"}
	c.Claims.Create(vt.Claim("web-a", vt.OwnedBy(c.Pods.Create(pod))))
	c.Claims.Create(vt.Claim("data"))
	for _, name := range []string{"web-a", "data"} {
		c.Eventually("it is protected", isProtected(c, name))
		c.Claims.Delete(name)
	}
	if p = p.AssertAtRest(0); podLists(p) != 0 {
		t.Errorf("pods were listed although the cache shows a user: %v", p.Requests())
	}

	c.Pods.Delete("web")
	c.Eventually("the ephemeral claim goes once its pod has shut down", c.Claims.Gone("web-a"))
	c.Eventually("the other stays", isProtected(c, "data"))
	c.Pods.Edit("web", func(pod *v1.Pod) { pod.Finalizers = nil })
	c.Eventually("the other goes with the pod", c.Claims.Gone("data"))
}

func TestAPodThatTheCacheLacksStillProtectsItsClaim(t *testing.T) {
	c := vt.In(t, looptest.New(t))
	c.Claims.Create(vt.Claim("data", protected))
	c.Claims.Create(vt.Claim("unused", protected))
	const pageSize = 2
	p := c.Start(looptest.Only(func() manager.Controller { return declare(pageSize) }))
	defer p.HoldWatch("pods")()
	// These put the user on the list's second page.
	for i := range pageSize {
		c.Pods.Create(vt.Pod(fmt.Sprint("idle-", i), ""))
	}
	c.Pods.Create(vt.Pod("web", "n", vt.Using("data")))
	c.Claims.Delete("data")
	c.Claims.Delete("unused")
	c.Eventually("the unused claim goes", c.Claims.Gone("unused"))
	p.Settle()
	c.Eventually("the used one stays", isProtected(c, "data"))
}

func TestAFailedPodListFreesNothing(t *testing.T) {
	c := vt.In(t, looptest.New(t))
	c.Claims.Create(vt.Claim("data", protected))
	c.Claims.Delete("data")
	var refused atomic.Int32
	p := c.Launch(looptest.Only(Controller), func(r looptest.Request) int {
		if !isPodList(r) {
			return 0
		}
		refused.Add(1)
		return http.StatusInternalServerError
	})
	c.Eventually("the list is tried again", vt.Equal(func() bool { return refused.Load() > 1 }, true))
	c.Eventually("the claim stays", isProtected(c, "data"))
	p.Intercept(nil)
	c.Eventually("the claim goes", c.Claims.Gone("data"))
}

func TestManyClaimsShareOneListOfPods(t *testing.T) {
	const claims = 40
	c := vt.In(t, looptest.New(t))
	for i := range claims {
		c.Claims.Create(vt.Claim(fmt.Sprint("data-", i), protected))
	}
	p := c.Start(looptest.Only(Controller))
	release := p.HoldWatch("persistentvolumeclaims")
	for i := range claims {
		c.Claims.Delete(fmt.Sprint("data-", i))
	}
	release()
	for i := range claims {
		c.Eventually("every claim goes", c.Claims.Gone(fmt.Sprint("data-", i)))
	}
	if lists := podLists(p); lists < 1 || lists > claims/4 {
		t.Errorf("%d lists of pods for %d claims", lists, claims)
	}
}

func TestProtectionSurvivesAKillAtEveryWrite(t *testing.T) {
	looptest.KillAtEveryWrite(t, func(t *testing.T, env *looptest.Env) looptest.Scenario {
		c := vt.In(t, env)
		c.Claims.Create(vt.Claim("new"))
		c.Claims.Create(vt.Claim("old", protected))
		c.Claims.Delete("old")
		return looptest.Scenario{Command: looptest.Only(Controller), Done: func() error {
			return errors.Join(isProtected(c, "new")(), c.Claims.Gone("old")())
		}}
	})
}
