package endpointslice

import (
	"context"
	"errors"
	"maps"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	discoveryclient "k8s.io/client-go/kubernetes/typed/discovery/v1"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/record"
	"k8s.io/endpointslice"
	"k8s.io/endpointslice/topologycache"
	endpointutil "k8s.io/endpointslice/util"
	"k8s.io/klog/v2"

	"github.com/tropopause/tropopause/internal/reminder"
)

// libraryVerbosity hides what the library logs at every sync.
const libraryVerbosity = 4

// library turns the reconciler of k8s.io/endpointslice into a maker of plans. Left to itself it
// would write with no deadline or precondition, and hide the errors' types. So it is given a
// client and a recorder that only note what it asks for.
type library struct {
	reconciler *endpointslice.Reconciler
	topology   *topologycache.TopologyCache
	tracker    *endpointutil.EndpointSliceTracker
	// drafts has the plans in the making, by Service. One reconciler serves them all,
	// because its gauges are totals.
	drafts sync.Map
}

func newLibrary(nodes corelisters.NodeLister, sliceSize int32) *library {
	l := &library{topology: topologycache.NewTopologyCache(), tracker: endpointutil.NewEndpointSliceTracker()}
	l.reconciler = endpointslice.NewReconciler(notingClient{library: l}, nodes, sliceSize, l.tracker, l.topology,
		notingRecorder{library: l}, managedBy, endpointslice.WithPreferSameTrafficDistributionEnabled(true))
	return l
}

// layOut fills in the plan's changes and notices.
func (l *library) layOut(logger klog.Logger, p *plan, pods []*v1.Pod, triggered time.Time) error {
	name := cache.MetaObjectToName(p.service)
	l.drafts.Store(name, p)
	defer l.drafts.Delete(name)
	// Loop.Wrote does the tracker's job.
	defer l.tracker.DeleteService(name.Namespace, name.Name)
	// The reconciler sorts parts of the slices in place.
	copies := make([]*discoveryv1.EndpointSlice, len(p.existing))
	for i, slice := range p.existing {
		copies[i] = slice.DeepCopy()
	}
	return l.reconciler.Reconcile(logger.V(libraryVerbosity), p.service, pods, copies, triggered)
}

func (l *library) forget(service cache.ObjectName) {
	l.reconciler.DeleteService(service.Namespace, service.Name)
	l.topology.RemoveHints(service.String(), discoveryv1.AddressTypeIPv4)
	l.topology.RemoveHints(service.String(), discoveryv1.AddressTypeIPv6)
}

func (l *library) draft(namespace, service string) *plan {
	p, _ := l.drafts.Load(cache.NewObjectName(namespace, service))
	return p.(*plan)
}

// The embedded interfaces below are nil. If a later library calls more of them, the sync panics and fails.

type notingClient struct {
	kubernetes.Interface
	library *library
}

func (c notingClient) DiscoveryV1() discoveryclient.DiscoveryV1Interface {
	return notingGroup{library: c.library}
}

type notingGroup struct {
	discoveryclient.DiscoveryV1Interface
	library *library
}

func (g notingGroup) EndpointSlices(namespace string) discoveryclient.EndpointSliceInterface {
	return notingSlices{library: g.library, namespace: namespace}
}

type notingSlices struct {
	discoveryclient.EndpointSliceInterface
	library   *library
	namespace string
}

func (s notingSlices) Create(_ context.Context, slice *discoveryv1.EndpointSlice, _ metav1.CreateOptions) (*discoveryv1.EndpointSlice, error) {
	p := s.library.draft(s.namespace, slice.Labels[discoveryv1.LabelServiceName])
	p.create = append(p.create, slice)
	return slice, nil
}

func (s notingSlices) Update(_ context.Context, slice *discoveryv1.EndpointSlice, _ metav1.UpdateOptions) (*discoveryv1.EndpointSlice, error) {
	p := s.library.draft(s.namespace, slice.Labels[discoveryv1.LabelServiceName])
	old := p.existingNamed(slice.Name)
	// A slice that is put to a new use comes with nothing of the old one but its name.
	slice.UID, slice.ResourceVersion, slice.Finalizers = old.UID, old.ResourceVersion, old.Finalizers
	if !maps.Equal(old.Labels, slice.Labels) || !equality.Semantic.DeepEqual(old.Endpoints, slice.Endpoints) ||
		endpointutil.NewPortMapKey(old.DeepCopy().Ports) != endpointutil.NewPortMapKey(slice.Ports) {
		p.update = append(p.update, slice)
	}
	return slice, nil
}

// Delete is told no Service, so it finds the draft that has the slice. Two have it only
// if its label has just been changed, and then the sync is tried again.
func (s notingSlices) Delete(_ context.Context, name string, _ metav1.DeleteOptions) error {
	var holders []*plan
	for _, draft := range s.library.drafts.Range {
		if p := draft.(*plan); p.service.Namespace == s.namespace && p.existingNamed(name) != nil {
			holders = append(holders, p)
		}
	}
	if len(holders) != 1 {
		return errors.New("it is moving between Services")
	}
	holders[0].remove = append(holders[0].remove, holders[0].existingNamed(name))
	return nil
}

type notingRecorder struct {
	record.EventRecorder
	library *library
}

func (r notingRecorder) Event(object runtime.Object, eventType, reason, message string) {
	service := object.(*v1.Service)
	p := r.library.draft(service.Namespace, service.Name)
	p.notices = append(p.notices, reminder.Notice{Type: eventType, Reason: reason, Message: message})
}
