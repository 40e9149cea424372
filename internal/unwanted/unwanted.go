// Package unwanted is the one rule for what is an orphan, and the one way to delete it.
package unwanted

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/kubernetes"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/tropopause/tropopause/internal/cloud"
	"github.com/tropopause/tropopause/internal/live"
	"github.com/tropopause/tropopause/internal/manager"
	"github.com/tropopause/tropopause/pkg/cloudprovider"
)

// LoopName is that of the loop whose account may make Remove's requests.
const LoopName = "cloud-orphan-controller"

// ErrWanted is Remove's refusal.
var ErrWanted = errors.New("the API server shows that it is wanted")

// Cluster is all that may want a resource.
type Cluster struct {
	Services []*v1.Service
	Claims   []*v1.PersistentVolumeClaim
	Volumes  []*v1.PersistentVolume
}

// Among returns the orphans. The cluster must be no older than the list.
func (c Cluster) Among(owned []cloudprovider.Owned) []cloudprovider.Owned {
	owners, disks := sets.New[types.UID](), sets.New[string]()
	for _, service := range c.Services {
		if mayWantBalancer(service) {
			owners.Insert(service.UID)
		}
	}
	for _, claim := range c.Claims {
		owners.Insert(claim.UID)
	}
	for _, volume := range c.Volumes {
		disks.Insert(DiskOf(volume))
	}
	return slices.DeleteFunc(slices.Clone(owned), func(r cloudprovider.Owned) bool {
		// Without an owner there is no proof.
		if r.Retained || r.OwnerUID == "" || r.Owner.Name == "" || r.Owner.Namespace == "" || owners.Has(r.OwnerUID) {
			return true
		}
		return r.Kind != cloudprovider.OwnedLoadBalancer && (r.Kind != cloudprovider.OwnedVolume || disks.Has(strings.ToLower(r.ID)))
	})
}

// mayWantBalancer is true whatever the class, and while a finalizer says that some
// controller is still cleaning up.
func mayWantBalancer(service *v1.Service) bool {
	return service.Spec.Type == v1.ServiceTypeLoadBalancer || len(service.Finalizers) > 0
}

// DiskOf returns a volume's disk in lower case, since Azure takes an ID in any. It ignores the
// driver: a disk that another driver has taken over is wanted.
func DiskOf(volume *v1.PersistentVolume) (id string) {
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

// Remove deletes an orphan, unless the API server now says otherwise. The client is nil only
// for a cluster that is gone.
func Remove(ctx context.Context, cl *cloud.Cloud, client kubernetes.Interface, r cloudprovider.Owned) error {
	if client != nil {
		if wanted, err := isWanted(ctx, client.CoreV1(), r); err != nil {
			return fmt.Errorf("checking that nothing wants it: %w", err)
		} else if wanted {
			return ErrWanted
		}
	}
	if disks, ok := cl.Volumes(); ok && r.Kind == cloudprovider.OwnedVolume {
		return disks.Delete(ctx, r.ID)
	}
	if balancers, ok := cl.Balancers(); ok && r.Kind == cloudprovider.OwnedLoadBalancer {
		return balancers.Delete(ctx, ownerOf(r))
	}
	return manager.Stuck(errors.New("the provider has nothing of that kind"))
}

// ownerOf is all that is known of a balancer's Service.
func ownerOf(r cloudprovider.Owned) *v1.Service {
	return &v1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: r.Owner.Namespace, Name: r.Owner.Name, UID: r.OwnerUID}}
}

func isWanted(ctx context.Context, core corev1client.CoreV1Interface, r cloudprovider.Owned) (bool, error) {
	if r.Kind == cloudprovider.OwnedLoadBalancer {
		service, err := live.Get(ctx, core.Services(r.Owner.Namespace).Get, r.Owner.Name)
		return service != nil && service.UID == r.OwnerUID && mayWantBalancer(service), err
	}
	claim, err := live.Get(ctx, core.PersistentVolumeClaims(r.Owner.Namespace).Get, r.Owner.Name)
	if err != nil || claim != nil && claim.UID == r.OwnerUID {
		return true, err
	}
	return live.Any(ctx, core.PersistentVolumes().List, "", func(volume *v1.PersistentVolume) bool { return strings.EqualFold(DiskOf(volume), r.ID) })
}
