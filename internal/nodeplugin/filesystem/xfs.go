package filesystem

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"slices"

	"github.com/tropopause/tropopause/internal/nodeplugin/tools"
)

const (
	xfsMinSize = 300 << 20
	xfsMagic   = "XFSB"

	// Offsets in the superblock, which is the device's first sector.
	xfsUUIDAt       = 32
	xfsSectorSizeAt = 102
	xfsInProgressAt = 126
	xfsChecksumAt   = 224

	xfsInodeMagic   = "IN"
	xfsMinInodeSize = 512
	// Offsets in an inode.
	xfsInodeLogPositionAt = 112
	xfsInodeUUIDAt        = 160
)

func (v Volume) formatXFS(uuid string, overwrite bool) error {
	if size, err := v.Device.Size(); err != nil {
		return err
	} else if size < xfsMinSize {
		return refuse("%s has %d MiB, too little for XFS: ask for at least 300Mi, or use ext4", v.Device.Name(), size>>20)
	}
	args := []string{"-m", "uuid=" + uuid}
	if overwrite {
		args = append(args, "-f")
	}
	device := []string{v.Device.Name()}
	dryRun, err := tools.Run(v.Device.File, tools.MkfsXFS, slices.Concat(args, []string{"-N"}, device)...)
	if err != nil {
		return err
	}
	return v.run(tools.MkfsXFS, slices.Concat(args, []string{"-q"}, xfsOptions(dryRun, kernelRelease()), device)...)
}

// isCutXFSFormat recognises what a killed mkfs.xfs leaves: it writes the superblock first, with a flag that it clears
// last, and the kernel mounts nothing that has the flag. The UUID proves that the format was ours and for this volume,
// and the checksum that the flag is not damage.
func isCutXFSFormat(head []byte, uuid [16]byte) bool {
	size := int(binary.BigEndian.Uint16(head[xfsSectorSizeAt:]))
	if size < 512 || size > len(head) || head[xfsInProgressAt] != 1 || [16]byte(head[xfsUUIDAt:]) != uuid {
		return false
	}
	sector := slices.Clone(head[:size])
	clear(sector[xfsChecksumAt : xfsChecksumAt+4])
	return crc32.Checksum(sector, crc32.MakeTable(crc32.Castagnoli)) == binary.LittleEndian.Uint32(head[xfsChecksumAt:])
}

// hasUsedXFSInode says whether a kernel has written to the filesystem. The root folder's inode is near the start, and
// mkfs.xfs leaves its position in the log at zero.
func hasUsedXFSInode(head []byte, uuid [16]byte) bool {
	for inode := range slices.Chunk(head, xfsMinInodeSize) {
		if bytes.HasPrefix(inode, []byte(xfsInodeMagic)) && [16]byte(inode[xfsInodeUUIDAt:]) == uuid &&
			binary.BigEndian.Uint64(inode[xfsInodeLogPositionAt:]) != 0 {
			return true
		}
	}
	return false
}
