// Package unwanted is the one rule for what is an orphan, and the one way to delete it.
package unwanted

import (
	"context"
	"errors"
	"path"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/pager"

	"github.com/tropopause/tropopause/internal/cloud"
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
		disks.Insert(diskOf(volume))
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

// Remove deletes an orphan, unless the API server now says otherwise. The client is nil only
// for a cluster that is gone.
func Remove(ctx context.Context, cl *cloud.Cloud, client kubernetes.Interface, r cloudprovider.Owned) error {
	if client != nil {
		if err := confirm(ctx, client, r); err != nil {
			return err
		}
	}
	if disks, ok := cl.Volumes(); ok && r.Kind == cloudprovider.OwnedVolume {
		return disks.Delete(ctx, r.ID)
	}
	if balancers, ok := cl.Balancers(); ok && r.Kind == cloudprovider.OwnedLoadBalancer {
		return balancers.Delete(ctx, OwnerOf(r))
	}
	return manager.Stuck(errors.New("the provider has nothing of that kind"))
}

// OwnerOf is all that is known of a balancer's Service.
func OwnerOf(r cloudprovider.Owned) *v1.Service {
	return &v1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: r.Owner.Namespace, Name: r.Owner.Name, UID: r.OwnerUID}}
}

func confirm(ctx context.Context, client kubernetes.Interface, r cloudprovider.Owned) error {
	core := client.CoreV1()
	if r.Kind == cloudprovider.OwnedLoadBalancer {
		service, err := core.Services(r.Owner.Namespace).Get(ctx, r.Owner.Name, metav1.GetOptions{})
		if err == nil && service.UID == r.OwnerUID && mayWantBalancer(service) {
			return ErrWanted
		} else if apierrors.IsNotFound(err) {
			return nil
		}
		return err
	}
	claim, err := core.PersistentVolumeClaims(r.Owner.Namespace).Get(ctx, r.Owner.Name, metav1.GetOptions{})
	if err == nil && claim.UID == r.OwnerUID {
		return ErrWanted
	} else if err != nil && !apierrors.IsNotFound(err) {
		return err
	}
	volumes := pager.New(func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		return core.PersistentVolumes().List(ctx, options)
	})
	return volumes.EachListItem(ctx, metav1.ListOptions{}, func(object runtime.Object) error {
		if strings.EqualFold(diskOf(object.(*v1.PersistentVolume)), r.ID) {
			return ErrWanted
		}
		return nil
	})
}
