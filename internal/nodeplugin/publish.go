package nodeplugin

import (
	"context"
	"path/filepath"
	"strings"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"k8s.io/klog/v2"

	"github.com/tropopause/tropopause/internal/nodeplugin/device"
	"github.com/tropopause/tropopause/internal/nodeplugin/mounts"
)

// NodePublishVolume binds the staged filesystem, or the device node, into a pod's folder.
func (n *node) NodePublishVolume(ctx context.Context, request *csi.NodePublishVolumeRequest) (*csi.NodePublishVolumeResponse, error) {
	id := request.GetVolumeId()
	target, err := parseTarget(id, "target_path", request.GetTargetPath())
	if err != nil {
		return nil, err
	}
	u, err := parseUse(request.GetVolumeCapability())
	if err != nil {
		return nil, err
	}
	u.readOnly = u.readOnly || request.GetReadonly()
	if request.GetStagingTargetPath() == "" {
		return nil, status.Error(codes.FailedPrecondition, "staging_target_path is missing: stage the volume first")
	}
	staging, err := parseTarget(id, "staging_target_path", request.GetStagingTargetPath())
	if err != nil {
		return nil, err
	}

	return &csi.NodePublishVolumeResponse{}, n.exclusively(ctx, id, func() error {
		wait, cancel := n.patiently(ctx)
		defer cancel()
		dev, err := n.host.Await(wait, n.driver, device.Disk{ID: id, Attachment: request.GetPublishContext()})
		if err != nil {
			return err
		}
		defer dev.Close()
		return n.publish(ctx, dev, staging, target, u)
	})
}

func (n *node) publish(ctx context.Context, dev *device.Device, staging, target string, u use) error {
	table, err := mounts.ReadTable()
	if err != nil {
		return err
	}
	source := dev.Name()
	if !u.block {
		staged, ok := table.At(staging)
		if !ok || staged.Device != dev.Number {
			return status.Errorf(codes.FailedPrecondition, "%s is not mounted at %s: stage the volume first", dev.Name(), staging)
		}
		source, u.readOnly = staging, u.readOnly || staged.ReadOnly
	}

	published, mounted := table.At(target)
	switch {
	case !mounted:
		if u.singleWriter {
			if err := n.checkUnpublished(table, dev, staging, u.block); err != nil {
				return err
			}
		}
		err = makeMountPoint(table, target, u.block)
	case !shows(published, dev, u.block):
		return status.Errorf(codes.AlreadyExists, "something else is mounted at %s", target)
	case published.ReadOnly == u.readOnly:
		return nil
	case published.ReadOnly:
		return status.Errorf(codes.AlreadyExists, "it is mounted read-only at %s", target)
	default:
		// On an old kernel a read-only bind takes two steps, and a kill may have come between them.
		err = n.mounter.Unmount(target)
	}
	if err != nil {
		return err
	}
	if err := n.mounter.Bind(source, target, u.readOnly); err != nil {
		return err
	}
	klog.FromContext(ctx).V(2).Info("Published", "path", target, "readOnly", u.readOnly)
	return nil
}

// checkUnpublished holds a ReadWriteOncePod volume to one pod.
func (n *node) checkUnpublished(table mounts.Table, dev *device.Device, staging string, block bool) error {
	kubeletDir, err := filepath.EvalSymlinks(n.kubeletDir)
	if err != nil {
		return err
	}
	for _, mount := range table {
		if mount.Path != staging && strings.HasPrefix(mount.Path, kubeletDir+"/") && shows(mount, dev, block) {
			return status.Errorf(codes.FailedPrecondition, "it is ReadWriteOncePod, and in use at %s: stop that pod first", mount.Path)
		}
	}
	return nil
}

// shows says whether a mount is of the device's filesystem or, for a raw block volume, of its node.
func shows(mount mounts.Mount, dev *device.Device, block bool) bool {
	number, isNode := mount.Volume()
	return number == dev.Number && isNode == block
}

// NodeUnpublishVolume needs no device, which may be gone. It removes the mount point only if that is empty.
func (n *node) NodeUnpublishVolume(ctx context.Context, request *csi.NodeUnpublishVolumeRequest) (*csi.NodeUnpublishVolumeResponse, error) {
	target, err := parseTarget(request.GetVolumeId(), "target_path", request.GetTargetPath())
	if err != nil {
		return nil, err
	}
	return &csi.NodeUnpublishVolumeResponse{}, n.exclusively(ctx, request.GetVolumeId(), func() error {
		if err := n.mounter.Unmount(target); err != nil {
			return err
		}
		klog.FromContext(ctx).V(2).Info("Unpublished", "path", target)
		return mounts.RemovePoint(target)
	})
}
