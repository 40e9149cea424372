package release

import (
	"archive/tar"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/klauspost/compress/gzip"

	"github.com/tropopause/tropopause/internal/image/filetree"
	"github.com/tropopause/tropopause/internal/image/imagetest"
	"github.com/tropopause/tropopause/internal/programs"
)

func output(t *testing.T, dir, program string, args ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), program, args...)
	cmd.Dir = dir
	printed, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", program, err, printed)
	}
	return string(printed)
}

func TestDistWritesArchivesAChartAndTheirChecksums(t *testing.T) {
	const chart = "tropopause-1.2.3-rc.1.tgz"
	args := []string{"-version", "v1.2.3-rc.1", "-bin", standIns(t)}
	out := run(t, Dist, args...)
	written := contents(t, out)

	want := chart + ": OK\ntropopause-v1.2.3-rc.1-linux-amd64.tar.gz: OK\ntropopause-v1.2.3-rc.1-linux-arm64.tar.gz: OK\n"
	t.Setenv("LC_ALL", "C")
	if got := output(t, out, "sha256sum", "-c", "SHA256SUMS"); got != want || len(written) != 4 {
		t.Errorf("wrote %v, and sha256sum says:\n%s", slices.Collect(maps.Keys(written)), got)
	}
	for _, arch := range arches {
		dir := "tropopause-v1.2.3-rc.1-linux-" + arch
		files := filetree.Tree{}
		imagetest.ReadTar(t, imagetest.Must(gzip.NewReader(strings.NewReader(written[dir+".tar.gz"])))(t), files)
		want := filetree.Tree{"/" + dir: filetree.Dir(), "/" + dir + "/LICENSE": filetree.Data(imagetest.Must(os.ReadFile("../../LICENSE"))(t))}
		for _, name := range []string{"cloud-controller-manager", "kube-controller-manager", "volume-node-plugin", "local-cluster"} {
			want["/"+dir+"/"+name] = standIn(t, name, arch)
		}
		if diff := cmp.Diff(want, files); diff != "" {
			t.Error(diff)
		}
	}

	helm := imagetest.Must(programs.Find(t.Context(), "helm", t.Output()))(t)
	if shown := output(t, out, helm, "show", "chart", chart); !strings.Contains(shown, "\nversion: 1.2.3-rc.1\n") {
		t.Errorf("the chart has another version:\n%s", shown)
	}
	rendered := output(t, out, helm, "template", chart, "--set", "provider=aws", "--kube-version", programs.KubernetesVersion)
	for _, name := range []string{cloudManager, nodePlugin} {
		if image := localPrefix + "/" + name + ":v1.2.3-rc.1"; !strings.Contains(rendered, image) {
			t.Errorf("the chart does not run %s", image)
		}
	}

	// Two runs may fall in one second, so equal bytes alone would not show that Helm's times are gone.
	header := imagetest.Must(tar.NewReader(imagetest.Must(gzip.NewReader(strings.NewReader(written[chart])))(t)).Next())(t)
	if header.ModTime.UTC().Year() != 2000 || !maps.Equal(written, contents(t, run(t, Dist, args...))) {
		t.Errorf("a second run differs, or the chart is dated %s", header.ModTime)
	}
}

func TestDistRefusesBadInput(t *testing.T) {
	bin := standIns(t)
	for _, version := range []string{"1.2.3", "v1.2", "v1.2.3+build", "v0.0.0-0123456", "v1.2.3/../x"} {
		refuse(t, Dist, "-version:", "-bin", bin, "-version", version)
	}
	refuse(t, Dist, `"v1.2.3" is no flag`, "-bin", bin, "v1.2.3")
	if err := os.Remove(filepath.Join(bin, "arm64", localCluster)); err != nil {
		t.Fatal(err)
	}
	refuse(t, Dist, "-bin: local-cluster is not in", "-bin", bin)
	t.Chdir(t.TempDir())
	refuse(t, Dist, "outside the checkout", "-bin", bin)
}
