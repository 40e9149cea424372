package supporting

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tropopause/tropopause/internal/controllers/core/endpointslicemirroring"
	"github.com/tropopause/tropopause/internal/looptest"
	vt "github.com/tropopause/tropopause/internal/volumetest"
)

const mirrorMark = "endpointslicemirroring-controller.k8s.io"

type mirrorScene struct {
	*vt.Cluster
	services  vt.Kind[*v1.Service]
	endpoints vt.Kind[*v1.Endpoints]
	slices    vt.Kind[*discoveryv1.EndpointSlice]
}

func newMirrorScene(t *testing.T, env *looptest.Env) mirrorScene {
	core := env.Client.CoreV1()
	return mirrorScene{
		vt.In(t, env), vt.KindOf(t, core.Services(metav1.NamespaceDefault)), vt.KindOf(t, core.Endpoints(metav1.NamespaceDefault)),
		vt.KindOf(t, env.Client.DiscoveryV1().EndpointSlices(metav1.NamespaceDefault)),
	}
}

func manualService() *v1.Service {
	return &v1.Service{ObjectMeta: metav1.ObjectMeta{Name: "db"}, Spec: v1.ServiceSpec{Ports: []v1.ServicePort{{Port: 80}}}}
}

func endpointsAt(port int32, ips ...string) *v1.Endpoints {
	subset := v1.EndpointSubset{Ports: []v1.EndpointPort{{Port: port}}}
	for _, ip := range ips {
		subset.Addresses = append(subset.Addresses, v1.EndpointAddress{IP: ip})
	}
	return &v1.Endpoints{ObjectMeta: metav1.ObjectMeta{Name: "db"}, Subsets: []v1.EndpointSubset{subset}}
}

func sliceBy(manager, name, ip string) *discoveryv1.EndpointSlice {
	return &discoveryv1.EndpointSlice{
		ObjectMeta:  metav1.ObjectMeta{Name: name, Labels: map[string]string{discoveryv1.LabelServiceName: "db", discoveryv1.LabelManagedBy: manager}},
		AddressType: discoveryv1.AddressTypeIPv4, Ports: []discoveryv1.EndpointPort{{Port: new(int32(1))}},
		Endpoints: []discoveryv1.Endpoint{{Addresses: []string{ip}}},
	}
}

func (s mirrorScene) mirrors() []discoveryv1.EndpointSlice {
	options := metav1.ListOptions{LabelSelector: discoveryv1.LabelManagedBy + "=" + mirrorMark}
	return looptest.Must(s.Client.DiscoveryV1().EndpointSlices("").List(s.T.Context(), options))(s.T).Items
}

// mirrored takes each slice as its port and addresses.
func (s mirrorScene) mirrored(want ...string) func() error {
	return vt.Equal(func() (got []string) {
		for _, slice := range s.mirrors() {
			words := []string{fmt.Sprint(*slice.Ports[0].Port)}
			for _, endpoint := range slice.Endpoints {
				words = append(words, endpoint.Addresses...)
			}
			got = append(got, strings.Join(words, " "))
		}
		return slices.Sorted(slices.Values(got))
	}, want)
}

