package endpoints

import (
	"encoding/json"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"testing"

	admissionv1 "k8s.io/api/admission/v1"
	registrationv1 "k8s.io/api/admissionregistration/v1"
	v1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/tropopause/tropopause/internal/controllers/core/endpointslice"
	"github.com/tropopause/tropopause/internal/looptest"
	vt "github.com/tropopause/tropopause/internal/volumetest"
)

// The EndpointSlice loop shares this package's API server and scenes.
func TestMain(m *testing.M) { looptest.Main(m) }

func bothLoops() looptest.Command { return looptest.Only(Controller, endpointslice.Controller) }

// newPod is pod number n of the app web, ready, with an address in each family.
func newPod(n int, edits ...func(*v1.Pod)) *v1.Pod {
	pod := vt.Pod(fmt.Sprint("p", n), "a")
	pod.UID, pod.Labels = types.UID(pod.Name), map[string]string{"app": "web"}
	pod.Status.Phase = v1.PodRunning
	pod.Status.PodIPs = []v1.PodIP{{IP: fmt.Sprintf("10.1.%d.%d", n/256, n%256)}, {IP: fmt.Sprintf("fd00:1::%x", n)}}
	ready(pod)
	for _, edit := range edits {
		edit(pod)
	}
	return pod
}

func ready(pod *v1.Pod) {
	pod.Status.Conditions = []v1.PodCondition{{Type: v1.PodReady, Status: v1.ConditionTrue}}
}

func unready(pod *v1.Pod) {
	pod.Status.Conditions = []v1.PodCondition{{Type: v1.PodReady, Status: v1.ConditionFalse}}
}

func on(node string) func(*v1.Pod) { return func(pod *v1.Pod) { pod.Spec.NodeName = node } }

func serving(name string, number int32) func(*v1.Pod) {
	return func(pod *v1.Pod) {
		c := &pod.Spec.Containers[0]
		c.Ports = append(c.Ports, v1.ContainerPort{Name: name, ContainerPort: number, Protocol: v1.ProtocolTCP})
	}
}

func newService(name string, edits ...func(*v1.Service)) *v1.Service {
	service := &v1.Service{
		ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, Name: name},
		Spec: v1.ServiceSpec{
			Selector: map[string]string{"app": "web"},
			Ports:    []v1.ServicePort{{Port: 80, TargetPort: intstr.FromInt32(8080), Protocol: v1.ProtocolTCP}},
		},
	}
	for _, edit := range edits {
		edit(service)
	}
	return service
}

func namedPorts(names ...string) func(*v1.Service) {
	return func(service *v1.Service) {
		service.Spec.Ports = nil
		for i, name := range names {
			service.Spec.Ports = append(service.Spec.Ports,
				v1.ServicePort{Name: name, Port: int32(80 + i), TargetPort: intstr.FromString(name), Protocol: v1.ProtocolTCP})
		}
	}
}

type scene struct {
	*vt.Cluster
	services  vt.Kind[*v1.Service]
	endpoints vt.Kind[*v1.Endpoints]
	slices    vt.Kind[*discoveryv1.EndpointSlice]
}

func newScene(t *testing.T, env *looptest.Env) scene {
	s := scene{
		vt.In(t, env),
		vt.KindOf[*v1.Service](t, env.Client.CoreV1().Services(metav1.NamespaceDefault)),
		vt.KindOf[*v1.Endpoints](t, env.Client.CoreV1().Endpoints(metav1.NamespaceDefault)),
		vt.KindOf[*discoveryv1.EndpointSlice](t, env.Client.DiscoveryV1().EndpointSlices(metav1.NamespaceDefault)),
	}
	s.addNode("a")
	return s
}

// addNode makes a ready node in a zone of its own.
func (s scene) addNode(name string) {
	s.Nodes.Create(&v1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{v1.LabelTopologyZone: "zone-" + name}},
		Status: v1.NodeStatus{
			Allocatable: v1.ResourceList{v1.ResourceCPU: resource.MustParse("2")},
			Conditions:  []v1.NodeCondition{{Type: v1.NodeReady, Status: v1.ConditionTrue}},
		},
	})
}

func (s scene) addPod(n int, edits ...func(*v1.Pod)) {
	pod := newPod(n, edits...)
	pod.UID = ""
	s.Pods.Create(pod)
	s.Pods.EditStatus(pod.Name, func(stored *v1.Pod) { stored.Status = pod.Status })
}

