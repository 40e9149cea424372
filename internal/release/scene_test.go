package release

import (
	"context"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tropopause/tropopause/internal/image/filetree"
	"github.com/tropopause/tropopause/internal/image/imagetest"
	"github.com/tropopause/tropopause/internal/nodeplugin/tools"
)

var arches = []string{"amd64", "arm64"}

type command func(context.Context, []string, io.Writer) error

// run returns the folder that the command wrote to.
func run(t *testing.T, c command, args ...string) string {
	t.Helper()
	out := filepath.Join(t.TempDir(), "out")
	if err := c(t.Context(), append([]string{"-out", out}, args...), io.Discard); err != nil {
		t.Fatal(err)
	}
	return out
}

// refuse requires an error of one line, and that nothing is written.
func refuse(t *testing.T, c command, want string, args ...string) {
	t.Helper()
	out := t.TempDir()
	err := c(t.Context(), append([]string{"-out", out}, args...), io.Discard)
	if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "\n") {
		t.Errorf("%q: got %v, want %q", args, err, want)
	}
	if written := contents(t, out); len(written) > 0 {
		t.Errorf("%q: wrote %d files", args, len(written))
	}
}

func contents(t *testing.T, dir string) map[string]string {
	t.Helper()
	files := map[string]string{}
	for _, entry := range imagetest.Must(os.ReadDir(dir))(t) {
		files[entry.Name()] = string(imagetest.Must(os.ReadFile(filepath.Join(dir, entry.Name())))(t))
	}
	return files
}

func write(t *testing.T, path string, data []byte) {
	t.Helper()
	if err := filetree.WriteFile(path, data); err != nil {
		t.Fatal(err)
	}
}

// standIn differs for each program and architecture.
func standIn(t *testing.T, name, arch string) filetree.File {
	return filetree.Executable(append(imagetest.ELF(t, arch, "").Data, name...))
}

// standIns returns a folder for -bin.
func standIns(t *testing.T) string {
	dir := t.TempDir()
	for _, arch := range arches {
		for _, name := range []string{cloudManager, coreManager, nodePlugin, localCluster} {
			write(t, filepath.Join(dir, arch, name), standIn(t, name, arch).Data)
		}
	}
	return dir
}

// addDebs puts in dir a package for each architecture that has all that the node plugin needs.
func addDebs(t *testing.T, dir, version string) string {
	for _, arch := range arches {
		files := filetree.Tree{}
		for _, name := range []string{"/etc/mke2fs.conf", "/etc/os-release", "/etc/debian_version", "/usr/share/common-licenses/GPL-2", "/usr/share/doc/tools/copyright"} {
			files[name] = filetree.Data([]byte(version))
		}
		for _, name := range tools.Programs() {
			files["/sbin/"+name] = standIn(t, name, arch)
		}
		imagetest.Deb{Name: "tools", Version: version, Arch: arch, Files: files}.Write(t, dir)
	}
	return dir
}
