package endpoints

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tropopause/tropopause/internal/looptest"
	vt "github.com/tropopause/tropopause/internal/volumetest"
)

// arrangeEveryKind returns how many Services select pods.
func arrangeEveryKind(s scene) int {
	s.addNode("b")
	s.addPod(1, serving("http", 8080), serving("admin", 9090), func(pod *v1.Pod) { pod.Spec.Hostname, pod.Spec.Subdomain = "one", "headless" })
	s.addPod(2, on("b"), serving("http", 8080), func(pod *v1.Pod) { pod.Spec.Hostname, pod.Spec.Subdomain = "two", "elsewhere" })
	s.addPod(3, unready, serving("http", 8081))
	s.addPod(4, unready, func(pod *v1.Pod) {
		ports := []v1.ContainerPort{{Name: "admin", ContainerPort: 9090}}
		pod.Spec.InitContainers = []v1.Container{
			{Name: "once", Image: "none", Ports: []v1.ContainerPort{{Name: "http", ContainerPort: 1}}},
			{Name: "sidecar", Image: "none", Ports: ports, RestartPolicy: new(v1.ContainerRestartPolicyAlways)},
		}
	})
	s.addPod(5)
	s.terminate("p5")
	s.addPod(6, func(pod *v1.Pod) { pod.Status.Phase = v1.PodSucceeded })
	s.addPod(7, func(pod *v1.Pod) { pod.Status.PodIPs = nil })
	s.addPod(8, unready, func(pod *v1.Pod) { pod.Status.PodIPs = pod.Status.PodIPs[1:] })
	s.addPod(9, on("gone"))

	// Each of these pods lacks another port, so 33 of them make 33 subsets of 32.
	var many []string
	for i := range 33 {
		many = append(many, fmt.Sprint("port-", i))
	}
	for i := range many {
		s.addPod(100+i, func(pod *v1.Pod) {
			pod.Labels["app"] = "large"
			for j, name := range many {
				if i != j {
					serving(name, int32(1000+j))(pod)
				}
			}
			if i%3 == 0 {
				unready(pod)
			}
		})
	}

	headless := func(service *v1.Service) { service.Spec.ClusterIP = v1.ClusterIPNone }
	families := func(list ...v1.IPFamily) func(*v1.Service) {
		return func(service *v1.Service) {
			service.Spec.IPFamilies = list
			if len(list) > 1 {
				service.Spec.IPFamilyPolicy = new(v1.IPFamilyPolicyRequireDualStack)
			}
		}
	}
	distribution := func(value string) func(*v1.Service) {
		return func(service *v1.Service) { service.Spec.TrafficDistribution = &value }
	}
	selecting := []*v1.Service{
		newService("plain", func(service *v1.Service) {
			service.Labels = map[string]string{"team": "a", v1.IsHeadlessService: ""}
			service.Spec.Ports[0].AppProtocol = new("http")
		}),
		newService("named", namedPorts("http", "admin", "absent")),
		newService("same-target", func(service *v1.Service) {
			service.Spec.Ports = []v1.ServicePort{{Name: "tcp", Port: 53}, {Name: "udp", Port: 53, Protocol: v1.ProtocolUDP}}
		}),
		newService("headless", headless),
		newService("portless", headless, namedPorts()),
		newService("published", func(service *v1.Service) { service.Spec.PublishNotReadyAddresses = true }),
		newService("six", families(v1.IPv6Protocol)),
		newService("dual", families(v1.IPv6Protocol, v1.IPv4Protocol)),
		newService("close", distribution("PreferClose")),
		newService("same-zone", distribution(v1.ServiceTrafficDistributionPreferSameZone)),
		newService("same-node", distribution(v1.ServiceTrafficDistributionPreferSameNode)),
		newService("balanced", func(service *v1.Service) { service.Annotations = map[string]string{v1.AnnotationTopologyMode: "Auto"} }),
		newService("empty", func(service *v1.Service) { service.Spec.Selector["tier"] = "none" }),
		newService("large", namedPorts(many...), func(service *v1.Service) { service.Spec.Selector["app"] = "large" }),
	}
	for _, service := range selecting {
		s.services.Create(service)
	}
	s.services.Create(newService("manual", func(service *v1.Service) { service.Spec.Selector = nil }))
	s.services.Create(newService("external", func(service *v1.Service) {
		service.Spec.Type, service.Spec.ExternalName = v1.ServiceTypeExternalName, "example.com"
	}))
	return len(selecting)
}

// written describes every Endpoints object and slice, less order, names and versions.
func (s scene) written() (lines []string) {
	add := func(meta metav1.ObjectMeta, content ...any) {
		content = append([]any{meta.GenerateName, meta.Labels, meta.Annotations, meta.OwnerReferences}, content...)
		lines = append(lines, string(looptest.Must(json.Marshal(content))(s.T)))
	}
	for _, e := range s.allEndpoints() {
		if e.Annotations[v1.EndpointsOverCapacity] == "" {
			add(e.ObjectMeta, e.Name, sorted(e.Subsets))
			continue
		}
		// Which addresses are cut is each manager's choice.
		ready, unready := count(e.Subsets)
		add(e.ObjectMeta, e.Name, ready, unready)
	}
	for _, slice := range s.allSlices() {
		slices.SortFunc(slice.Ports, func(a, b discoveryv1.EndpointPort) int { return strings.Compare(*a.Name, *b.Name) })
		slices.SortFunc(slice.Endpoints, func(a, b discoveryv1.Endpoint) int { return slices.Compare(a.Addresses, b.Addresses) })
		// A second write drops the trigger time. Stock makes one at each sync of a slice with no
		// ports, and one to add hints if its first sync came before it had counted the zones.
		if len(slice.Ports) == 0 || slice.Labels[discoveryv1.LabelServiceName] == "balanced" {
			slice.Annotations = nil
		}
		add(slice.ObjectMeta, slice.AddressType, slice.Ports, slice.Endpoints)
	}
	slices.Sort(lines)
	return lines
}

func TestEveryKindOfServiceIsListedAsByTheStockLoops(t *testing.T) {
	s := newScene(t, looptest.New(t))
	selecting := arrangeEveryKind(s)
	p := s.Start(bothLoops())
	p.Settle()
	s.WaitForEvent("balanced", "TopologyAwareHintsEnabled")
	p.Stop()
	ours := s.written()
	if got := len(s.allEndpoints()); got != selecting {
		t.Errorf("%d Endpoints for %d Services that select pods", got, selecting)
	}
	for _, feature := range []string{"truncated", "forZones", "forNodes", `"hostname":"one"`, `"terminating":true`, v1.EndpointsLastChangeTriggerTime} {
		if !strings.Contains(strings.Join(ours, ""), feature) {
			t.Errorf("nothing has %s", feature)
		}
	}

	for _, e := range s.allEndpoints() {
		s.endpoints.Delete(e.Name)
	}
	for _, slice := range s.allSlices() {
		s.slices.Delete(slice.Name)
	}
	stop := s.StartStock("endpoints-controller,endpointslice-controller")
	s.Eventually("the stock loops write the same", vt.Equal(s.written, ours))
	stop()

	p = s.Start(bothLoops())
	if p.Settle(); len(p.Writes()) > 0 {
		t.Errorf("writes at takeover: %v", p.Writes())
	}
}
