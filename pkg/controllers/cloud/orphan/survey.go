package orphan

import (
	"context"
	"fmt"
	"maps"
	"path"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/klog/v2"

	"github.com/tropopause/tropopause/internal/cloud"
	"github.com/tropopause/tropopause/pkg/cloudprovider"
)

const (
	reasonFound        = "OrphanFound"
	reasonDeleted      = "OrphanDeleted"
	reasonDeleteFailed = "OrphanDeleteFailed"

	// reminderPeriod repeats an orphan's event before the last one expires.
	reminderPeriod = 30 * time.Minute
)

func (c *controller) survey(ctx context.Context, _ struct{}) error {
	found, err := c.listUnwanted(ctx)
	if err != nil {
		return err
	}
	if c.anyNew(found) {
		// The list may be older than an ordinary deletion that has finished since.
		again, err := c.listUnwanted(ctx)
		if err != nil {
			return err
		}
		maps.DeleteFunc(found, func(k key, _ cloudprovider.Owned) bool { _, still := again[k]; return !still })
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	now, known := time.Now(), c.orphans
	c.orphans = map[key]orphan{}
	counts := map[cloudprovider.OwnedKind]float64{cloudprovider.OwnedLoadBalancer: 0, cloudprovider.OwnedVolume: 0}
	for k, resource := range found {
		o, seen := known[k]
		if !seen || o.OwnerUID != resource.OwnerUID {
			o = orphan{since: now}
			klog.FromContext(ctx).Info("Found an orphan", "orphan", k, "owner", resource.Owner)
		}
		o.Owned = resource
		if now.Sub(o.announced) > reminderPeriod {
			o.announced = now
			c.loop.Events.Event(k.reference(), v1.EventTypeWarning, reasonFound, c.describe(o))
		}
		if c.remove && now.Sub(o.since) >= c.grace {
			c.removals.AddBackground(k)
		}
		c.orphans[k] = o
		counts[k.Kind]++
	}
	for kind, count := range counts {
		orphansFound.WithLabelValues(string(kind)).Set(count)
	}
	return nil
}

func (c *controller) anyNew(found map[key]cloudprovider.Owned) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	for k := range found {
		if _, known := c.orphans[k]; !known {
			return true
		}
	}
	return false
}

// listUnwanted judges by the caches, which is enough for a report.
func (c *controller) listUnwanted(ctx context.Context) (map[key]cloudprovider.Owned, error) {
	owned, err := c.cloud.ListOwned(ctx)
	if err != nil {
		return nil, fmt.Errorf("listing what the cluster owns: %w", err)
	}
	volumes, _ := c.volumes.List(labels.Everything()) // A lister's List cannot fail.
	handles := sets.New[string]()
	for _, volume := range volumes {
		handles.Insert(diskOf(volume))
	}
	unwanted := map[key]cloudprovider.Owned{}
	for _, r := range owned {
		// Without an owner there is no proof.
		if r.Retained || r.OwnerUID == "" || r.Owner.Name == "" || r.Owner.Namespace == "" {
			continue
		}
		wanted := true
		switch r.Kind {
		case cloudprovider.OwnedLoadBalancer:
			service, err := c.services.Services(r.Owner.Namespace).Get(r.Owner.Name)
			wanted = err == nil && serviceWants(service, r)
		case cloudprovider.OwnedVolume:
			claim, err := c.claims.PersistentVolumeClaims(r.Owner.Namespace).Get(r.Owner.Name)
			wanted = err == nil && claim.UID == r.OwnerUID || handles.Has(strings.ToLower(r.ID))
		}
		if !wanted {
			unwanted[key{r.Kind, r.ID}] = r
		}
	}
	return unwanted, nil
}

// serviceWants is true whatever the class, and while a finalizer says that some
// controller is still cleaning up.
func serviceWants(service *v1.Service, r cloudprovider.Owned) bool {
	return service.UID == r.OwnerUID && (service.Spec.Type == v1.ServiceTypeLoadBalancer || len(service.Finalizers) > 0)
}

// diskOf returns a volume's disk in lower case, since Azure takes an ID in any. It ignores the
// driver: a disk that another driver has taken over is wanted.
func diskOf(volume *v1.PersistentVolume) (id string) {
	switch source := volume.Spec; {
	case source.CSI != nil:
		id = source.CSI.VolumeHandle
	case source.AzureDisk != nil:
		id = source.AzureDisk.DataDiskURI
	case source.AWSElasticBlockStore != nil:
		// It may be aws://<zone>/<id>.
		id = path.Base(source.AWSElasticBlockStore.VolumeID)
	}
	return strings.ToLower(id)
}

func (k key) reference() *v1.ObjectReference { return cloud.Reference(string(k.Kind), k.ID) }

func (c *controller) describe(o orphan) string {
	next := "Delete it in the cloud, or run with --delete-orphans."
	if c.remove {
		next = fmt.Sprintf("It will be deleted after %s.", o.since.Add(c.grace).UTC().Format(time.RFC3339))
	}
	return fmt.Sprintf("%s %s was made for %s (UID %s), which no longer wants it. %s", o.Kind, o.ID, o.Owner, o.OwnerUID, next)
}
