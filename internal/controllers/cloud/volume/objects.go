package volume

import (
	"context"
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/tropopause/tropopause/internal/live"
	"github.com/tropopause/tropopause/internal/manager"
	"github.com/tropopause/tropopause/internal/patch"
	"github.com/tropopause/tropopause/internal/unwanted"
)

// handle is the disk behind a volume. It is empty for nil and for another driver's.
func (c *controller) handle(volume *v1.PersistentVolume) string {
	if volume == nil || volume.Spec.CSI == nil || volume.Spec.CSI.Driver != c.disks.Driver {
		return ""
	}
	return volume.Spec.CSI.VolumeHandle
}

func diskKey(volume *v1.PersistentVolume) []string {
	if disk := unwanted.DiskOf(volume); disk != "" {
		return []string{disk}
	}
	return nil
}

// volumesOn ignores the driver, since another may have taken a disk over, and letter case, as
// Azure does. A false match only keeps a disk.
func (c *controller) volumesOn(handle string) []*v1.PersistentVolume {
	return c.volumesByDisk.Get(strings.ToLower(handle))
}

func volumeKey(attachment *storagev1.VolumeAttachment) []string {
	if name := attachment.Spec.Source.PersistentVolumeName; name != nil {
		return []string{*name}
	}
	return nil
}

func nodeKey(attachment *storagev1.VolumeAttachment) []string {
	return []string{attachment.Spec.NodeName}
}

type object interface {
	runtime.Object
	metav1.Object
}

// edit writes a change, if it is one, provided that the object is still as it was read.
func edit[T object](ctx context.Context, loop *manager.Loop, client patch.Client[T], before T, change func(T), subresources ...string) (T, error) {
	after := before.DeepCopyObject().(T)
	change(after)
	if equality.Semantic.DeepEqual(before, after) {
		return before, nil
	}
	written, err := patch.Locked(ctx, client, before, after, subresources...)
	if err == nil {
		loop.Wrote(ctx, written)
	}
	return written, err
}

func hasFinalizer(o metav1.Object, finalizer string) bool {
	return slices.Contains(o.GetFinalizers(), finalizer)
}

func addFinalizer(o metav1.Object, finalizer string) {
	if !hasFinalizer(o, finalizer) {
		o.SetFinalizers(append(o.GetFinalizers(), finalizer))
	}
}

func removeFinalizer(o metav1.Object, finalizer string) {
	o.SetFinalizers(slices.DeleteFunc(o.GetFinalizers(), func(f string) bool { return f == finalizer }))
}

// node returns nil only if the API server says that there is no such Node.
func (c *controller) node(ctx context.Context, name string) (*v1.Node, error) {
	if node, err := c.nodes.Get(name); err == nil {
		return node, nil
	}
	return c.liveNode(ctx, name)
}

// liveNode returns nil if there is none.
func (c *controller) liveNode(ctx context.Context, name string) (*v1.Node, error) {
	node, err := live.Get(ctx, c.loop.Client.CoreV1().Nodes().Get, name)
	if err != nil {
		return nil, fmt.Errorf("reading Node %s: %w", name, err)
	}
	return node, nil
}