func TestSlicesFollowHandWrittenEndpoints(t *testing.T) {
	s := newMirrorScene(t, looptest.New(t))
	s.slices.Create(sliceBy("example.com", "foreign", "192.0.2.9"))
	s.endpoints.Create(endpointsAt(80, "192.0.2.1", "2001:db8::1"))
	p := s.Start(only(endpointslicemirroring.Controller), "--mirroring-max-endpoints-per-subset=2")
	if p.Settle(); len(p.Writes()) > 0 {
		t.Errorf("writes with no Service: %v", p.Writes())
	}
	s.services.Create(manualService())
	s.Eventually("each family has a slice", s.mirrored("80 192.0.2.1", "80 2001:db8::1"))
	p = p.AssertAtRest(0)
	s.Eventually("they are counted", hasMetric(p, "endpoint_slice_mirroring_controller_endpoints_desired 2\n"))

	s.endpoints.Edit("db", func(e *v1.Endpoints) { e.Subsets = endpointsAt(81, "192.0.2.3", "192.0.2.2", "192.0.2.1").Subsets })
	s.Eventually("the limit holds", s.mirrored("81 192.0.2.1 192.0.2.2"))
	s.WaitForEvent("db", "TooManyAddressesToMirror")
	s.slices.Edit(s.mirrors()[0].Name, func(slice *discoveryv1.EndpointSlice) { slice.Endpoints = nil })
	s.Eventually("an edit is undone", s.mirrored("81 192.0.2.1 192.0.2.2"))
	if creates := writesOf(p, "create", "endpointslices"); creates > 0 {
		t.Errorf("%d slices were made where one could be used again", creates)
	}

	s.services.Edit("db", func(service *v1.Service) { service.Spec.Selector = map[string]string{"app": "db"} })
	s.Eventually("a selector ends the mirroring", s.mirrored())
	s.Eventually("they are no longer counted", hasMetric(p, "endpoint_slice_mirroring_controller_endpoints_desired 0\n"))
	s.slices.Get("foreign")
}

func TestNoSliceIsWithdrawnOnDoubt(t *testing.T) {
	s := newMirrorScene(t, looptest.New(t))
	p := s.Start(only(endpointslicemirroring.Controller))
	release := p.HoldWatch("services")
	s.services.Create(manualService())
	s.endpoints.Create(endpointsAt(80, "192.0.2.1"))
	interceptor, retried := refuse(http.StatusNotFound, func(r looptest.Request) bool { return r.Verb == "get" && r.Resource == "services" })
	p.Intercept(interceptor)
	s.slices.Create(sliceBy(mirrorMark, "inherited", "192.0.2.9"))
	s.Eventually("a bare 404 is not believed", retried)
	p.Intercept(nil)
	p.WaitUntilHeldBack("default/db", "the caches do not yet show")
	release()
	s.Eventually("the slice is brought up to date", s.mirrored("80 192.0.2.1"))
	if !metav1.IsControlledBy(s.slices.Get("inherited"), s.endpoints.Get("db")) {
		t.Error("the slice has not been given its owner")
	}
}

func TestARefusedSliceIsReportedAndCostsNoOther(t *testing.T) {
	s := newMirrorScene(t, looptest.New(t))
	s.services.Create(manualService())
	s.endpoints.Create(endpointsAt(80, "2001:db8::1"))
	s.slices.Create(sliceBy(mirrorMark, "old", "192.0.2.9"))
	interceptor, retried := refuse(http.StatusForbidden, func(r looptest.Request) bool { return r.Verb == "create" && r.Resource == "endpointslices" })
	p := s.Launch(only(endpointslicemirroring.Controller), interceptor)
	s.Eventually("the create is tried again", retried)
	s.WaitForEvent("db", "FailedToUpdateEndpointSlices")
	s.slices.Get("old")
	p.Intercept(nil)
	s.Eventually("the new slice replaces the old", s.mirrored("80 2001:db8::1"))
}

func TestMirroringSurvivesAKillAtEveryWrite(t *testing.T) {
	looptest.KillAtEveryWrite(t, func(t *testing.T, env *looptest.Env) looptest.Scenario {
		s := newMirrorScene(t, env)
		s.services.Create(manualService())
		s.endpoints.Create(endpointsAt(80, "192.0.2.1", "2001:db8::1"))
		s.slices.Create(sliceBy(mirrorMark, "reused", "192.0.2.8"))
		s.slices.Create(sliceBy(mirrorMark, "spare", "192.0.2.9"))
		return looptest.Scenario{Command: only(endpointslicemirroring.Controller), Done: s.mirrored("80 192.0.2.1", "80 2001:db8::1")}
	})
}
