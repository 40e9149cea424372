package supporting

import (
	"fmt"
	"net/http"
	"slices"
	"testing"

	v1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tropopause/tropopause/internal/controllers/core/resourceclaim"
	"github.com/tropopause/tropopause/internal/looptest"
	vt "github.com/tropopause/tropopause/internal/volumetest"
)

type deviceScene struct {
	*vt.Cluster
	claims vt.Kind[*resourcev1.ResourceClaim]
}

type consumer = resourcev1.ResourceClaimConsumerReference

func newDeviceScene(t *testing.T, env *looptest.Env) deviceScene {
	return deviceScene{vt.In(t, env), vt.KindOf(t, env.Client.ResourceV1().ResourceClaims(metav1.NamespaceDefault))}
}

func oneDevice() resourcev1.ResourceClaimSpec {
	return resourcev1.ResourceClaimSpec{Devices: resourcev1.DeviceClaim{Requests: []resourcev1.DeviceRequest{
		{Name: "gpu", Exactly: &resourcev1.ExactDeviceRequest{DeviceClassName: "gpu.example.com"}},
	}}}
}

func (s deviceScene) addTemplate(name string) {
	vt.KindOf(s.T, s.Client.ResourceV1().ResourceClaimTemplates(metav1.NamespaceDefault)).Create(&resourcev1.ResourceClaimTemplate{
		ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: resourcev1.ResourceClaimTemplateSpec{Spec: oneDevice()},
	})
}

func (s deviceScene) addClaim(name string, owners ...metav1.OwnerReference) {
	s.claims.Create(&resourcev1.ResourceClaim{ObjectMeta: metav1.ObjectMeta{Name: name, OwnerReferences: owners}, Spec: oneDevice()})
}

func (s deviceScene) addPod(name, node string, entries ...v1.PodResourceClaim) *v1.Pod {
	pod := vt.Pod(name, node)
	pod.Spec.ResourceClaims = entries
	return s.Pods.Create(pod)
}

func fromTemplate(name string) v1.PodResourceClaim {
	return v1.PodResourceClaim{Name: name, ResourceClaimTemplateName: &name}
}

func existing(name string) v1.PodResourceClaim {
	return v1.PodResourceClaim{Name: name, ResourceClaimName: &name}
}

func consumerOf(pod *v1.Pod) consumer {
	return consumer{Resource: "pods", Name: pod.Name, UID: pod.UID}
}

// allocate does what the scheduler would, and has a driver report on the device.
func (s deviceScene) allocate(name string, consumers ...consumer) {
	s.claims.Edit(name, func(claim *resourcev1.ResourceClaim) { claim.Finalizers = []string{resourcev1.Finalizer} })
	s.claims.EditStatus(name, func(claim *resourcev1.ResourceClaim) {
		claim.Status = resourcev1.ResourceClaimStatus{
			ReservedFor: consumers,
			Allocation: &resourcev1.AllocationResult{Devices: resourcev1.DeviceAllocationResult{Results: []resourcev1.DeviceRequestAllocationResult{
				{Request: "gpu", Driver: "gpu.example.com", Pool: "a", Device: "one"},
			}}},
			Devices: []resourcev1.AllocatedDeviceStatus{{Driver: "gpu.example.com", Pool: "a", Device: "one"}},
		}
	})
}

func (s deviceScene) finish(pod string) {
	s.Pods.EditStatus(pod, func(pod *v1.Pod) { pod.Status.Phase = v1.PodSucceeded })
}

// reservedFor also requires that a claim has devices and the finalizer if, and only if, it has consumers.
func (s deviceScene) reservedFor(name string, want ...string) func() error {
	return func() error {
		claim := s.claims.Get(name)
		var got []string
		for _, c := range claim.Status.ReservedFor {
			got = append(got, c.Name)
		}
		slices.Sort(got)
		if used := len(want) > 0; !slices.Equal(got, want) || (claim.Status.Allocation != nil) != used || (len(claim.Finalizers) > 0) != used {
			return fmt.Errorf("it has the finalizers %q and the status %v", claim.Finalizers, &claim.Status)
		}
		return nil
	}
}

