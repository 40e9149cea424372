package sandbox

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"k8s.io/mount-utils"
	"pgregory.net/rapid"

	"github.com/tropopause/tropopause/internal/proptest"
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

// fakeTree writes files, by relative path, in a new folder.
func fakeTree(t *testing.T, files map[string]string) string {
	root := t.TempDir()
	for name, content := range files {
		path := filepath.Join(root, name)
		check(t, os.MkdirAll(filepath.Dir(path), 0o700))
		check(t, os.WriteFile(path, []byte(content), 0o600))
	}
	return root
}

func v1Mount(name, root string, options ...string) mount.MountInfo {
	return mount.MountInfo{MountPoint: CgroupRoot + "/" + name, Root: root, FsType: "cgroup", SuperOptions: options}
}

func TestOwnGroupsAreLocated(t *testing.T) {
	v2 := mount.MountInfo{MountPoint: CgroupRoot, Root: "/", FsType: "cgroup2"}
	for name, test := range map[string]struct {
		membership string
		mounts     []mount.MountInfo
		want       Cgroup
	}{
		"v2": {
			"0::/user.slice/a:b.scope\n", []mount.MountInfo{v2},
			Cgroup{{CgroupRoot, "", CgroupRoot + "/user.slice/a:b.scope"}},
		},
		"v2 over v1": {
			"1:cpu:/\n0::/\n", []mount.MountInfo{v1Mount("cpu", "/", "cpu"), v2},
			Cgroup{{CgroupRoot, "", CgroupRoot}},
		},
		"hybrid": {
			"4:net_cls:/\n3:cpu,cpuacct:/a\n2:cpuset:/\n1:name=systemd:/b\n0::/c\n",
			[]mount.MountInfo{
				{MountPoint: CgroupRoot, FsType: "tmpfs"},
				{MountPoint: "/mnt/net_cls", Root: "/", FsType: "cgroup", SuperOptions: []string{"net_cls"}},
				v1Mount("cpuset", "/", "rw", "cpuset"), v1Mount("cpu,cpuacct", "/", "rw", "cpu", "cpuacct"), v1Mount("systemd", "/", "xattr", "name=systemd"),
				{MountPoint: CgroupRoot + "/unified", Root: "/", FsType: "cgroup2"},
			},
			Cgroup{
				{CgroupRoot + "/cpu,cpuacct", "cpu,cpuacct", CgroupRoot + "/cpu,cpuacct/a"},
				{CgroupRoot + "/cpuset", "cpuset", CgroupRoot + "/cpuset"},
				{CgroupRoot + "/systemd", "name=systemd", CgroupRoot + "/systemd/b"},
				{CgroupRoot + "/unified", "", CgroupRoot + "/unified/c"},
			},
		},
		"a container that sees a part": {
			"2:memory:/box/1/job\n1:pids:/elsewhere\n", []mount.MountInfo{v1Mount("memory", "/box/1", "memory"), v1Mount("pids", "/box/1", "pids")},
			Cgroup{{CgroupRoot + "/memory", "memory", CgroupRoot + "/memory/job"}},
		},
	} {
		if diff := cmp.Diff(test.want, locate(test.membership, test.mounts)); diff != "" {
			t.Errorf("%s: %s", name, diff)
		}
	}
}

func TestLocatedGroupsStayInTheirHierarchy(t *testing.T) {
	path := rapid.StringMatching(`(/(a|b|\.\.|)){1,4}`)
	proptest.Check(t, func(t *rapid.T) {
		membership := fmt.Sprintf("%s\n1:cpu:%s\n", rapid.String().Draw(t, "noise"), strings.TrimPrefix(path.Draw(t, "path"), "//"))
		for _, g := range locate(membership, []mount.MountInfo{v1Mount("cpu", path.Draw(t, "root"), "cpu")}) {
			if !strings.HasPrefix(g.Dir+"/", g.Mount+"/") {
				t.Fatalf("%s is outside %s", g.Dir, g.Mount)
			}
		}
	})
}

func TestV2ParentIsTheNearestThatDelegates(t *testing.T) {
	root := fakeTree(t, map[string]string{
		subtreeFile:                    "cpuset cpu io memory pids\n",
		"user/" + subtreeFile:          "cpu memory pids\n",
		"user/me/" + subtreeFile:       "memory pids\n",
		"user/me/shell/" + subtreeFile: "",
	})
	got, err := Cgroup{{Mount: root, Dir: root + "/user/me/shell"}}.parents()
	check(t, err)
	if diff := cmp.Diff(Cgroup{{Mount: root, Dir: root + "/user"}}, got); diff != "" {
		t.Error(diff)
	}
	_, err = Cgroup{{Mount: root + "/user/me", Dir: root + "/user/me/shell"}}.parents()
	wantError(t, err, "echo +cpu > "+root+"/user/me/"+subtreeFile)
}

func TestMissingV1ControllersAreNamed(t *testing.T) {
	_, err := Cgroup{{Controllers: "cpu,cpuacct"}, {Controllers: "devices"}, {Controllers: "pids"}, {}}.parents()
	wantError(t, err, "controllers cpuset, memory,")
}

func TestV2GroupDelegatesEveryController(t *testing.T) {
	root := fakeTree(t, map[string]string{"cgroup.controllers": "cpu memory pids\n", subtreeFile: ""})
	check(t, Cgroup{{Mount: root, Dir: root}}.delegate())
	if got, _ := os.ReadFile(filepath.Join(root, subtreeFile)); string(got) != "+cpu +memory +pids" {
		t.Errorf("delegated %q", got)
	}
}

func TestOnlyTheNamedTreeIsRemoved(t *testing.T) {
	root := t.TempDir()
	for _, dir := range []string{"session/tropopause-1-2/node-1/pods", "session/tropopause-1-23/node-1", "other"} {
		check(t, os.MkdirAll(filepath.Join(root, dir), 0o700))
	}
	tree, err := Cgroup{{Mount: root, Dir: root + "/other"}}.find("tropopause-1-2")
	check(t, err)
	check(t, tree.Remove())
	check(t, tree.Remove())
	left, _ := filepath.Glob(root + "/*/*")
	if diff := cmp.Diff([]string{root + "/session/tropopause-1-23"}, left); diff != "" {
		t.Error(diff)
	}
}
