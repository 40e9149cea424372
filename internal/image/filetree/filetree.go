// Package filetree holds files in memory, and writes them as tar archives whose
// bytes depend on nothing but the files' names, modes and contents.
package filetree

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// File is a regular file, a symbolic link or a folder. Root owns it.
type File struct {
	Mode fs.FileMode
	Data []byte
	// Target is where a link points.
	Target string
}

// Data returns a file that anyone may read.
func Data(data []byte) File { return File{Mode: 0o644, Data: data} }

// Executable returns a file that anyone may run.
func Executable(data []byte) File { return File{Mode: 0o755, Data: data} }

// Link returns a symbolic link.
func Link(target string) File { return File{Mode: fs.ModeSymlink | 0o777, Target: target} }

// Dir returns a folder that anyone may list.
func Dir() File { return File{Mode: fs.ModeDir | 0o755} }

// TempDir returns a folder in which anyone may write.
func TempDir() File { return File{Mode: fs.ModeDir | fs.ModeSticky | 0o777} }

// Tree maps paths to files. A path starts at the tree's root, with or without a
// slash. The folders above a file need no entries.
type Tree map[string]File

// WriteTar writes the files in order of name, each after its folder.
func (t Tree) WriteTar(w io.Writer) error {
	all, err := t.withFolders()
	if err != nil {
		return err
	}
	archive := tar.NewWriter(w)
	for _, name := range slices.Sorted(maps.Keys(all)) {
		file := all[name]
		if err := archive.WriteHeader(file.header(name)); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		if _, err := archive.Write(file.Data); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
	}
	return archive.Close()
}

func (t Tree) withFolders() (Tree, error) {
	all := Tree{}
	for given, file := range t {
		name := strings.TrimPrefix(given, "/")
		if _, twice := all[name]; twice || !fs.ValidPath(name) || name == "." {
			return nil, fmt.Errorf("the path %q is not clean, or is given twice", given)
		}
		all[name] = file
	}
	for _, name := range slices.Sorted(maps.Keys(all)) {
		for dir := path.Dir(name); dir != "."; dir = path.Dir(dir) {
			if above, found := all[dir]; !found {
				all[dir] = Dir()
			} else if !above.Mode.IsDir() {
				return nil, fmt.Errorf("%s is inside %s, which is no folder", name, dir)
			}
		}
	}
	return all, nil
}

func (f File) header(name string) *tar.Header {
	header := &tar.Header{Typeflag: tar.TypeReg, Name: name, Mode: int64(f.Mode.Perm()), Size: int64(len(f.Data))}
	// GNU tar warns of a time of zero.
	header.ModTime = time.Date(2000, time.January, 1, 0, 0, 0, 0, time.UTC)
	if f.Mode&fs.ModeSticky != 0 {
		header.Mode |= 0o1000
	}
	switch f.Mode.Type() {
	case fs.ModeDir:
		header.Typeflag, header.Name = tar.TypeDir, name+"/"
	case fs.ModeSymlink:
		header.Typeflag, header.Linkname = tar.TypeSymlink, f.Target
	}
	return header
}

// Replace writes a file on disk, and makes its folder if need be. The file
// arrives by a rename, so one that can be found is whole.
func Replace(filePath string, write func(io.Writer) error) error {
	dir := filepath.Dir(filePath)
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	staged, err := os.CreateTemp(dir, "."+filepath.Base(filePath)+".*")
	if err != nil {
		return err
	}
	defer os.Remove(staged.Name())
	if err := errors.Join(write(staged), staged.Chmod(0o644), staged.Sync(), staged.Close()); err != nil {
		return fmt.Errorf("write %s: %w", filePath, err)
	}
	return os.Rename(staged.Name(), filePath)
}

// WriteFile is Replace for content that is at hand.
func WriteFile(filePath string, data []byte) error {
	return Replace(filePath, func(w io.Writer) error {
		_, err := w.Write(data)
		return err
	})
}