// recorded requires that the pod owns just the claims in its status, and that those are for these entries.
func (s deviceScene) recorded(name string, want ...string) func() error {
	return func() error {
		pod, owned := s.Pods.Get(name), map[string]string{}
		for _, claim := range looptest.Must(s.Client.ResourceV1().ResourceClaims("").List(s.T.Context(), metav1.ListOptions{}))(s.T).Items {
			if metav1.IsControlledBy(&claim, pod) {
				owned[claim.Name] = claim.Annotations[resourcev1.PodResourceClaimAnnotation]
			}
		}
		var got []string
		for _, status := range pod.Status.ResourceClaimStatuses {
			if owned[*status.ResourceClaimName] == status.Name {
				got = append(got, status.Name)
			}
		}
		if slices.Sort(got); !slices.Equal(got, want) || len(owned) != len(want) {
			return fmt.Errorf("it owns %v, and has recorded %q", owned, got)
		}
		return nil
	}
}

func (s deviceScene) claimOf(pod, entry string) string {
	statuses := s.Pods.Get(pod).Status.ResourceClaimStatuses
	return *statuses[slices.IndexFunc(statuses, func(status v1.PodResourceClaimStatus) bool { return status.Name == entry })].ResourceClaimName
}

func TestAPodHasClaimsFromItsTemplatesUntilItIsDone(t *testing.T) {
	s := newDeviceScene(t, looptest.New(t))
	s.addTemplate("gpu")
	p := s.Start(only(resourceclaim.Controller))
	s.addPod("web", "n", fromTemplate("nic"), fromTemplate("gpu"), existing("absent"))
	s.WaitForEvent("web", "FailedResourceClaimCreation")
	s.Eventually("a missing template holds up no other", s.recorded("web", "gpu"))
	s.addTemplate("nic")
	s.Eventually("it is used once it is there", s.recorded("web", "gpu", "nic"))
	s.Eventually("the claims are counted", hasMetric(p, `resourceclaim_controller_resource_claims{admin_access="false",allocated="false"} 2`))
	s.Eventually("so are the creates", hasMetric(p, `resourceclaim_controller_creates_total{admin_access="false",status="success"} `))

	s.claims.Delete(s.claimOf("web", "nic"))
	s.Eventually("a deleted claim is replaced", s.recorded("web", "gpu", "nic"))
	gpu := s.claimOf("web", "gpu")
	s.allocate(gpu)
	s.Eventually("a pod that bypassed the scheduler gets its reservation", s.reservedFor(gpu, "web"))
	p = p.AssertAtRest(0)

	s.finish("web")
	s.Eventually("its claims go", s.recorded("web"))
	p.AssertAtRest(0)
}

func TestAStaleCacheDoublesNoClaim(t *testing.T) {
	s := newDeviceScene(t, looptest.New(t))
	s.addTemplate("gpu")
	p := s.Start(only(resourceclaim.Controller))
	s.addPod("web", "", fromTemplate("gpu"))
	s.Eventually("it has its claim", s.recorded("web", "gpu"))
	p = p.Restart()

	// Making the claim again before the cache has it is what follows a lost reply.
	name := s.claimOf("web", "gpu")
	made := s.claims.Get(name)
	made.UID, made.ResourceVersion = "", ""
	for _, recorded := range []bool{false, true} {
		p.Stop()
		s.claims.Delete(name)
		s.Pods.EditStatus("web", func(pod *v1.Pod) {
			pod.Status.ResourceClaimStatuses = map[bool][]v1.PodResourceClaimStatus{true: {{Name: "gpu", ResourceClaimName: &name}}}[recorded]
		})
		interceptor, retried := refuse(http.StatusBadGateway, func(r looptest.Request) bool { return r.Resource == "resourceclaims" && r.Namespace != "" })
		p = s.Launch(only(resourceclaim.Controller), interceptor)
		s.Eventually("the loop is at work", retried)
		release := p.HoldWatch("resourceclaims")
		s.claims.Create(made)
		p.Intercept(nil)
		p.WaitUntilHeldBack("default/web", "not yet cached")
		s.Eventually("there is one claim", s.recorded("web", "gpu"))
		release()
	}

	// With the name taken by another's claim, the next is used.
	s.claims.Edit(name, func(claim *resourcev1.ResourceClaim) { claim.OwnerReferences = nil })
	s.Eventually("a claim that is no longer the pod's is replaced", s.recorded("web", "gpu"))
	p.Stop()
	s.claims.Delete(s.claimOf("web", "gpu"))
	s.Pods.EditStatus("web", func(pod *v1.Pod) { pod.Status.ResourceClaimStatuses = nil })
	s.Start(only(resourceclaim.Controller))
	s.Eventually("a name that is taken is passed over", s.recorded("web", "gpu"))
}

