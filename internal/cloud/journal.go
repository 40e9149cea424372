package cloud

import (
	"maps"
	"slices"
	"strings"
	"sync"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	upstream "k8s.io/cloud-provider"

	"github.com/tropopause/tropopause/pkg/cloudprovider"
)

// Unassigned stands, in a rehearsal, for a value that only the cloud can give.
const Unassigned = "(assigned by the cloud)"

// Journal takes the place of the cloud for every call that would change it.
type Journal struct {
	// Focus, if set, picks the Services whose balancers are looked at.
	Focus func(*v1.Service) bool

	mu sync.Mutex
	// steps are by what they are about, so that a call which is repeated counts once.
	steps   map[string][]Step
	plans   map[types.UID]balancerPlan
	created map[string]*upstream.Route
	// deleted has routes, disks by their ID, and balancers by their Service's UID.
	deleted map[string]bool
}

// Step is a change that was not made.
type Step struct {
	Object v1.ObjectReference
	cloudprovider.Change
	// Unknown says that the summary is no change, but why the changes cannot be known.
	Unknown bool
}

// Rehearse has all writes from now on go to a journal. It comes before any call.
func (c *Cloud) Rehearse() *Journal {
	c.journal = &Journal{steps: map[string][]Step{}, plans: map[types.UID]balancerPlan{}, created: map[string]*upstream.Route{}, deleted: map[string]bool{}}
	return c.journal
}

// Rehearsing reports whether writes go to a journal.
func (c *Cloud) Rehearsing() bool { return c.journal != nil }

// Steps keeps the order of those that belong together.
func (j *Journal) Steps() (all []Step) {
	j.mu.Lock()
	defer j.mu.Unlock()
	for _, key := range slices.Sorted(maps.Keys(j.steps)) {
		all = append(all, j.steps[key]...)
	}
	return all
}

func (j *Journal) set(key string, steps ...Step) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.steps[key] = steps
}

func (j *Journal) note(object v1.ObjectReference, change cloudprovider.Change) {
	j.set(object.Kind+"/"+object.Namespace+"/"+object.Name+"/"+change.Summary, Step{Object: object, Change: change})
}

func (j *Journal) foresee(resource cloudprovider.Resource, change cloudprovider.Change) {
	j.note(v1.ObjectReference{Kind: resource.Kind, Name: resource.ID}, change)
}

func nodeReference(name string) v1.ObjectReference {
	return v1.ObjectReference{Kind: "Node", Name: name}
}

func diskReference(id string) v1.ObjectReference { return v1.ObjectReference{Kind: "Disk", Name: id} }

func routeKey(route *upstream.Route) string {
	return route.DestinationCIDR + " " + string(route.TargetNode)
}

func (j *Journal) createRoute(route *upstream.Route) {
	j.note(nodeReference(string(route.TargetNode)), cloudprovider.Change{Summary: "create the route for " + route.DestinationCIDR})
	j.mu.Lock()
	defer j.mu.Unlock()
	j.created[routeKey(route)] = route
}

func (j *Journal) deleteRoute(route *upstream.Route) {
	target := "to the Node " + string(route.TargetNode)
	if route.Blackhole || route.TargetNode == "" {
		target = "to no instance"
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.created[routeKey(route)] == route {
		// Its Node is to be deleted.
		delete(j.created, routeKey(route))
		delete(j.steps, "Node//"+string(route.TargetNode)+"/create the route for "+route.DestinationCIDR)
		return
	}
	j.deleted[routeKey(route)] = true
	j.steps["Route/"+routeKey(route)] = []Step{{
		Object: v1.ObjectReference{Kind: "Route", Name: route.DestinationCIDR},
		Change: cloudprovider.Change{Summary: "delete the route", Old: target, Destructive: true},
	}}
}

// amend makes a list of routes what it would be by now.
func (j *Journal) amend(listed []*upstream.Route) []*upstream.Route {
	j.mu.Lock()
	defer j.mu.Unlock()
	listed = slices.DeleteFunc(slices.Clone(listed), func(route *upstream.Route) bool { return route == nil || j.deleted[routeKey(route)] })
	return slices.AppendSeq(listed, maps.Values(j.created))
}

func (j *Journal) markDeleted(key string) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.deleted[strings.ToLower(key)] = true
}

// remaining leaves out what would be deleted by now.
func (j *Journal) remaining(owned []cloudprovider.Owned) []cloudprovider.Owned {
	j.mu.Lock()
	defer j.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(owned), func(r cloudprovider.Owned) bool {
		return j.deleted[strings.ToLower(r.ID)] || r.Kind == cloudprovider.OwnedLoadBalancer && j.deleted[string(r.OwnerUID)]
	})
}
