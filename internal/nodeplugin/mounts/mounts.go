// Package mounts reads the mount table, checks users' mount options, and makes and removes mounts.
package mounts

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"

	"golang.org/x/sys/unix"
	"k8s.io/mount-utils"
)

// ErrOccupied means that a path holds something other than an empty mount point.
var ErrOccupied = errors.New("is not an empty mount point, and is left as it is: move it away")

// Mounter makes and removes mounts. All paths must be resolved.
type Mounter struct {
	mounter mount.Interface
}

// NewMounter returns a Mounter that calls the mount on the PATH.
func NewMounter() Mounter {
	return Mounter{mounter: mount.NewWithoutSystemd("")}
}

// Mount mounts a device's filesystem. The options stay out of logs and errors.
func (m Mounter) Mount(devicePath, path, filesystem string, options Options) error {
	return oneLine(m.mounter.MountSensitiveWithoutSystemd(devicePath, path, filesystem, nil, options))
}

// Bind shows a mounted filesystem or a device node at another path.
func (m Mounter) Bind(source, path string, readOnly bool) error {
	options := []string{"bind"}
	if readOnly {
		if err := bindReadOnly(source, path); !errors.Is(err, unix.ENOSYS) {
			return err
		}
		options = append(options, "ro")
	}
	return oneLine(m.mounter.MountSensitiveWithoutSystemd(source, path, "", options, nil))
}

// bindReadOnly needs Linux 5.12. The older way is to bind and then remount, but the remount does not propagate out of
// the plugin's container.
func bindReadOnly(source, path string) error {
	tree, err := unix.OpenTree(unix.AT_FDCWD, source, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
	if err == nil {
		defer unix.Close(tree)
		err = unix.MountSetattr(tree, "", unix.AT_EMPTY_PATH, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY})
	}
	if err == nil {
		err = unix.MoveMount(tree, "", unix.AT_FDCWD, path, unix.MOVE_MOUNT_F_EMPTY_PATH)
	}
	if err != nil {
		return fmt.Errorf("binding %s read-only at %s: %w", source, path, err)
	}
	return nil
}

// Unmount removes every mount at a path. It is never lazy or forced: the disk may be detached once it returns.
// The kernel is asked until it has none left, because before Linux 5.8 the table can omit a mount while others go.
func (Mounter) Unmount(path string) error {
	var err error
	for err == nil || errors.Is(err, unix.EINTR) {
		err = unix.Unmount(path, unix.UMOUNT_NOFOLLOW)
	}
	if !errors.Is(err, unix.EINVAL) && !errors.Is(err, unix.ENOENT) {
		return &fs.PathError{Op: "unmount", Path: path, Err: err}
	}
	table, err := ReadTable()
	if err != nil {
		return err
	}
	if _, mounted := table.At(path); mounted {
		return fmt.Errorf("%s stays mounted, as another mount hides it: unmount what covers its parent folders", path)
	}
	return nil
}

// MakePoint makes a folder to mount on, or a file for a device node. The kubelet makes the parent, so if that is
// missing, the plugin does not see the kubelet's folder.
func MakePoint(path string, forDevice bool) error {
	var err error
	if forDevice {
		err = unix.Mknod(path, unix.S_IFREG|0o600, 0)
	} else {
		err = unix.Mkdir(path, 0o750)
	}
	switch {
	case errors.Is(err, fs.ErrExist):
		// A mount would follow a link.
		if info, err := os.Lstat(path); err != nil {
			return err
		} else if forDevice && !info.Mode().IsRegular() || !forDevice && !info.IsDir() {
			return fmt.Errorf("%s %w", path, ErrOccupied)
		}
	case errors.Is(err, fs.ErrNotExist):
		return fmt.Errorf("the folder of %s is missing: give the plugin the kubelet's folder at the same path", path)
	case err != nil:
		return &fs.PathError{Op: "create", Path: path, Err: err}
	}
	return nil
}

// RemovePoint removes an empty folder or file, and nothing else.
func RemovePoint(path string) error {
	info, err := os.Lstat(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	if info.IsDir() || info.Mode().IsRegular() && info.Size() == 0 {
		if err := os.Remove(path); !errors.Is(err, unix.ENOTEMPTY) {
			return err
		}
	}
	return fmt.Errorf("%s %w", path, ErrOccupied)
}

// oneLine fits the library's report of a failed command into an event.
func oneLine(err error) error {
	if err == nil {
		return nil
	}
	return errors.New(strings.Join(strings.Fields(strings.ReplaceAll(strings.TrimSpace(err.Error()), "\n", "; ")), " "))
}