func TestASharedClaimIsFreedWhenItsLastConsumerLeaves(t *testing.T) {
	s := newDeviceScene(t, looptest.New(t))
	a, b := s.addPod("a", "n", existing("shared")), s.addPod("b", "n", existing("shared"))
	s.addClaim("shared")
	s.allocate("shared", consumerOf(a), consumerOf(b), consumer{Resource: "pods", Name: "gone", UID: "1"}, consumer{Resource: "pods", Name: "a", UID: "2"},
		consumer{Resource: "pods", Name: "no/name", UID: "4"})
	s.addClaim("other")
	s.allocate("other", consumer{APIGroup: "example.com", Resource: "machines", Name: "machine", UID: "3"}, consumerOf(a))
	s.addClaim("idle")
	s.allocate("idle")
	s.Start(only(resourceclaim.Controller))
	s.Eventually("pods that are gone lose their reservations", s.reservedFor("shared", "a", "b"))

	looptest.Must(0, s.Client.CoreV1().Pods(b.Namespace).Delete(t.Context(), "b", metav1.DeleteOptions{}))(t)
	s.finish("a")
	s.Eventually("a pod that is still stopping keeps its own", s.reservedFor("shared", "b"))
	s.Eventually("so does what is not a pod", s.reservedFor("other", "machine"))
	s.Pods.Delete("b")
	s.Eventually("the devices are freed", s.reservedFor("shared"))

	if s.claims.Get("idle").Status.Allocation == nil {
		t.Error("a claim that awaits its first consumer has lost its devices")
	}
	s.claims.Delete("idle")
	s.Eventually("an unused claim can be deleted", s.claims.Gone("idle"))
}

func TestNoReservationEndsOnDoubt(t *testing.T) {
	s := newDeviceScene(t, looptest.New(t))
	s.addPod("namesake", "")
	s.finish("namesake")
	p := s.Start(only(resourceclaim.Controller))
	defer p.HoldWatch("pods")()
	s.Pods.Delete("namesake")
	interceptor, retried := refuse(http.StatusNotFound, func(r looptest.Request) bool { return r.Verb == "get" && r.Resource == "pods" })
	p.Intercept(interceptor)
	for _, name := range []string{"new", "namesake"} {
		pod := s.addPod(name, "", existing(name))
		s.addClaim(name, *metav1.NewControllerRef(pod, v1.SchemeGroupVersion.WithKind("Pod")))
		s.allocate(name, consumerOf(pod))
	}
	s.Eventually("a bare 404 is not believed", retried)
	p.Intercept(nil)
	for _, name := range []string{"new", "namesake"} {
		p.WaitUntilHeldBack("default/"+name, "not yet cached")
	}
	if writes := p.Writes(); len(writes) > 0 {
		t.Errorf("the writes are %v", writes)
	}
}

func TestAClaimThatIsReservedAtTheLastMomentKeepsItsDevices(t *testing.T) {
	s := newDeviceScene(t, looptest.New(t))
	s.addClaim("shared")
	first, second := consumerOf(s.addPod("first", "")), consumerOf(s.addPod("second", ""))
	s.allocate("shared", first)
	p := s.Start(only(resourceclaim.Controller))
	release := p.HoldWatch("resourceclaims")
	s.claims.EditStatus("shared", func(claim *resourcev1.ResourceClaim) { claim.Status.ReservedFor = []consumer{first, second} })
	s.finish("first")
	p.WaitUntilHeldBack("default/shared", "releasing")
	release()
	s.Eventually("only the first has left", s.reservedFor("shared", "second"))
}

func TestANewClaimSurvivesAKillAtEveryWrite(t *testing.T) {
	looptest.KillAtEveryWrite(t, func(t *testing.T, env *looptest.Env) looptest.Scenario {
		s := newDeviceScene(t, env)
		s.addTemplate("gpu")
		s.addPod("web", "", fromTemplate("gpu"))
		return looptest.Scenario{Command: only(resourceclaim.Controller), Done: s.recorded("web", "gpu")}
	})
}

func TestAReleaseSurvivesAKillAtEveryWrite(t *testing.T) {
	looptest.KillAtEveryWrite(t, func(t *testing.T, env *looptest.Env) looptest.Scenario {
		s := newDeviceScene(t, env)
		pod := s.addPod("job", "n", fromTemplate("gpu"))
		s.addClaim("own", *metav1.NewControllerRef(pod, v1.SchemeGroupVersion.WithKind("Pod")))
		s.allocate("own", consumerOf(pod))
		s.finish("job")
		return looptest.Scenario{Command: only(resourceclaim.Controller), Done: s.claims.Gone("own")}
	})
}
