package supporting

import (
	"net/http"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tropopause/tropopause/internal/controllers/core/ephemeralvolume"
	"github.com/tropopause/tropopause/internal/looptest"
	vt "github.com/tropopause/tropopause/internal/volumetest"
)

// claimOwners takes the name of each claim's controller, by the claim's.
func claimOwners(c *vt.Cluster, want map[string]string) func() error {
	return vt.Equal(func() map[string]string {
		owners := map[string]string{}
		for _, claim := range looptest.Must(c.Client.CoreV1().PersistentVolumeClaims("").List(c.T.Context(), metav1.ListOptions{}))(c.T).Items {
			if owners[claim.Name] = ""; metav1.GetControllerOf(&claim) != nil {
				owners[claim.Name] = metav1.GetControllerOf(&claim).Name
			}
		}
		return owners
	}, want)
}

func TestEachEphemeralVolumeGetsAClaimOfItsOwn(t *testing.T) {
	c := vt.In(t, looptest.New(t))
	c.Claims.Create(vt.Claim("web-a"))
	interceptor, retried := refuse(http.StatusForbidden, func(r looptest.Request) bool { return r.Verb == "create" && r.Resource == "persistentvolumeclaims" })
	p := c.Launch(only(ephemeralvolume.Controller), interceptor)
	labelled := vt.Ephemeral()
	labelled.Ephemeral.VolumeClaimTemplate.Labels = map[string]string{"team": "a"}
	c.Pods.Create(vt.Pod("first", "", labelled, vt.Using("other")))
	c.Eventually("a refused create is tried again", retried)
	if event := c.WaitForEvent("first", "FailedBinding"); !strings.Contains(event.Message, "default/first-a") {
		t.Errorf("the event says: %s", event.Message)
	}
	p.Intercept(nil)

	c.Pods.Create(vt.Pod("web", "", vt.Ephemeral(), vt.Ephemeral()))
	c.WaitForEvent("web", "FailedBinding")
	c.Eventually("another's claim is left alone, and holds up no other", claimOwners(c, map[string]string{"first-a": "first", "web-a": "", "web-b": "web"}))
	if labels := c.Claims.Get("first-a").Labels; labels["team"] != "a" {
		t.Errorf("the labels are %v", labels)
	}
	c.Claims.Delete("web-a")
	c.Claims.Delete("first-a")
	c.Eventually("deleted claims are made anew", claimOwners(c, map[string]string{"first-a": "first", "web-a": "web", "web-b": "web"}))
	c.Eventually("creates are counted", hasMetric(p, "ephemeral_volume_controller_create_total "))
	p.AssertAtRest(0)
}

func TestAClaimIsNotMadeAgainForAPodThatIsGoing(t *testing.T) {
	c := vt.In(t, looptest.New(t))
	for _, name := range []string{"gone", "going", "staying"} {
		c.Claims.Create(vt.Claim(name+"-a", vt.OwnedBy(c.Pods.Create(vt.Pod(name, "", vt.Ephemeral())))))
	}
	c.Pods.Edit("going", func(pod *v1.Pod) { pod.Finalizers = []string{metav1.FinalizerDeleteDependents} })
	p := c.Start(only(ephemeralvolume.Controller))
	defer p.HoldWatch("pods")()
	c.Pods.Delete("gone")
	c.Pods.Delete("going")
	for _, name := range []string{"gone-a", "going-a", "staying-a"} {
		c.Claims.Delete(name)
	}
	c.Eventually("the loop has seen the last deletion", vt.Equal(func() bool { return c.Claims.Gone("staying-a")() != nil }, true))
	if p.Settle(); len(p.Writes()) != 1 {
		t.Errorf("the writes are %v", p.Writes())
	}
}

func TestEphemeralClaimsSurviveAKillAtEveryWrite(t *testing.T) {
	looptest.KillAtEveryWrite(t, func(t *testing.T, env *looptest.Env) looptest.Scenario {
		c := vt.In(t, env)
		c.Pods.Create(vt.Pod("web", "", vt.Ephemeral(), vt.Ephemeral()))
		return looptest.Scenario{Command: only(ephemeralvolume.Controller), Done: claimOwners(c, map[string]string{"web-a": "web", "web-b": "web"})}
	})
}
