package mounts

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/tropopause/tropopause/internal/nodeplugin/device"
)

// Mount is an entry of the mount table.
type Mount struct {
	Path       string
	Filesystem string
	// Device is the one that holds the filesystem.
	Device   device.Number
	ReadOnly bool
	shared   bool
}

// Table is the kernel's list of mounts. Unlike a stat, it also tells of a filesystem whose disk has failed.
type Table []Mount

// ReadTable returns the mounts that this process sees now.
func ReadTable() (Table, error) {
	entries, err := mountinfo.GetMounts(nil)
	if err != nil {
		return nil, fmt.Errorf("reading the mount table: %w", err)
	}
	table := make(Table, len(entries))
	for i, entry := range entries {
		table[i] = Mount{
			Path:       entry.Mountpoint,
			Filesystem: entry.FSType,
			Device:     device.Number(unix.Mkdev(uint32(entry.Major), uint32(entry.Minor))),
			ReadOnly:   slices.Contains(strings.Split(entry.Options, ","), "ro"),
			shared:     strings.Contains(entry.Optional, "shared:"),
		}
	}
	return table, nil
}

// Resolve returns a path as the table would have it. The last element is not looked at.
func Resolve(path string) (string, error) {
	path = filepath.Clean(path)
	parent, err := filepath.EvalSymlinks(filepath.Dir(path))
	if errors.Is(err, fs.ErrNotExist) {
		return path, nil
	}
	return filepath.Join(parent, filepath.Base(path)), err
}

// At returns the topmost mount at a resolved path.
func (t Table) At(path string) (Mount, bool) {
	for _, mount := range slices.Backward(t) {
		if mount.Path == path {
			return mount, true
		}
	}
	return Mount{}, false
}

// Propagates says whether other mount namespaces would see a new mount at a resolved path.
func (t Table) Propagates(path string) bool {
	for parent := filepath.Dir(path); parent != path; path, parent = parent, filepath.Dir(parent) {
		if mount, ok := t.At(parent); ok {
			return mount.shared
		}
	}
	return false
}

// Volume returns the device that a mount gives access to, and whether it does so as a device node.
func (m Mount) Volume() (number device.Number, isNode bool) {
	// Only the filesystems that /dev may be on are looked into: a stat on any other could hang.
	if m.Filesystem == "devtmpfs" || m.Filesystem == "tmpfs" {
		if number, isNode, err := device.NumberAt(m.Path); err == nil && isNode {
			return number, true
		}
	}
	return m.Device, false
}
