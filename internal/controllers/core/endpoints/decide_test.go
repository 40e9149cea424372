package endpoints

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/spf13/pflag"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/tools/cache"
	"pgregory.net/rapid"

	"github.com/tropopause/tropopause/internal/controllers/core/endpointslice"
	"github.com/tropopause/tropopause/internal/looptest"
	"github.com/tropopause/tropopause/internal/manager"
	"github.com/tropopause/tropopause/internal/proptest"
	"github.com/tropopause/tropopause/internal/servicepods"
)

func TestEachPodIsListedOnceForEachPortThatItServes(t *testing.T) {
	proptest.Check(t, func(t *rapid.T) {
		service := newService("web", namedPorts("a", "b", "c"))
		var pods []*v1.Pod
		var want, got []string
		for n := range rapid.IntRange(0, 8).Draw(t, "pods") {
			pod, isReady := newPod(n), rapid.Bool().Draw(t, "ready")
			if !isReady {
				unready(pod)
			}
			for _, port := range []string{"a", "b", "c"} {
				if number := rapid.Int32Range(0, 2).Draw(t, "number"); number > 0 {
					serving(port, number)(pod)
					want = append(want, fmt.Sprint(pod.Name, port, number, isReady))
				}
			}
			pods = append(pods, pod)
		}
		written := reconciled(nil, service, pods)
		for i, subset := range written.Subsets {
			for j, address := range slices.Concat(subset.Addresses, subset.NotReadyAddresses) {
				for _, port := range subset.Ports {
					got = append(got, fmt.Sprint(address.TargetRef.Name, port.Name, port.Port, j < len(subset.Addresses)))
				}
			}
			written.Subsets[i].Addresses = rapid.Permutation(subset.Addresses).Draw(t, "addresses")
			written.Subsets[i].NotReadyAddresses = rapid.Permutation(subset.NotReadyAddresses).Draw(t, "unready")
			written.Subsets[i].Ports = rapid.Permutation(subset.Ports).Draw(t, "ports")
		}
		slices.Sort(got)
		if diff := cmp.Diff(want, got); diff != "" {
			t.Fatal(diff)
		}
		written.Subsets = rapid.Permutation(written.Subsets).Draw(t, "subsets")
		if again := reconciled(written, service, rapid.Permutation(pods).Draw(t, "order")); again != nil {
			t.Fatalf("a change of order caused a write: %v", again)
		}
	})
}

func TestTruncationPrefersReadyAddressesAndThoseAlreadyListed(t *testing.T) {
	service := newService("web", namedPorts("http"))
	for _, test := range []struct{ ready, unready, wantReady, wantUnready int }{
		{1000, 0, 1000, 0}, {1001, 0, 1000, 0}, {1500, 300, 1000, 0}, {700, 700, 700, 300}, {0, 1200, 0, 1000},
	} {
		var pods []*v1.Pod
		for n := range test.ready + test.unready {
			pods = append(pods, newPod(1000+n, serving("http", int32(1+min(n%4, 1)))))
			if n >= test.ready {
				unready(pods[n])
			}
		}
		written := reconciled(nil, service, pods)
		over := len(pods) > capacity
		if r, u := count(written.Subsets); r != test.wantReady || u != test.wantUnready || (written.Annotations[v1.EndpointsOverCapacity] == "truncated") != over {
			t.Errorf("%v: %d ready and %d unready, with %v", test, r, u, written.Annotations)
		}
		if r, u := count(written.Subsets[:1]); r+u < 250 || r+u > 251 {
			t.Errorf("%v: a quarter of the pods got %d places", test, r+u)
		}
		if !over {
			continue
		}
		// This address sorts first.
		newcomer := newPod(1, serving("http", 2))
		if test.ready < capacity {
			unready(newcomer)
		}
		if reconciled(written, service, append(pods, newcomer)) != nil {
			t.Errorf("%v: a newcomer displaced a listed address", test)
		}
		listed := slices.Concat(written.Subsets[1].Addresses, written.Subsets[1].NotReadyAddresses)[0].TargetRef.Name
		rest := slices.DeleteFunc(append(slices.Clone(pods), newcomer), func(pod *v1.Pod) bool { return pod.Name == listed })
		if reconciled(written, service, rest) == nil {
			t.Errorf("%v: a pod that is gone stayed listed", test)
		}
		if shrunk := reconciled(written, service, pods[:10]); len(shrunk.Annotations) > 0 {
			t.Errorf("%v: back within capacity, it has %v", test, shrunk.Annotations)
		}
	}
}

func TestTheIndexAgreesWithAScan(t *testing.T) {
	someLabels := rapid.MapOf(rapid.SampledFrom([]string{"a", "b", "c"}), rapid.SampledFrom([]string{"", "x"}))
	someNamespace := rapid.SampledFrom([]string{"one", "two"})
	proptest.Check(t, func(rt *rapid.T) {
		informer := cache.NewSharedIndexInformer(&cache.ListWatch{}, &v1.Pod{}, 0, cache.Indexers{})
		index := looptest.Must(servicepods.NewIndex(informer))(t)
		services := map[cache.ObjectName]*v1.Service{}
		for range 12 {
			name := cache.NewObjectName(someNamespace.Draw(rt, "namespace"), rapid.SampledFrom([]string{"r", "s", "t"}).Draw(rt, "name"))
			var service *v1.Service
			if rapid.IntRange(0, 3).Draw(rt, "exists") > 0 {
				service = newService(name.Name)
				service.Namespace, service.Spec.Selector = name.Namespace, someLabels.Draw(rt, "selector")
			}
			index.ServiceChanged(services[name], service)
			services[name] = service
		}
		for n := range 8 {
			pod := newPod(n)
			pod.Namespace, pod.Labels = someNamespace.Draw(rt, "namespace"), someLabels.Draw(rt, "labels")
			if err := informer.GetIndexer().Add(pod); err != nil {
				rt.Fatal(err)
			}
			for name, service := range services {
				want := service != nil && len(service.Spec.Selector) > 0 && name.Namespace == pod.Namespace &&
					labels.SelectorFromSet(service.Spec.Selector).Matches(labels.Set(pod.Labels))
				if slices.Contains(index.ServicesOf(pod), name) != want || slices.Contains(index.PodsOf(service), pod) != want {
					rt.Fatalf("%s and %s should match: %t", name, pod.Name, want)
				}
			}
		}
	})
}

func TestABadFlagIsNamed(t *testing.T) {
	for flag, declare := range map[string]func() manager.Controller{
		"--concurrent-endpoint-syncs=0":            Controller,
		"--endpoint-updates-batch-period=-1s":      Controller,
		"--concurrent-service-endpoint-syncs=0":    endpointslice.Controller,
		"--endpointslice-updates-batch-period=-1s": endpointslice.Controller,
		"--max-endpoints-per-slice=0":              endpointslice.Controller,
		"--max-endpoints-per-slice=1001":           endpointslice.Controller,
	} {
		c, flags := declare(), pflag.NewFlagSet("", pflag.ContinueOnError)
		c.Flags(flags)
		if err := flags.Parse([]string{flag}); err != nil {
			t.Fatal(err)
		}
		if err := c.Validate(); err == nil || !strings.HasPrefix(err.Error(), strings.Replace(flag, "=", " is ", 1)) {
			t.Errorf("%s: %v", flag, err)
		}
	}
}
