package debian

import (
	"io"
	"io/fs"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/tropopause/tropopause/internal/image/filetree"
	"github.com/tropopause/tropopause/internal/image/imagetest"
)

var text = filetree.Data([]byte("text"))

// distribution spells paths with and without /usr, and uses each compression.
func distribution(t *testing.T) map[string]imagetest.Deb {
	const loader = "/lib64/ld.so"
	debs := map[string]imagetest.Deb{
		"base": {Files: filetree.Tree{
			"/usr/share/common-licenses/GPL-2": text, "/usr/share/common-licenses/GPL": filetree.Link("GPL-2"),
			"/usr/share/doc/base/copyright": text, "/lib": filetree.Link("usr/lib"),
		}},
		"tools": {Compression: ".xz", Files: filetree.Tree{
			"/sbin/mkfs": filetree.Link("maker"), "/sbin/maker": imagetest.ELF(t, "amd64", loader, "libfs.so.1"),
			"/sbin/other": imagetest.ELF(t, "amd64", loader, "libabsent.so"), "/etc/tools.conf": text, "/usr/share/doc/tools/copyright": text,
		}},
		"libfs": {Compression: ".zst", Files: filetree.Tree{
			"/usr/lib/x86_64-linux-gnu/libfs.so.1":   filetree.Link("libfs.so.1.2"),
			"/usr/lib/x86_64-linux-gnu/libfs.so.1.2": imagetest.ELF(t, "amd64", "", "libc.so.6", "libfs.so.1"),
			"/usr/share/doc/libfs":                   filetree.Link("common"),
		}},
		"libc": {Compression: ".gz", Files: filetree.Tree{
			loader: filetree.Link("/lib/x86_64-linux-gnu/ld.so"), "/lib/x86_64-linux-gnu/ld.so": imagetest.ELF(t, "amd64", ""),
			"/lib/x86_64-linux-gnu/libc.so.6": imagetest.ELF(t, "amd64", loader), "/usr/share/doc/libc/copyright": text,
		}},
		"common": {Files: filetree.Tree{"/usr/share/doc/common/copyright": text}},
		"unused": {Files: filetree.Tree{"/usr/bin/sh": text}},
	}
	for name, deb := range debs {
		deb.Name, deb.Version, deb.Arch = name, "1:2.0~rc1-3", "amd64"
		debs[name] = deb
	}
	return debs
}

func extract(t *testing.T, debs map[string]imagetest.Deb) (filetree.Tree, Record, error) {
	dir := t.TempDir()
	for _, deb := range debs {
		deb.Write(t, dir)
	}
	return Extract(imagetest.Must(readFolder(dir))(t), []string{"mkfs"}, []string{"/etc/tools.conf"})
}

func TestExtractTakesWhatAProgramNeedsAndNoMore(t *testing.T) {
	files, record, err := extract(t, distribution(t))
	if err != nil {
		t.Fatal(err)
	}
	var got []string
	for _, name := range slices.Sorted(maps.Keys(files)) {
		switch file := files[name]; {
		case file.Mode.Type() == fs.ModeSymlink:
			name += " -> " + file.Target
		case file.Mode == 0o755:
			name += "*"
		}
		got = append(got, name)
	}
	want := []string{
		"/etc/tools.conf",
		"/lib -> usr/lib",
		"/lib64 -> usr/lib64",
		"/sbin -> usr/sbin",
		"/usr/lib/x86_64-linux-gnu/ld.so*",
		"/usr/lib/x86_64-linux-gnu/libc.so.6*",
		"/usr/lib/x86_64-linux-gnu/libfs.so.1 -> /usr/lib/x86_64-linux-gnu/libfs.so.1.2",
		"/usr/lib/x86_64-linux-gnu/libfs.so.1.2*",
		"/usr/lib64/ld.so -> /usr/lib/x86_64-linux-gnu/ld.so",
		"/usr/sbin/maker*",
		"/usr/sbin/mkfs -> /usr/sbin/maker",
		"/usr/share/common-licenses/GPL -> /usr/share/common-licenses/GPL-2",
		"/usr/share/common-licenses/GPL-2",
		"/usr/share/doc/base/copyright",
		"/usr/share/doc/common/copyright",
		"/usr/share/doc/libc/copyright",
		"/usr/share/doc/libfs -> /usr/share/doc/common",
		"/usr/share/doc/tools/copyright",
		"/var/lib/dpkg/status.d/base",
		"/var/lib/dpkg/status.d/common",
		"/var/lib/dpkg/status.d/libc",
		"/var/lib/dpkg/status.d/libfs",
		"/var/lib/dpkg/status.d/tools",
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
	if listed := string(record.Bytes()); len(record) != 5 || strings.Contains(listed, "unused") || !strings.Contains(listed, "\nlibfs 1:2.0~rc1-3 amd64 ") {
		t.Errorf("the record is:\n%s", listed)
	}
	if err := files.WriteTar(io.Discard); err != nil {
		t.Error(err)
	}
}

func TestExtractNamesWhatIsMissing(t *testing.T) {
	for without, want := range map[string]string{
		"tools":  "no package has mkfs",
		"libfs":  "maker: no package has libfs.so.1",
		"libc":   "maker: no package has /usr/lib64/ld.so",
		"common": "no package has /usr/share/doc/common/copyright",
		"base":   "no package has /usr/share/common-licenses/GPL-2",
	} {
		debs := distribution(t)
		delete(debs, without)
		if _, _, err := extract(t, debs); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("without %s: got %v, want %q", without, err, want)
		}
	}
}

func TestExtractStopsAtARingOfLinks(t *testing.T) {
	debs := distribution(t)
	debs["tools"].Files["/sbin/maker"] = filetree.Link("mkfs")
	if _, _, err := extract(t, debs); err == nil || !strings.Contains(err.Error(), "leads to itself") {
		t.Errorf("got %v", err)
	}
}
