package realnode

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

const noPrograms = unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOEXEC

// mounter builds a filesystem. After a step fails it does nothing more, so that
// no later step can reach a file of the host's that was meant to be covered.
type mounter struct{ err error }

func (f *mounter) do(what string, step func() error) {
	if f.err != nil {
		return
	}
	if err := step(); errors.Is(err, unix.ENOSYS) {
		f.err = fmt.Errorf("%s: %w: real nodes need Linux 5.12 or later", what, err)
	} else if err != nil {
		f.err = fmt.Errorf("%s: %w", what, err)
	}
}

func (f *mounter) mount(source, target, kind string, flags uintptr, options string) {
	if kind != "" {
		f.mkdir(target, 0o755)
	}
	f.do("mount "+target, func() error { return unix.Mount(source, target, kind, flags, options) })
}

// setReadOnly changes this namespace's mount. A remount could change the
// filesystem, which is the host's.
func (f *mounter) setReadOnly(path string, recursive bool) {
	var flags uint
	if recursive {
		flags = unix.AT_RECURSIVE
	}
	f.do("make "+path+" read-only", func() error {
		return unix.MountSetattr(unix.AT_FDCWD, path, flags, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY})
	})
}

func (f *mounter) mkdir(path string, mode fs.FileMode) {
	f.do("make a folder", func() error { return os.MkdirAll(path, mode) })
}

func (f *mounter) symlink(target, link string) {
	f.do("make a link", func() error { return os.Symlink(target, link) })
}

func (f *mounter) read(path string) (data []byte) {
	f.do("read a file", func() (err error) { data, err = os.ReadFile(path); return err })
	return data
}

// write replaces a link, which may lead to a file of the host's.
func (f *mounter) write(path string, data []byte, mode fs.FileMode) {
	f.mkdir(filepath.Dir(path), 0o755)
	f.do("write a file", func() error {
		if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		return os.WriteFile(path, data, mode)
	})
}

// tree is a bind mount that is not yet attached anywhere.
type tree struct {
	fd     int
	isDir  bool
	target string
}

func (f *mounter) pickUp(source, target string) tree {
	t := tree{target: target}
	f.do("bind "+source, func() error {
		info, err := os.Stat(source)
		if err != nil {
			return err
		}
		t.isDir = info.IsDir()
		t.fd, err = unix.OpenTree(unix.AT_FDCWD, source, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_RECURSIVE)
		return err
	})
	return t
}

func (f *mounter) putDown(t tree) {
	if t.isDir {
		f.mkdir(t.target, 0o755)
	} else if _, err := os.Lstat(t.target); err != nil {
		f.write(t.target, nil, 0o600)
	}
	f.do("mount "+t.target, func() error {
		defer unix.Close(t.fd)
		return unix.MoveMount(t.fd, "", unix.AT_FDCWD, t.target, unix.MOVE_MOUNT_F_EMPTY_PATH|unix.MOVE_MOUNT_T_SYMLINKS)
	})
}

// putDownIfCovered brings back, read-only, a file in a place such as /var/lib.
func (f *mounter) putDownIfCovered(t tree) {
	var want, got unix.Stat_t
	f.do("bind "+t.target, func() error { return unix.Fstat(t.fd, &want) })
	if unix.Stat(t.target, &got) == nil && got.Dev == want.Dev && got.Ino == want.Ino {
		f.do("bind "+t.target, func() error { return unix.Close(t.fd) })
		return
	}
	f.putDown(t)
	f.setReadOnly(t.target, false)
}
