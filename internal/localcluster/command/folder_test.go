//go:build realnodes

package command

import (
	"os"
	"path/filepath"
	"regexp"
	"testing"
)

func TestAnotherUsersFolderIsRefused(t *testing.T) {
	const nobody = 65534
	for name, theirs := range map[string]string{"the folder": "", "a lock in a shared folder": "local-cluster.lock"} {
		t.Run(name, func(t *testing.T) {
			u := newUser(t)
			check(t, os.Mkdir(u.dir, 0o700))
			check(t, os.Chmod(u.dir, 0o777))
			check(t, os.WriteFile(filepath.Join(u.dir, "local-cluster.lock"), nil, 0o600))
			path := filepath.Join(u.dir, theirs)
			check(t, os.Chown(path, nobody, nobody))
			for _, args := range [][]string{{"up", "--real-nodes"}, {"delete"}, {"exec", "true"}, {"cloud", "list"}} {
				u.refused(u.command(args...), regexp.QuoteMeta(path)+" belongs to user 65534")
			}
			if info, _ := os.Stat(u.dir); info.Mode().Perm() != 0o777 {
				t.Errorf("the mode became %v", info.Mode())
			}
		})
	}
}

func TestRealNodesRefuseAFolderThatCannotBePassedOn(t *testing.T) {
	for name, problem := range map[string]string{"run-20:15": "a colon", "caf\xe9": "not UTF-8"} {
		u := newUser(t)
		u.dir = filepath.Join(u.dir, name)
		u.refused(u.command("up", "--real-nodes"), problem)
		if _, err := os.Stat(u.dir); err == nil {
			t.Errorf("%q was made", u.dir)
		}
	}
}
