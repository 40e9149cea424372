package endpointslice

import (
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	v1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
	"pgregory.net/rapid"

	"github.com/tropopause/tropopause/internal/proptest"
)

type failer interface{ Fatal(...any) }

// world plays the API server for one Service.
type world struct {
	t       failer
	nodes   cache.Indexer
	service *v1.Service
	pods    map[int]*v1.Pod
	slices  map[string]*discoveryv1.EndpointSlice
	version int
}

func newWorld(t failer) *world {
	w := &world{t: t, nodes: cache.NewIndexer(cache.MetaNamespaceKeyFunc, nil), pods: map[int]*v1.Pod{}, slices: map[string]*discoveryv1.EndpointSlice{}}
	w.service = &v1.Service{
		ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "web", UID: "web"},
		Spec: v1.ServiceSpec{
			ClusterIP: "10.96.0.9", IPFamilies: []v1.IPFamily{v1.IPv4Protocol},
			Ports: []v1.ServicePort{{Port: 80, TargetPort: intstr.FromInt32(80), Protocol: v1.ProtocolTCP}},
		},
	}
	w.setNode("a", "east")
	w.setNode("b", "west")
	return w
}

func (w *world) nextVersion() string {
	w.version++
	return fmt.Sprint(w.version)
}

func (w *world) setNode(name, zone string) {
	if err := w.nodes.Add(&v1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{v1.LabelTopologyZone: zone}},
		Status: v1.NodeStatus{
			Allocatable: v1.ResourceList{v1.ResourceCPU: resource.MustParse("1")},
			Conditions:  []v1.NodeCondition{{Type: v1.NodeReady, Status: v1.ConditionTrue}},
		},
	}); err != nil {
		w.t.Fatal(err)
	}
}

func (w *world) addPod(n int, node string) {
	w.pods[n] = &v1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: fmt.Sprint("p", n), UID: types.UID(w.nextVersion())},
		Spec:       v1.PodSpec{NodeName: node},
		Status: v1.PodStatus{
			PodIPs:     []v1.PodIP{{IP: fmt.Sprintf("10.1.%d.%d", n/256, n%256)}, {IP: fmt.Sprintf("fd00::%x", n)}},
			Conditions: []v1.PodCondition{{Type: v1.PodReady, Status: v1.ConditionTrue}},
		},
	}
}

func (w *world) flip(n int) {
	c := &w.pods[n].Status.Conditions[0]
	c.Status = map[bool]v1.ConditionStatus{true: v1.ConditionFalse, false: v1.ConditionTrue}[c.Status == v1.ConditionTrue]
}

func (w *world) newPlanner(size int32) *planner {
	pl := newPlanner(corelisters.NewNodeLister(w.nodes), size)
	w.countZones(pl)
	return pl
}

func (w *world) countZones(pl *planner) {
	var nodes []*v1.Node
	for _, node := range w.nodes.List() {
		nodes = append(nodes, node.(*v1.Node))
	}
	pl.setNodes(klog.Logger{}, nodes)
}

// sync returns the number of writes.
func (w *world) sync(pl *planner) int {
	p, err := pl.plan(klog.Logger{}, w.service, slices.Collect(maps.Values(w.pods)), slices.Collect(maps.Values(w.slices)), time.Time{})
	if err != nil {
		w.t.Fatal(err)
	}
	var written []*discoveryv1.EndpointSlice
	for _, slice := range slices.Concat(p.create, p.update) {
		slice = slice.DeepCopy()
		if slice.ResourceVersion = w.nextVersion(); slice.Name == "" {
			slice.Name, slice.UID = slice.GenerateName+slice.ResourceVersion, types.UID(slice.ResourceVersion)
		}
		w.slices[slice.Name], written = slice, append(written, slice)
	}
	for _, slice := range p.remove {
		delete(w.slices, slice.Name)
	}
	pl.applied(p, written)
	return len(written) + len(p.remove)
}

func (w *world) endpoints() map[string]discoveryv1.Endpoint {
	all := map[string]discoveryv1.Endpoint{}
	for _, slice := range w.slices {
		for _, endpoint := range slice.Endpoints {
			all[endpoint.Addresses[0]] = endpoint
		}
	}
	return all
}

