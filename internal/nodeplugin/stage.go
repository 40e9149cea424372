package nodeplugin

import (
	"context"
	"slices"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"k8s.io/klog/v2"

	"github.com/tropopause/tropopause/internal/nodeplugin/device"
	"github.com/tropopause/tropopause/internal/nodeplugin/filesystem"
	"github.com/tropopause/tropopause/internal/nodeplugin/mounts"
)

// NodeStageVolume mounts a volume's filesystem once for the node. For a raw block volume it only finds the device.
func (n *node) NodeStageVolume(ctx context.Context, request *csi.NodeStageVolumeRequest) (*csi.NodeStageVolumeResponse, error) {
	id := request.GetVolumeId()
	path, err := parseTarget(id, "staging_target_path", request.GetStagingTargetPath())
	if err != nil {
		return nil, err
	}
	u, err := parseUse(request.GetVolumeCapability())
	if err != nil {
		return nil, err
	}
	return &csi.NodeStageVolumeResponse{}, n.exclusively(ctx, id, func() error {
		wait, cancel := n.patiently(ctx)
		defer cancel()
		dev, err := n.host.Await(wait, n.driver, device.Disk{ID: id, Attachment: request.GetPublishContext()})
		if err != nil {
			return err
		}
		defer dev.Close()
		if u.block {
			return nil
		}
		if err := dev.Lock(wait); err != nil {
			return err
		}
		u.readOnly = u.readOnly || dev.ReadOnly
		return n.stage(ctx, filesystem.Volume{ID: id, Device: dev, StateDir: n.pluginDir()}, path, u)
	})
}

func (n *node) stage(ctx context.Context, volume filesystem.Volume, path string, u use) error {
	table, err := mounts.ReadTable()
	if err != nil {
		return err
	}
	staged, mounted := table.At(path)
	switch {
	case !mounted:
		if staged.Filesystem, err = n.mountFilesystem(ctx, table, volume, path, u); err != nil {
			return err
		}
	case staged.Device != volume.Device.Number:
		return status.Errorf(codes.AlreadyExists, "another device is mounted at %s: stop the volume's pods on this node, and unmount it if it stays", path)
	case u.filesystem != "" && staged.Filesystem != u.filesystem || staged.ReadOnly != u.readOnly:
		return status.Errorf(codes.AlreadyExists, "it is mounted at %s as %s with read-only %t: stop its pods on this node to change that", path, staged.Filesystem, staged.ReadOnly)
	}
	// The disk may have grown while it was detached, or be a larger copy. If this fails, the volume is still of use.
	if !u.readOnly {
		if err := volume.Grow(staged.Filesystem, path); err != nil {
			klog.FromContext(ctx).Error(err, "The filesystem keeps its size")
		}
	}
	return nil
}

func (n *node) mountFilesystem(ctx context.Context, table mounts.Table, volume filesystem.Volume, path string, u use) (string, error) {
	dev := volume.Device
	// Where disks have no serial, this is what keeps one volume's data from another's pods.
	if i := slices.IndexFunc(table, func(m mounts.Mount) bool { return m.Device == dev.Number }); i >= 0 {
		return "", status.Errorf(codes.FailedPrecondition, "%s is already mounted at %s: unmount it there", dev.Name(), table[i].Path)
	}
	if err := makeMountPoint(table, path, false); err != nil {
		return "", err
	}
	kind, err := volume.Prepare(ctx, u.filesystem, u.readOnly)
	if err != nil {
		return "", err
	}
	options := slices.Clone(u.options)
	if kind == filesystem.XFS {
		// A copy of a disk has the UUID of the original, which may be on this node too.
		options = append(options, "nouuid")
	}
	if u.readOnly {
		options = append(options, "ro")
	}
	if err := n.mounter.Mount(dev.Name(), path, kind, options); err != nil {
		return "", err
	}
	klog.FromContext(ctx).Info("Staged", "device", dev.Name(), "filesystem", kind, "path", path, "readOnly", u.readOnly)
	return kind, nil
}

// makeMountPoint refuses a path whose mount the kubelet would not see, as pods would then write to the node's own disk.
func makeMountPoint(table mounts.Table, path string, forDevice bool) error {
	if !table.Propagates(path) {
		return status.Errorf(codes.FailedPrecondition, "the kubelet would not see a mount at %s: give the plugin the kubelet's folder with mountPropagation Bidirectional", path)
	}
	return mounts.MakePoint(path, forDevice)
}

// NodeUnstageVolume needs no device, which may be gone. The folder is the kubelet's to remove.
func (n *node) NodeUnstageVolume(ctx context.Context, request *csi.NodeUnstageVolumeRequest) (*csi.NodeUnstageVolumeResponse, error) {
	path, err := parseTarget(request.GetVolumeId(), "staging_target_path", request.GetStagingTargetPath())
	if err != nil {
		return nil, err
	}
	if err := n.exclusively(ctx, request.GetVolumeId(), func() error { return n.mounter.Unmount(path) }); err != nil {
		return nil, err
	}
	klog.FromContext(ctx).Info("Unstaged", "path", path)
	return &csi.NodeUnstageVolumeResponse{}, nil
}
