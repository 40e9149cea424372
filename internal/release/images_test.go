package release

import (
	"crypto/x509"
	"encoding/pem"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/tropopause/tropopause/internal/image/imagetest"
	"github.com/tropopause/tropopause/internal/nodeplugin/tools"
)

func TestEachImageHasItsProgramAndWhatThatNeeds(t *testing.T) {
	out := run(t, Images, "-version", "v1.2.3", "-bin", standIns(t), "-debs", addDebs(t, t.TempDir(), "1"))
	for name, want := range map[string]struct {
		user  string
		tools []string
		roots bool
	}{
		"cloud-controller-manager": {user: "65532:65532", roots: true},
		"kube-controller-manager":  {user: "65532:65532"},
		"volume-node-plugin":       {user: "0:0", tools: tools.Programs()},
	} {
		reference, index := imagetest.ReadArchive(t, filepath.Join(out, name+".tar"))
		images := imagetest.Images(t, index)
		for _, arch := range arches {
			image, program := images[arch], "/usr/local/bin/"+name
			wantPrograms := map[string][]byte{program: standIn(t, name, arch).Data}
			for _, tool := range want.tools {
				wantPrograms["/usr/sbin/"+tool] = standIn(t, tool, arch).Data
			}
			programs := map[string][]byte{}
			for path, file := range image.Files {
				if file.Mode.IsRegular() && file.Mode != 0o644 {
					programs[path] = file.Data
				}
			}
			roots := subjects(t, image.Files["/etc/ssl/certs/ca-certificates.crt"].Data)
			licence := string(image.Files["/usr/share/doc/tropopause/LICENSE"].Data)
			if diff := cmp.Diff(
				[]any{"localhost/tropopause/" + name + ":v1.2.3", []string{program}, want.user, wantPrograms, want.roots, true},
				[]any{reference, image.Config.Entrypoint, image.Config.User, programs, slices.Contains(roots, "Amazon Root CA 1"), strings.Contains(licence, "Apache License")},
			); diff != "" {
				t.Errorf("%s for %s: %s", name, arch, diff)
			}
		}
	}
}

func subjects(t *testing.T, roots []byte) (names []string) {
	for block, rest := pem.Decode(roots); block != nil; block, rest = pem.Decode(rest) {
		names = append(names, imagetest.Must(x509.ParseCertificate(block.Bytes))(t).Subject.CommonName)
	}
	return names
}

func TestARecordRepeatsABuildByteForByte(t *testing.T) {
	debs := addDebs(t, t.TempDir(), "1")
	first := run(t, Images, "-bin", standIns(t), "-debs", debs)
	addDebs(t, debs, "2")
	again := run(t, Images, "-bin", standIns(t), "-debs", debs, "-arch", "arm64, AMD64", "-packages", filepath.Join(first, "debian-packages.txt"))
	if want := contents(t, first); len(want) != 4 || !maps.Equal(want, contents(t, again)) {
		t.Errorf("the builds differ, or %v are not three images and a record", slices.Collect(maps.Keys(want)))
	}
}

func TestAManagersImageNeedsNoPackages(t *testing.T) {
	out := run(t, Images, "-bin", filepath.Join(standIns(t), "arm64"), "-arch", "arm64", "-debs", t.TempDir(), coreManager)
	if got := slices.Collect(maps.Keys(contents(t, out))); !slices.Equal(got, []string{coreManager + ".tar"}) {
		t.Errorf("wrote %v", got)
	}
}

func TestImagesRefusesBadInput(t *testing.T) {
	bin, debs, damaged := standIns(t), addDebs(t, t.TempDir(), "1"), t.TempDir()
	write(t, filepath.Join(damaged, "mount.deb"), []byte("<html>Not found</html>"))
	record := filepath.Join(t.TempDir(), "record")
	write(t, record, []byte("tools 1 amd64 "+strings.Repeat("0", 64)))
	for _, c := range [][]string{
		{`-arch: "riscv64"`, "-arch", "amd64,riscv64"},
		{"-version:", "-version", "v1+build"},
		{"-version:", "-version", "v1 -X a=b"},
		{"-version:", "-version", "-dirty"},
		{"-version:", "-version", ""},
		{"-push:", "-push", "tropopause"},
		{"-push:", "-push", "http://127.0.0.1:1/tropopause"},
		{"-push:", "-push", "127.0.0.1:1/tropopause:v1"},
		{"-update has no effect", "-update"},
		{`did you mean "volume-node-plugin"`, "volume-node-plugn"},
		{"put the flags first", nodePlugin, "-arch", "amd64"},
		{"-bin: cloud-controller-manager is not in", "-bin", t.TempDir()},
		{"GOARCH=arm64", "-bin", filepath.Join(bin, "amd64")},
		{"has no .deb file for amd64", "-debs", t.TempDir()},
		{"mount.deb cannot be read", "-debs", damaged},
		{"are both tools for amd64", "-debs", addDebs(t, addDebs(t, t.TempDir(), "1"), "2")},
		{"lacks tools 1 for amd64 with the recorded checksum", "-packages", record},
		{"has none for arm64", "-packages", record, "-arch", "arm64"},
	} {
		refuse(t, Images, c[0], append([]string{"-bin", bin, "-debs", debs}, c[1:]...)...)
	}
}
