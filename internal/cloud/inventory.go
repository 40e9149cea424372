package cloud

import (
	"context"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
	"k8s.io/klog/v2"

	"github.com/tropopause/tropopause/pkg/cloudprovider"
)

// Identify gives a provider that keeps an inventory the cluster's UID, which is
// that of kube-system. It returns once it has, or is forbidden to, or ctx ends.
func (c *Cloud) Identify(ctx context.Context, client kubernetes.Interface) {
	if !c.OffersInventory() {
		return
	}
	// The only error is the context's, which the caller sees for itself.
	_ = wait.PollUntilContextCancel(ctx, 2*time.Second, true, func(ctx context.Context) (bool, error) {
		attempt, cancel := context.WithTimeout(ctx, 10*time.Second)
		defer cancel()
		namespace, err := client.CoreV1().Namespaces().Get(attempt, metav1.NamespaceSystem, metav1.GetOptions{})
		switch {
		case err == nil:
			c.SetClusterUID(namespace.UID)
		case apierrors.IsForbidden(err):
			// Vendors' roles do not allow it, so this is no fault.
			klog.FromContext(ctx).Info("Running without the cluster's UID, so what is made now can never be reported as an orphan", "reason", err)
		case ctx.Err() == nil:
			klog.FromContext(ctx).Error(err, "Could not read the cluster's UID, which orphan reports need")
		}
		return err == nil || apierrors.IsForbidden(err), nil
	})
}

// SetClusterUID is for a provider that OffersInventory.
func (c *Cloud) SetClusterUID(uid types.UID) {
	c.clusterUID = uid
	c.provider.(cloudprovider.Inventory).SetClusterUID(uid)
}

// ClusterUID is empty unless HasInventory.
func (c *Cloud) ClusterUID() types.UID { return c.clusterUID }

// HasInventory reports whether ListOwned may be called.
func (c *Cloud) HasInventory() bool { return c.clusterUID != "" }

// OffersInventory reports whether the provider could list what it made, given the cluster's UID.
func (c *Cloud) OffersInventory() bool {
	_, ok := c.provider.(cloudprovider.Inventory)
	return ok
}

// ListOwned returns what was provably made for this cluster's Services and claims.
func (c *Cloud) ListOwned(ctx context.Context) ([]cloudprovider.Owned, error) {
	return read(ctx, c, "ListOwned", func(ctx context.Context) ([]cloudprovider.Owned, error) {
		owned, err := c.provider.(cloudprovider.Inventory).ListOwned(ctx, c.clusterName)
		if c.journal != nil {
			owned = c.journal.remaining(owned)
		}
		return owned, err
	})
}