func TestAnyHistoryEndsAsTheLibraryWouldHaveItFromNothing(t *testing.T) {
	proptest.Check(t, func(t *rapid.T) {
		w := newWorld(t)
		pl := w.newPlanner(2)
		for range 20 {
			n := rapid.IntRange(0, 4).Draw(t, "pod")
			switch step := rapid.IntRange(0, 11).Draw(t, "step"); {
			case w.pods[n] == nil || step == 11:
				w.addPod(n, rapid.SampledFrom([]string{"a", "b", "late"}).Draw(t, "node"))
			case step < 4:
				w.flip(n)
			case step == 4:
				w.pods[n].DeletionTimestamp = &metav1.Time{}
			case step == 5:
				delete(w.pods, n)
			case step == 6:
				w.pods[n].Status.PodIPs[0].IP = fmt.Sprintf("10.2.%d.%d", n, rapid.IntRange(1, 2).Draw(t, "address"))
			case step == 7:
				w.setNode(rapid.SampledFrom([]string{"a", "late"}).Draw(t, "node"), rapid.SampledFrom([]string{"", "north"}).Draw(t, "zone"))
			case step == 8:
				delete(w.slices, slices.Min(slices.Collect(maps.Keys(w.slices))))
			default:
				spec := &w.service.Spec
				spec.PublishNotReadyAddresses = rapid.Bool().Draw(t, "publish")
				spec.TrafficDistribution = rapid.SampledFrom([]*string{nil, new("PreferSameZone"), new("PreferSameNode")}).Draw(t, "distribution")
				spec.IPFamilies = []v1.IPFamily{v1.IPv4Protocol, v1.IPv6Protocol}[:rapid.IntRange(1, 2).Draw(t, "families")]
				spec.Ports[0].TargetPort.IntVal = rapid.Int32Range(80, 81).Draw(t, "port")
				w.service.ResourceVersion = w.nextVersion()
			}
			w.sync(pl)
			afresh := *w
			afresh.slices = map[string]*discoveryv1.EndpointSlice{}
			afresh.sync(w.newPlanner(2))
			if diff := cmp.Diff(afresh.endpoints(), w.endpoints()); diff != "" {
				t.Fatal(diff)
			}
		}
		if w.sync(w.newPlanner(2)) > 0 {
			t.Fatal("a restart wrote")
		}
	})
}

func TestBalancedHintsFollowReadinessAndZones(t *testing.T) {
	w := newWorld(t)
	w.service.Annotations = map[string]string{v1.AnnotationTopologyMode: "Auto"}
	w.addPod(1, "a")
	w.addPod(2, "b")
	pl := w.newPlanner(1)
	for _, step := range []struct {
		name   string
		change func()
		hinted bool
	}{
		{"one pod in each zone", func() {}, true},
		{"too few are ready", func() { w.flip(2) }, false},
		{"enough again", func() { w.flip(2) }, true},
		{"a third zone", func() { w.setNode("c", "north"); w.countZones(pl) }, false},
	} {
		step.change()
		w.sync(pl)
		if hints := w.endpoints()["10.1.0.1"].Hints; (hints != nil) != step.hinted {
			t.Errorf("%s: the hints are %v", step.name, hints)
		}
	}
}

func thousandPods(t failer) (*world, *planner) {
	w := newWorld(t)
	for n := range 1000 {
		w.addPod(n, "a")
	}
	pl := w.newPlanner(100)
	w.sync(pl)
	return w, pl
}

func TestAChangeOfReadinessCostsOneWriteAndNoLayout(t *testing.T) {
	w, pl := thousandPods(t)
	pl.library = nil
	for n := range 3 {
		if w.flip(n); w.sync(pl) != 1 || w.sync(pl) != 0 {
			t.Error("it did not take exactly one write")
		}
	}
}

func BenchmarkReadinessInAServiceOf1000(b *testing.B) {
	for _, name := range []string{"refresh", "layout"} {
		b.Run(name, func(b *testing.B) {
			w, pl := thousandPods(b)
			for b.Loop() {
				if name == "layout" {
					pl.layouts.Clear()
				}
				w.flip(0)
				w.sync(pl)
			}
		})
	}
}
