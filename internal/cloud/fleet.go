package cloud

import (
	"context"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
	v1 "k8s.io/api/core/v1"
	upstream "k8s.io/cloud-provider"

	"github.com/tropopause/tropopause/internal/coalesce"
	"github.com/tropopause/tropopause/pkg/cloudprovider"
)

// Fleet is one list of the cluster's instances. It proves presence, never absence.
type Fleet struct {
	byID, byName map[string]*cloudprovider.Instance
}

func newFleet(instances []cloudprovider.Instance) *Fleet {
	f := &Fleet{byID: make(map[string]*cloudprovider.Instance, len(instances)), byName: map[string]*cloudprovider.Instance{}}
	for i := range instances {
		instance := &instances[i]
		if instance.ProviderID == "" {
			continue
		}
		f.byID[instance.ProviderID] = instance
		if instance.State == cloudprovider.InstanceTerminated {
			continue
		}
		for _, name := range instance.NodeNames {
			if other, taken := f.byName[name]; taken && other != instance {
				// An ambiguous name is for the provider to settle.
				f.byName[name] = nil
			} else {
				f.byName[name] = instance
			}
		}
	}
	return f
}

// Find returns a Node's instance, or nil.
func (f *Fleet) Find(node *v1.Node) *cloudprovider.Instance {
	if node.Spec.ProviderID != "" {
		return f.byID[node.Spec.ProviderID]
	}
	return f.byName[node.Name]
}

// metadata returns nil if the Node needs a lookup of its own.
func (f *Fleet) metadata(node *v1.Node) *upstream.InstanceMetadata {
	instance := f.Find(node)
	if instance == nil || instance.State == cloudprovider.InstanceTerminated || instance.Incomplete && Uninitialized(node) {
		return nil
	}
	return &instance.InstanceMetadata
}

// fleetReader is shared by all loops, so that one list can serve them all.
type fleetReader struct {
	*coalesce.Reader[*Fleet]
	// singles allows a trickle of single lookups, which cost less than a list.
	singles *rate.Limiter
	// tried is set once a list has ended. Before that every Node is due, as after any start.
	tried *atomic.Bool
}

func (c *Cloud) newFleetReader() fleetReader {
	lister, ok := c.provider.(cloudprovider.InstanceLister)
	if !ok {
		return fleetReader{}
	}
	tried := new(atomic.Bool)
	return fleetReader{
		tried:   tried,
		singles: rate.NewLimiter(rate.Every(2*time.Second), 2),
		Reader: coalesce.NewReader(func(ctx context.Context) (*Fleet, error) {
			defer tried.Store(true)
			instances, err := read(ctx, c, "ListInstances", lister.ListInstances)
			if err != nil {
				return nil, err
			}
			return newFleet(instances), nil
		}),
	}
}

func (r fleetReader) worthListing(since time.Time) bool {
	_, cached := r.Cached(since)
	return cached || !r.tried.Load() || !r.singles.Allow()
}

// CanList reports whether List may be called.
func (i *Instances) CanList() bool { return i.cloud.fleet.Reader != nil }

// List returns a list that was begun no earlier than since.
func (i *Instances) List(ctx context.Context, since time.Time) (*Fleet, error) {
	return i.cloud.fleet.Since(ctx, since)
}

// RunningBeside returns the provider IDs of the listed instances that run and are none of
// these Nodes'. It returns none if the provider cannot list.
func (c *Cloud) RunningBeside(ctx context.Context, nodes []*v1.Node) (ids []string, _ error) {
	if c.fleet.Reader == nil {
		return nil, nil
	}
	fleet, err := c.fleet.Since(ctx, time.Now())
	if err != nil {
		return nil, err
	}
	known := map[*cloudprovider.Instance]bool{}
	for _, node := range nodes {
		known[fleet.Find(node)] = true
	}
	for _, id := range slices.Sorted(maps.Keys(fleet.byID)) {
		if instance := fleet.byID[id]; instance.State == cloudprovider.InstanceRunning && !known[instance] {
			ids = append(ids, id)
		}
	}
	return ids, nil
}