func (s scene) terminate(name string) {
	if err := s.Client.CoreV1().Pods(metav1.NamespaceDefault).Delete(s.T.Context(), name, metav1.DeleteOptions{}); err != nil {
		s.T.Fatal(err)
	}
}

// alter returns once a webhook applies a JSON patch to every write of Endpoints and slices. It
// also adds an annotation that differs each time, so that no write is without effect.
func (s scene) alter(patch func(kind string) string) {
	t := s.T
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		var review admissionv1.AdmissionReview
		if json.NewDecoder(req.Body).Decode(&review) != nil {
			return
		}
		review.Response = &admissionv1.AdmissionResponse{
			UID: review.Request.UID, Allowed: true, PatchType: new(admissionv1.PatchTypeJSONPatch),
			Patch: fmt.Appendf(nil, `[{"op":"add","path":"/metadata/annotations","value":{"altered":%q}},%s]`,
				review.Request.UID, patch(review.Request.Kind.Kind)),
		}
		_ = json.NewEncoder(w).Encode(review) // The API server reports a broken reply.
	}))
	t.Cleanup(server.Close)
	authority := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
	looptest.Must(s.Client.AdmissionregistrationV1().MutatingWebhookConfigurations().Create(t.Context(), &registrationv1.MutatingWebhookConfiguration{
		ObjectMeta: metav1.ObjectMeta{Name: "strip"},
		Webhooks: []registrationv1.MutatingWebhook{{
			Name:                    "strip.example.com",
			ClientConfig:            registrationv1.WebhookClientConfig{URL: &server.URL, CABundle: authority},
			AdmissionReviewVersions: []string{"v1"},
			SideEffects:             new(registrationv1.SideEffectClassNone),
			Rules: []registrationv1.RuleWithOperations{{
				Operations: []registrationv1.OperationType{registrationv1.Create, registrationv1.Update},
				Rule:       registrationv1.Rule{APIGroups: []string{"*"}, APIVersions: []string{"v1"}, Resources: []string{"endpoints", "endpointslices"}},
			}},
		}},
	}, metav1.CreateOptions{}))(t)
	s.Eventually("the webhook is in force", vt.Equal(func() bool {
		probe := &discoveryv1.EndpointSlice{ObjectMeta: metav1.ObjectMeta{Name: "probe"}, AddressType: discoveryv1.AddressTypeIPv4}
		dryRun := metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}}
		return looptest.Must(s.Client.DiscoveryV1().EndpointSlices(metav1.NamespaceDefault).Create(t.Context(), probe, dryRun))(t).Annotations["altered"] != ""
	}, true))
}

func (s scene) allEndpoints() []v1.Endpoints {
	options := metav1.ListOptions{FieldSelector: "metadata.name!=kubernetes"}
	return looptest.Must(s.Client.CoreV1().Endpoints(metav1.NamespaceDefault).List(s.T.Context(), options))(s.T).Items
}

func (s scene) allSlices() []discoveryv1.EndpointSlice {
	options := metav1.ListOptions{FieldSelector: "metadata.name!=kubernetes"}
	return looptest.Must(s.Client.DiscoveryV1().EndpointSlices(metav1.NamespaceDefault).List(s.T.Context(), options))(s.T).Items
}

// lists checks all Endpoints and all slices. It takes pods' names, with "?" after those that are not ready.
func (s scene) lists(want ...string) func() error {
	return vt.Equal(func() [2][]string {
		var inEndpoints, inSlices []string
		for _, endpoints := range s.allEndpoints() {
			for _, subset := range endpoints.Subsets {
				for _, address := range subset.Addresses {
					inEndpoints = append(inEndpoints, address.TargetRef.Name)
				}
				for _, address := range subset.NotReadyAddresses {
					inEndpoints = append(inEndpoints, address.TargetRef.Name+"?")
				}
			}
		}
		for _, slice := range s.allSlices() {
			for _, endpoint := range slice.Endpoints {
				inSlices = append(inSlices, endpoint.TargetRef.Name+map[bool]string{false: "?"}[*endpoint.Conditions.Ready])
			}
		}
		slices.Sort(inEndpoints)
		slices.Sort(inSlices)
		return [2][]string{inEndpoints, inSlices}
	}, [2][]string{want, want})
}
