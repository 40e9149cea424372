package cloudprovider

import (
	"context"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
)

// Volumes is offered by a provider that has disks. It follows the CSI
// controller service: every call can be repeated, and the manager may be killed
// between any two. Calls for different volumes run at the same time.
type Volumes interface {
	// VolumeDriver is the CSI driver name. StorageClasses give it as their
	// provisioner.
	VolumeDriver() string

	// CreateVolume returns the disk that has the request's name, creating it if
	// there is none. An existing disk is returned as it is, even if it lies
	// outside the request's zones or has other parameters. That must hold even while
	// reads lag: this call is also how an abandoned disk is found. The call that
	// creates a disk also marks it as belonging to this driver and cluster.
	CreateVolume(ctx context.Context, clusterName string, request VolumeRequest) (*Volume, error)

	// DeleteVolume returns nil once the disk is gone. It refuses a disk that is
	// attached, or that lacks the marks that CreateVolume sets.
	DeleteVolume(ctx context.Context, clusterName, volumeID string) error

	// AttachVolume returns once the disk is attached, with what the node plugin
	// needs to find the device. It never takes a disk from another instance.
	AttachVolume(ctx context.Context, attachment VolumeAttachment) (map[string]string, error)

	// DetachVolume returns nil once the cloud shows that the disk is not attached
	// to that instance. It never forces a detach from a running instance.
	DetachVolume(ctx context.Context, attachment VolumeAttachment) error
}

// VolumeExpander is offered, beside Volumes, by a provider whose disks can grow. The
// kubelet then has the node plugin grow the filesystem.
type VolumeExpander interface {
	// ExpandVolume returns the disk's real size once that is at least the size asked
	// for, and usable by the instance that has the disk. It changes nothing on a disk
	// that is big enough. After ErrInvalidRequest or ErrExhausted the next call may ask
	// for another size; after any other error it asks for the same.
	ExpandVolume(ctx context.Context, clusterName string, expansion VolumeExpansion) (bytes int64, err error)
}

// VolumeExpansion asks for a bigger disk, which may be attached and in use.
type VolumeExpansion struct {
	// VolumeID is the disk's Volume.ID.
	VolumeID string
	// Bytes is the least size.
	Bytes int64
}

// VolumeRequest describes the disk that a claim asks for.
type VolumeRequest struct {
	// Name is derived from the claim's UID, so it is unique across clusters.
	Name string
	// Claim and ClaimUID identify the claim, for the disk's tags.
	Claim    types.NamespacedName
	ClaimUID types.UID
	// Bytes is the least size. LimitBytes, unless zero, is the greatest.
	Bytes, LimitBytes int64
	// AccessModes must all be supported, or the request is invalid.
	AccessModes []v1.PersistentVolumeAccessMode
	// Block is true for a raw block volume.
	Block bool
	// Parameters are the StorageClass's, less those under csi.storage.k8s.io/.
	Parameters map[string]string
	// Zones are the acceptable values of topology.kubernetes.io/zone, best first.
	// It is empty when the nodes have no zone.
	Zones []string
}

// Volume is a disk in the cloud.
type Volume struct {
	// ID becomes the PersistentVolume's volume handle.
	ID string
	// Bytes is the real size.
	Bytes int64
	// Region and Zones say where the disk can be attached, in the values that the
	// Nodes' topology labels have. Empty means anywhere.
	Region string
	Zones  []string
	// Attributes are stored in the PersistentVolume and reach the node plugin.
	// They must hold no secret.
	Attributes map[string]string
}

// VolumeAttachment pairs a disk with an instance.
type VolumeAttachment struct {
	// VolumeID is the disk's Volume.ID.
	VolumeID string
	// ProviderID is the spec.providerID of the instance's Node.
	ProviderID string
	// ReadOnly asks for a read-only attachment. DetachVolume ignores it.
	ReadOnly bool
}
