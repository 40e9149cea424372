package localcluster

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/tropopause/tropopause/internal/clusterspec/specfile"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got %v, want an error with %q", err, want)
	}
}

func wantEntries(t *testing.T, dir string, want ...string) {
	t.Helper()
	got, err := fs.Glob(os.DirFS(dir), "*")
	check(t, err)
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

// createdFolder holds a stopped cluster named "kept".
func createdFolder(t *testing.T) *folder {
	f, err := claimFolder(filepath.Join(t.TempDir(), "new", "state"))
	check(t, err)
	spec := specfile.Defaults()
	spec.Cluster.Name = "kept"
	check(t, f.commit(spec))
	check(t, os.Mkdir(f.path(controlPlaneFolder), 0o700))
	check(t, f.lock.Close())
	return f
}

func TestForeignFolderIsLeftAsItIs(t *testing.T) {
	dir := t.TempDir()
	check(t, os.Chmod(dir, 0o755))
	check(t, os.Mkdir(filepath.Join(dir, logsFolder), 0o755))
	_, err := claimFolder(dir)
	wantError(t, err, "did not make")
	_, err = Delete(dir)
	wantError(t, err, "did not make")
	wantEntries(t, dir, logsFolder)
	if info, _ := os.Stat(dir); info.Mode().Perm() != 0o755 {
		t.Errorf("the mode became %v", info.Mode())
	}
}

func TestEmptyFolderBecomesPrivate(t *testing.T) {
	dir := t.TempDir()
	check(t, os.Chmod(dir, 0o755))
	f, err := claimFolder(dir)
	check(t, err)
	defer f.lock.Close()
	if info, _ := os.Stat(dir); info.Mode().Perm() != 0o700 {
		t.Errorf("the mode is %v", info.Mode())
	}
}

func TestDeleteSparesWhatOthersAdded(t *testing.T) {
	f := createdFolder(t)
	check(t, os.WriteFile(f.path("notes"), nil, 0o600))
	if found, err := Delete(f.dir); !found || err != nil {
		t.Errorf("got %t, %v", found, err)
	}
	wantEntries(t, f.dir, markFile, "notes")
}

func TestKilledDeletionIsFinished(t *testing.T) {
	f := createdFolder(t)
	check(t, os.WriteFile(f.path(deletingFile), nil, 0o600))
	check(t, os.Remove(f.path(appliedFile)))
	f, err := claimFolder(f.dir)
	check(t, err)
	defer f.lock.Close()
	wantEntries(t, f.dir, markFile)
}

func TestAClusterThatHasLostItsSpecIsNotTakenForNone(t *testing.T) {
	f := createdFolder(t)
	applied, err := f.applied()
	if err != nil || applied.Spec.Cluster.Name != "kept" {
		t.Errorf("got %+v, %v", applied, err)
	}
	check(t, os.Remove(f.path(appliedFile)))
	_, err = f.applied()
	wantError(t, err, appliedFile+": no such file")
}

func TestAPlanFromAnEarlierSpecIsRefused(t *testing.T) {
	f := createdFolder(t)
	_, err := Start(t.Context(), Plan{Dir: f.dir, Spec: specfile.Defaults()}, t.Output())
	wantError(t, err, errStale.Error())
}

func TestLogsOfOneEarlierRunAreKept(t *testing.T) {
	f := createdFolder(t)
	for _, run := range []string{"first", "second", "third"} {
		check(t, f.rotateLogs())
		check(t, os.WriteFile(f.path(logsFolder, run), nil, 0o600))
	}
	wantEntries(t, f.path(logsFolder), "third")
	wantEntries(t, f.path(previousLogsFolder), "second")
}
