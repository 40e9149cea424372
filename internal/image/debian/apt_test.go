//go:build realnodes

package debian

import (
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/tropopause/tropopause/internal/image/filetree"
	"github.com/tropopause/tropopause/internal/image/imagetest"
)

// mirror is a folder of packages, and the only source of the real apt.
type mirror struct {
	t             *testing.T
	dir, hookMark string
}

func newMirror(t *testing.T) *mirror {
	m, etc := &mirror{t: t, dir: t.TempDir(), hookMark: filepath.Join(t.TempDir(), "hook-ran")}, t.TempDir()
	m.write(filepath.Join(etc, "sources.list"), "deb [trusted=yes] copy:"+m.dir+" ./\n")
	m.write(filepath.Join(etc, "apt.conf.d", "hooks"), fmt.Sprintf("APT::Update::Post-Invoke { %q; };\n", "touch "+m.hookMark))
	m.write(filepath.Join(etc, "first.conf"), fmt.Sprintf("Dir::Etc %q;\n", etc))
	t.Setenv("APT_CONFIG", filepath.Join(etc, "first.conf"))
	return m
}

func (m *mirror) write(path, content string) {
	if err := filetree.WriteFile(path, []byte(content)); err != nil {
		m.t.Fatal(err)
	}
}

// publish replaces what the mirror offers.
func (m *mirror) publish(content string, versions ...string) {
	var index string
	for _, version := range versions {
		for _, name := range []string{"tools", "libfst64"} {
			for _, arch := range []string{"amd64", "arm64"} {
				deb := imagetest.Deb{Name: name, Version: version, Arch: arch, Files: filetree.Tree{"file": filetree.Data([]byte(content))}}
				path := deb.Write(m.t, m.dir)
				data := imagetest.Must(os.ReadFile(path))(m.t)
				index += fmt.Sprintf("%sFilename: ./%s\nSize: %d\nSHA256: %x\n\n", deb.Control(), filepath.Base(path), len(data), sha256.Sum256(data))
			}
		}
	}
	m.write(filepath.Join(m.dir, "Packages"), index)
}

func TestAptFillsTheCacheAndARecordRepeatsABuild(t *testing.T) {
	m, cache, names := newMirror(t), t.TempDir(), []string{"tools", "libfs"}
	expect := func(when string, s Source, version string) Record {
		t.Helper()
		s.Progress = io.Discard
		record := recordOf(imagetest.Must(s.Packages(t.Context(), "arm64", names))(t))
		if len(record) != 2 || slices.ContainsFunc(record, func(p Pin) bool { return p.Version != version || p.Arch != "arm64" }) {
			t.Fatalf("%s: got %v, want version %s", when, record, version)
		}
		return record
	}
	refuse := func(when string, s Source, want string) {
		t.Helper()
		s.Progress = io.Discard
		if _, err := s.Packages(t.Context(), "arm64", names); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", when, err, want)
		}
	}

	m.publish("content", "1")
	first := expect("at first", Source{Cache: cache}, "1")
	m.publish("content", "1", "2")
	expect("from the cache", Source{Cache: cache}, "1")
	second := expect("on update", Source{Cache: cache, Update: true}, "2")
	expect("after the update", Source{Cache: cache}, "2")
	expect("pinned, on another machine", Source{Cache: t.TempDir(), Pins: first}, "1")
	m.write(Source{Cache: cache}.cachePath(second[0]), "damaged")
	expect("with a damaged cache", Source{Cache: cache}, "2")

	m.publish("other content", "2")
	expect("pinned, and gone from the mirror", Source{Cache: cache, Pins: first}, "1")
	expect("with the cache as a folder", Source{Folder: cache, Pins: first}, "1")
	refuse("gone from mirror and cache", Source{Cache: t.TempDir(), Pins: first}, "give a folder of .deb files")
	refuse("changed on the mirror", Source{Cache: t.TempDir(), Pins: second}, "does not have the recorded checksum")

	if _, err := os.Stat(m.hookMark); err == nil {
		t.Error("the machine's hook ran")
	}
}
