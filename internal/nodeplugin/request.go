package nodeplugin

import (
	"path/filepath"
	"strings"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/tropopause/tropopause/internal/nodeplugin/filesystem"
	"github.com/tropopause/tropopause/internal/nodeplugin/mounts"
)

// maxIDLength has room for an Azure resource ID.
const maxIDLength = 512

func invalid(format string, args ...any) error {
	return status.Errorf(codes.InvalidArgument, format, args...)
}

func checkID(id string) error {
	if id == "" || len(id) > maxIDLength {
		return invalid("the volume handle must have 1 to %d bytes", maxIDLength)
	}
	return nil
}

// parseTarget checks a call's volume ID, and returns its path as the mount table would have it.
func parseTarget(id, field, path string) (string, error) {
	if err := checkID(id); err != nil {
		return "", err
	}
	// An absolute path is also one that no program takes for a flag.
	if !filepath.IsAbs(path) || strings.ContainsRune(path, 0) {
		return "", invalid("%s %.200q must be an absolute path", field, path)
	}
	return mounts.Resolve(path)
}

// use is how a volume is to be used.
type use struct {
	block bool
	// filesystem is empty if the volume does not say.
	filesystem   string
	options      mounts.Options
	readOnly     bool
	singleWriter bool
}

func parseUse(capability *csi.VolumeCapability) (use, error) {
	mode := capability.GetAccessMode().GetMode()
	u := use{block: capability.GetBlock() != nil, filesystem: strings.ToLower(strings.TrimSpace(capability.GetMount().GetFsType()))}
	if mode == csi.VolumeCapability_AccessMode_UNKNOWN || !u.block && capability.GetMount() == nil {
		return use{}, invalid("volume_capability needs an access type and an access mode")
	}
	if u.filesystem != "" && u.filesystem != filesystem.Ext4 && u.filesystem != filesystem.XFS {
		return use{}, invalid("fsType %.40q is not supported: use ext4 or xfs", capability.GetMount().GetFsType())
	}
	var err error
	if u.options, err = mounts.ParseOptions(capability.GetMount().GetMountFlags()); err != nil {
		return use{}, invalid("%v", err)
	}
	u.readOnly = u.options.ReadOnly()
	switch mode {
	case csi.VolumeCapability_AccessMode_SINGLE_NODE_READER_ONLY, csi.VolumeCapability_AccessMode_MULTI_NODE_READER_ONLY:
		u.readOnly = true
	case csi.VolumeCapability_AccessMode_SINGLE_NODE_SINGLE_WRITER:
		u.singleWriter = true
	case csi.VolumeCapability_AccessMode_MULTI_NODE_SINGLE_WRITER, csi.VolumeCapability_AccessMode_MULTI_NODE_MULTI_WRITER:
		if !u.block {
			return use{}, invalid("a filesystem that several nodes write to would be destroyed: use the access mode ReadWriteOnce")
		}
	}
	return u, nil
}
