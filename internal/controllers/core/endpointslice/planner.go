package endpointslice

import (
	"fmt"
	"hash/maphash"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	v1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/types"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/endpointslice/metrics"
	"k8s.io/endpointslice/trafficdist"
	endpointutil "k8s.io/endpointslice/util"
	"k8s.io/klog/v2"
	"k8s.io/utils/ptr"

	"github.com/tropopause/tropopause/internal/reminder"
	"github.com/tropopause/tropopause/internal/servicepods"
)

// plan is what must change for one Service.
type plan struct {
	service  *v1.Service
	existing []*discoveryv1.EndpointSlice
	// inputs is a digest of all that decides which endpoint is in which slice.
	inputs uint64

	create, update, remove []*discoveryv1.EndpointSlice
	notices                []reminder.Notice
	// stranded is one of the pods that are left out for lack of a Node.
	stranded *v1.Pod
}

// planner makes no request. The library lays out the slices, at the cost of several slow
// hashes for each pod. So while a layout holds, the planner only refreshes its conditions.
type planner struct {
	nodes   corelisters.NodeLister
	library *library
	seed    maphash.Seed
	// zoneCounts rises whenever the zones' shares may have changed.
	zoneCounts atomic.Uint64
	// layouts has, by Service, the digest of the inputs and slices that the last applied plan left.
	layouts sync.Map
}

func newPlanner(nodes corelisters.NodeLister, sliceSize int32) *planner {
	return &planner{nodes: nodes, library: newLibrary(nodes, sliceSize), seed: maphash.MakeSeed()}
}

func (pl *planner) setNodes(logger klog.Logger, nodes []*v1.Node) {
	pl.library.topology.SetNodes(logger.V(libraryVerbosity), nodes)
	pl.zoneCounts.Add(1)
}

func (pl *planner) forget(service cache.ObjectName) {
	pl.layouts.Delete(service)
	pl.library.forget(service)
}

// plan changes none of its arguments. It must not run twice at once for a Service.
func (pl *planner) plan(logger klog.Logger, service *v1.Service, pods []*v1.Pod, existing []*discoveryv1.EndpointSlice, triggered time.Time) (*plan, error) {
	p := &plan{service: service, existing: existing}
	pods = pl.survey(p, pods)
	if last, ok := pl.layouts.LoadAndDelete(cache.MetaObjectToName(service)); ok && last == p.inputs+pl.digestSlices(existing) {
		p.refreshConditions(pods, triggered)
		return p, nil
	}
	if err := pl.library.layOut(logger, p, pods, triggered); err != nil {
		return nil, fmt.Errorf("planning the EndpointSlices of Service %s: %w", klog.KObj(service), err)
	}
	return p, nil
}

// applied takes a plan that was carried out in full, and the slices that its writes returned.
func (pl *planner) applied(p *plan, written []*discoveryv1.EndpointSlice) {
	layout := p.inputs + pl.digestSlices(p.existing) + pl.digestSlices(written) - pl.digestSlices(p.update) - pl.digestSlices(p.remove)
	pl.layouts.Store(cache.MetaObjectToName(p.service), layout)
}

// survey sets the plan's inputs and stranded pod, and returns the pods to list. Digests are
// sums, so that order does not matter.
func (pl *planner) survey(p *plan, pods []*v1.Pod) []*v1.Pod {
	// A pod's name, host name and ports follow from its UID.
	type placement struct {
		pod            types.UID
		node, zone     string
		ips            [2]v1.PodIP
		ready, leaving bool
	}
	p.inputs = maphash.String(pl.seed, p.service.ResourceVersion)
	balanced := mayBalanceZones(p.service)
	if balanced {
		p.inputs += maphash.Comparable(pl.seed, pl.zoneCounts.Load())
	}
	listed := make([]*v1.Pod, 0, len(pods))
	for _, pod := range pods {
		place := placement{pod: pod.UID, node: pod.Spec.NodeName}
		if node, err := pl.nodes.Get(pod.Spec.NodeName); err == nil {
			place.zone = zoneOf(node)
		} else if !p.service.Spec.PublishNotReadyAddresses {
			if p.stranded == nil || pod.Name < p.stranded.Name {
				p.stranded = pod
			}
			continue
		}
		copy(place.ips[:], pod.Status.PodIPs)
		if balanced {
			place.ready, place.leaving = endpointutil.IsPodReady(pod), pod.DeletionTimestamp != nil
		}
		p.inputs += maphash.Comparable(pl.seed, place)
		listed = append(listed, pod)
	}
	return listed
}

func (pl *planner) digestSlices(list []*discoveryv1.EndpointSlice) (sum uint64) {
	for _, slice := range list {
		sum += maphash.Comparable(pl.seed, [2]string{slice.Name, slice.ResourceVersion})
	}
	return sum
}

// mayBalanceZones is true of every Service for which one endpoint's hints depend on the others.
func mayBalanceZones(service *v1.Service) bool {
	return strings.EqualFold(service.Annotations[v1.AnnotationTopologyMode], "auto") ||
		strings.EqualFold(service.Annotations[v1.DeprecatedAnnotationTopologyAwareHints], "auto")
}

// refreshConditions updates the slices in which a pod has turned ready, unready or terminating.
func (p *plan) refreshConditions(pods []*v1.Pod, triggered time.Time) {
	byUID := make(map[types.UID]*v1.Pod, len(pods))
	for _, pod := range pods {
		byUID[pod.UID] = pod
	}
	for _, slice := range p.existing {
		refreshed := slice
		for i, endpoint := range slice.Endpoints {
			pod := byUID[ptr.Deref(endpoint.TargetRef, v1.ObjectReference{}).UID]
			if pod == nil {
				continue
			}
			serving, terminating := endpointutil.IsPodReady(pod), pod.DeletionTimestamp != nil
			if ptr.Equal(endpoint.Conditions.Serving, &serving) && ptr.Equal(endpoint.Conditions.Terminating, &terminating) {
				continue
			}
			if refreshed == slice {
				refreshed = slice.DeepCopy()
			}
			ready := serving && !terminating || p.service.Spec.PublishNotReadyAddresses
			refreshed.Endpoints[i].Conditions = discoveryv1.EndpointConditions{Ready: new(ready), Serving: new(serving), Terminating: new(terminating)}
			refreshed.Endpoints[i].Hints = nil
		}
		if refreshed != slice {
			servicepods.SetTriggerTime(&refreshed.ObjectMeta, triggered)
			p.update = append(p.update, refreshed)
		}
	}
	_, p.update, _ = trafficdist.ReconcileHints(p.service.Spec.TrafficDistribution, nil, p.update, nil)
	metrics.EndpointSliceChanges.WithLabelValues("update").Add(float64(len(p.update)))
}

func (p *plan) existingNamed(name string) *discoveryv1.EndpointSlice {
	if i := slices.IndexFunc(p.existing, func(slice *discoveryv1.EndpointSlice) bool { return slice.Name == name }); i >= 0 {
		return p.existing[i]
	}
	return nil
}
