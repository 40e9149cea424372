package filesystem

import (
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
)

func (v Volume) formatXFS(uuid string, overwrite bool) error {
	if size, err := v.Device.Size(); err != nil {
		return err
	} else if size < xfsMinSize {
		return refuse("%s has %d MiB, too little for XFS: ask for at least 300Mi, or use ext4", v.Device.Name(), size>>20)
	}
	args := []string{"-q", "-m", "uuid=" + uuid}
	if overwrite {
		args = append(args, "-f")
	}
	return v.run(tools.MkfsXFS, append(args, v.Device.Name())...)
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
