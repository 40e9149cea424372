package cloudprovider

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/types"
)

// Inventory is offered by a provider that can list what it made for the cluster.
// The manager then reports orphans, and restores disks that someone detached.
type Inventory interface {
	// SetClusterUID is called before Initialize, unless the UID cannot be read.
	// The provider marks every balancer and disk that it creates with it: names,
	// unlike the UID, can be shared by two clusters.
	SetClusterUID(uid types.UID)

	// ListOwned returns what carries both that mark and the UID of one Service or
	// claim. It leaves out balancers that were handed to another controller. If it does
	// without a kind, as for want of a permission, it says so through Notify.
	ListOwned(ctx context.Context, clusterName string) ([]Owned, error)

	// RetainVolume marks a disk as one to keep, so that it never counts as an
	// orphan. It returns nil only if the mark is stored or ListOwned will never list
	// the disk. A provider without Volumes never gets this call.
	RetainVolume(ctx context.Context, clusterName, volumeID string) error
}

// OwnedKind says what an Owned is.
type OwnedKind string

// The kinds that can become orphans.
const (
	// OwnedLoadBalancer stands for all the pieces made for one Service.
	// EnsureLoadBalancerDeleted must remove them, given a Service that has only
	// the owner's namespace, name and UID. It is called without GetLoadBalancer
	// first, so it must succeed when there is nothing to remove.
	OwnedLoadBalancer OwnedKind = "LoadBalancer"
	// OwnedVolume is a disk made for a claim.
	OwnedVolume OwnedKind = "Volume"
)

// Owned is something in the cloud that was provably made for this cluster.
type Owned struct {
	Kind OwnedKind
	// ID is the cloud's name for it: for a disk, its Volume.ID.
	ID string
	// Owner and OwnerUID identify the Service or claim that it was made for.
	Owner    types.NamespacedName
	OwnerUID types.UID
	// Proof names, for people, the marks that show it, such as "the tag example.com/uid".
	Proof string
	// Created is zero if the cloud does not say.
	Created time.Time
	// Retained is true of a disk that RetainVolume has marked.
	Retained bool
	// AttachedTo holds the provider IDs of the instances that have the disk.
	AttachedTo []string
}
