package filesystem

import (
	"encoding/binary"
	"fmt"
)

const (
	ext4SuperblockAt   = 1024
	ext4SuperblockSize = 1024

	// Offsets in the superblock.
	ext4BlocksAt         = 0x04
	ext4FirstBlockAt     = 0x14
	ext4LogBlockSizeAt   = 0x18
	ext4BlocksPerGroupAt = 0x20
	ext4MountTimeAt      = 0x2c
	ext4MagicAt          = 0x38
	ext4StateAt          = 0x3a
	ext4IncompatibleAt   = 0x60
	ext4UUIDAt           = 0x68
	ext4BlocksHighAt     = 0x150

	ext4Magic        = 0xef53
	ext4StateClean   = 1
	ext4Feature64Bit = 0x80

	// ext4MinGroup is more than the tables of a block group take. ext4 leaves a last group that is smaller than its
	// tables unused.
	ext4MinGroup = 16 << 20
	// largestPage is the most that resize2fs rounds a size down by.
	largestPage = 64 << 10
)

// ext4Superblock reads the few fields that decide whether to run e2fsck or resize2fs.
type ext4Superblock []byte

func (v Volume) readExt4Superblock() (ext4Superblock, error) {
	s := make(ext4Superblock, ext4SuperblockSize)
	if _, err := v.Device.ReadAt(s, ext4SuperblockAt); err != nil {
		return nil, fmt.Errorf("reading the superblock: %w", err)
	}
	return s, nil
}

func (s ext4Superblock) u16(at int) uint16 { return binary.LittleEndian.Uint16(s[at:]) }
func (s ext4Superblock) u32(at int) int64  { return int64(binary.LittleEndian.Uint32(s[at:])) }

// plausible looks at more than the magic number, which is so short that noise would have it at times.
func (s ext4Superblock) plausible() bool {
	return s.u16(ext4MagicAt) == ext4Magic && (s.u32(ext4LogBlockSizeAt) <= 6 || s.u32(ext4FirstBlockAt) <= 1)
}

// clean is also true after a crash, when the kernel only has to replay the journal.
func (s ext4Superblock) clean() bool { return s.u16(ext4StateAt) == ext4StateClean }

// lastMount names the filesystem and its latest mount.
func (s ext4Superblock) lastMount() string {
	return fmt.Sprintf("%x %d\n", []byte(s[ext4UUIDAt:ext4UUIDAt+16]), s.u32(ext4MountTimeAt))
}

// fills says whether the filesystem has all of the device that it can use.
func (s ext4Superblock) fills(deviceSize int64) bool {
	blocks := s.u32(ext4BlocksAt)
	if s.u32(ext4IncompatibleAt)&ext4Feature64Bit != 0 {
		blocks |= s.u32(ext4BlocksHighAt) << 32
	}
	spare := deviceSize - blocks<<(10+s.u32(ext4LogBlockSizeAt))
	if perGroup := s.u32(ext4BlocksPerGroupAt); perGroup > 0 && (blocks-s.u32(ext4FirstBlockAt))%perGroup == 0 {
		return spare < ext4MinGroup
	}
	return spare < largestPage
}
