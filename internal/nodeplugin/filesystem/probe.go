package filesystem

import (
	"bytes"
	"errors"
	"fmt"
	"strings"

	"github.com/tropopause/tropopause/internal/nodeplugin/tools"
)

const (
	// edge is how much of each end of a device must be readable. Signatures lie within it.
	edge = 5 << 20
	// minSize is less than any cloud's smallest disk, and enough for ext4 with a journal.
	minSize = 8 << 20

	blkidFoundNothing = 2
	blkidFoundSeveral = 8
)

// contents is what a usable device holds. The zero value is a blank device.
type contents struct {
	filesystem string
	// cutFormat means that there is nothing but the start of our own format.
	cutFormat bool
}

// probe returns an error for a device that holds anything but ext4 or XFS, and whenever it cannot tell.
func (v Volume) probe() (contents, error) {
	head, tail, err := v.readEdges()
	if err != nil {
		return contents{}, err
	}
	output, err := tools.Run(v.Device.File, tools.Blkid, "-p", "-o", "export", "-s", "TYPE", "-s", "PTTYPE", v.Device.Name())
	found, err := judge(evidence{head: head, tail: tail, blkid: output, blkidErr: err}, uuidFor(v.ID))
	if err != nil {
		return contents{}, fmt.Errorf("%s is left as it is: %w", v.Device.Name(), err)
	}
	return found, nil
}

// readEdges also proves the device readable: blkid reports one that is not as it does a blank one.
func (v Volume) readEdges() (head, tail []byte, err error) {
	size, err := v.Device.Size()
	if err != nil {
		return nil, nil, err
	}
	if size < minSize {
		return nil, nil, refuse("%s has only %d bytes: ask for at least 8Mi", v.Device.Name(), size)
	}
	if err := v.Device.DropCache(); err != nil {
		return nil, nil, err
	}
	head, tail = make([]byte, edge), make([]byte, edge)
	if _, err = v.Device.ReadAt(head, 0); err == nil {
		_, err = v.Device.ReadAt(tail, size-edge)
	}
	if err != nil {
		return nil, nil, fmt.Errorf("%s is left as it is: it cannot be read: %w", v.Device.Name(), err)
	}
	return head, tail, nil
}

// evidence is a device's two ends, and what blkid said of it.
type evidence struct {
	head, tail []byte
	blkid      string
	blkidErr   error
}

func judge(e evidence, uuid [16]byte) (contents, error) {
	exit, _ := errors.AsType[*tools.ExitError](e.blkidErr)
	switch {
	case exit != nil && exit.Code == blkidFoundNothing && exit.Output == "":
		// Blank does not mean zeros: a new encrypted disk reads as noise.
		if trace := traceOfData(e.head, e.tail); trace != "" {
			return contents{}, refuse("it has a damaged %s: repair it, or erase it if it holds nothing of value", trace)
		}
		return contents{}, nil
	case exit != nil && exit.Code == blkidFoundSeveral:
		return contents{}, refuse("it has several signatures: list them with wipefs, and erase the stale ones")
	case e.blkidErr != nil:
		return contents{}, fmt.Errorf("the probe failed: %w", e.blkidErr)
	}

	tags := map[string]string{}
	for line := range strings.Lines(e.blkid) {
		key, value, _ := strings.Cut(strings.TrimSpace(line), "=")
		tags[key] = value
	}
	kind, table := tags["TYPE"], tags["PTTYPE"]
	switch {
	// An Atari table has no magic number, and blkid sees one in some filesystems.
	case table != "" && (table != "atari" || kind == ""):
		return contents{}, refuse("it has a %s partition table: use it with volumeMode Block, or erase it", table)
	case kind == XFS && isCutXFSFormat(e.head, uuid):
		// The spare superblocks keep the flag for ever, and an admin may have copied one over the first.
		if hasUsedXFSInode(e.head, uuid) {
			return contents{}, refuse("its XFS is marked as unfinished, but has been written to: back it up, and run xfs_repair on it")
		}
		return contents{cutFormat: true}, nil
	case kind == XFS:
		return contents{filesystem: XFS}, nil
	case kind == Ext4 || kind == "ext3" || kind == "ext2":
		return contents{filesystem: Ext4}, nil
	case kind == "":
		return contents{}, errors.New("the probe failed: blkid found something that it did not name")
	}
	return contents{}, refuse("it holds %s, and only ext4 and xfs are mounted: use it with volumeMode Block, or erase it", kind)
}

// traceOfData names a signature of the kind that blkid passes over when a checksum or another field is wrong.
func traceOfData(head, tail []byte) string {
	if bytes.HasPrefix(head, []byte(xfsMagic)) {
		return "XFS superblock"
	}
	if ext4Superblock(head[ext4SuperblockAt:]).plausible() {
		return "ext4 superblock"
	}
	for _, sector := range []int{512, 4096} {
		if gpt := []byte("EFI PART"); bytes.HasPrefix(head[sector:], gpt) || bytes.HasPrefix(tail[len(tail)-sector:], gpt) {
			return "GPT partition table"
		}
	}
	return ""
}
