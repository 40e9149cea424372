package nodeplugin

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"k8s.io/klog/v2"

	"github.com/tropopause/tropopause/internal/nodeplugin/device"
	"github.com/tropopause/tropopause/internal/nodeplugin/filesystem"
	"github.com/tropopause/tropopause/internal/nodeplugin/mounts"
)

// mounted is a volume that is staged or published at a path.
type mounted struct {
	mounts.Mount
	table mounts.Table
	// deviceName is the kernel's.
	deviceName string
	block      bool
}

// locate serves the calls that name a path and no attachment.
func (n *node) locate(id, path string) (mounted, error) {
	if err := checkID(id); err != nil {
		return mounted{}, err
	}
	if path == "" {
		return mounted{}, invalid("volume_path is missing")
	}
	notMounted := status.Errorf(codes.NotFound, "it is not mounted at %.200q", path)
	if !filepath.IsAbs(path) {
		return mounted{}, notMounted
	}
	path, err := mounts.Resolve(path)
	if err != nil {
		return mounted{}, err
	}
	table, err := mounts.ReadTable()
	if err != nil {
		return mounted{}, err
	}
	mount, ok := table.At(path)
	if !ok {
		return mounted{}, notMounted
	}
	number, block := mount.Volume()
	name, err := n.host.Identify(n.driver, id, number)
	return mounted{Mount: mount, table: table, deviceName: name, block: block}, err
}

// NodeGetVolumeStats reports bytes and inodes, or only the size of a raw block volume.
func (n *node) NodeGetVolumeStats(_ context.Context, request *csi.NodeGetVolumeStatsRequest) (*csi.NodeGetVolumeStatsResponse, error) {
	volume, err := n.locate(request.GetVolumeId(), request.GetVolumePath())
	if err != nil {
		return nil, err
	}
	if volume.block {
		dev, err := n.host.Open(volume.deviceName)
		if err != nil {
			return nil, err
		}
		defer dev.Close()
		size, err := dev.Size()
		return &csi.NodeGetVolumeStatsResponse{Usage: []*csi.VolumeUsage{{Unit: csi.VolumeUsage_BYTES, Total: size}}}, err
	}
	var stats unix.Statfs_t
	if err := unix.Statfs(volume.Path, &stats); err != nil {
		return nil, fmt.Errorf("reading the usage of %s: %w", volume.Path, err)
	}
	bytes := func(blocks uint64) int64 { return int64(blocks) * stats.Bsize }
	return &csi.NodeGetVolumeStatsResponse{Usage: []*csi.VolumeUsage{
		{Unit: csi.VolumeUsage_BYTES, Total: bytes(stats.Blocks), Used: bytes(stats.Blocks - stats.Bfree), Available: bytes(stats.Bavail)},
		{Unit: csi.VolumeUsage_INODES, Total: int64(stats.Files), Used: int64(stats.Files - stats.Ffree), Available: int64(stats.Ffree)},
	}}, nil
}

// NodeExpandVolume waits for the device to show its new size, and then grows the filesystem.
func (n *node) NodeExpandVolume(ctx context.Context, request *csi.NodeExpandVolumeRequest) (*csi.NodeExpandVolumeResponse, error) {
	id, response := request.GetVolumeId(), &csi.NodeExpandVolumeResponse{}
	return response, n.exclusively(ctx, id, func() error {
		volume, err := n.locate(id, request.GetVolumePath())
		if err != nil {
			return err
		}
		dev, err := n.host.Open(volume.deviceName)
		if err != nil {
			return err
		}
		defer dev.Close()
		if response.CapacityBytes, err = n.awaitSize(ctx, dev, request.GetCapacityRange().GetRequiredBytes()); err != nil || volume.block {
			return err
		}
		return n.grow(ctx, id, dev, volume)
	})
}

func (n *node) awaitSize(ctx context.Context, dev *device.Device, wanted int64) (int64, error) {
	if err := n.host.Rescan(filepath.Base(dev.Name())); err != nil {
		klog.FromContext(ctx).Error(err, "Could not have the kernel read the disk's size again")
	}
	wait, cancel := n.patiently(ctx)
	defer cancel()
	size, err := dev.AwaitSize(wait, wanted)
	if err == nil && size < wanted {
		err = status.Errorf(codes.Unavailable, "%s has %d bytes, and not yet %d", dev.Name(), size, wanted)
	}
	return size, err
}

func (n *node) grow(ctx context.Context, id string, dev *device.Device, volume mounted) error {
	// The path may be that of a pod that only reads.
	i := slices.IndexFunc(volume.table, func(m mounts.Mount) bool { return m.Device == dev.Number && !m.ReadOnly })
	if i < 0 {
		return status.Error(codes.FailedPrecondition, "it is mounted read-only: it grows when it is next mounted for writing")
	}
	wait, cancel := n.patiently(ctx)
	defer cancel()
	if err := dev.Lock(wait); err != nil {
		return err
	}
	if err := (filesystem.Volume{ID: id, Device: dev}).Grow(volume.Filesystem, volume.table[i].Path); err != nil {
		return err
	}
	klog.FromContext(ctx).Info("Expanded", "device", dev.Name())
	return nil
}
