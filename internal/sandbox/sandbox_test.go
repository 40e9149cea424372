//go:build realnodes

package sandbox

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
)

func TestMain(m *testing.M) {
	// The shell's failure becomes the role's. It is deaf to the role's context.
	shell := RoleOf(func(_ context.Context, script string) error {
		if output, err := exec.Command("/bin/sh", "-ec", script).CombinedOutput(); err != nil {
			return errors.New(strings.TrimSpace(string(output)))
		}
		return nil
	})
	if code, played := Main(map[string]Role{"shell": shell}); played {
		os.Exit(code)
	}
	os.Exit(m.Run())
}

// newMachine returns a box that runs a script, and checks that it leaves no cgroup.
func newMachine(t *testing.T, script string) Box {
	claim, err := OpenClaim(filepath.Join(t.TempDir(), "lock"))
	check(t, err)
	t.Cleanup(func() { check(t, errors.Join(claim.RemoveCgroup(), claim.Close())) })
	cgroup, err := claim.CreateCgroup()
	check(t, err)
	t.Cleanup(func() {
		for _, g := range cgroup {
			if _, err := os.Stat(g.Dir); err == nil {
				t.Errorf("%s is left", g.Dir)
			}
		}
	})
	return Box{Role: "shell", Config: script, Cgroup: cgroup, Machine: true, Env: os.Environ(), Stdout: os.Stdout, Stderr: os.Stderr}
}

func TestMachineIsTheRootOfItsCgroups(t *testing.T) {
	box := newMachine(t, "cat /proc/self/cgroup; false")
	got := fmt.Sprintln(Run(t.Context(), box))
	for _, g := range box.Cgroup {
		want := ":" + g.Controllers + ":/\n"
		if g.V2() {
			// The root itself must be free of processes.
			want = "0::/init\n"
		}
		if !strings.Contains(got, want) {
			t.Errorf("no %q in:\n%s", want, got)
		}
	}
}

func TestOrphansAreReaped(t *testing.T) {
	check(t, Run(t.Context(), newMachine(t, `orphan=$(true & echo $!); timeout 60 sh -c "while [ -e /proc/$orphan ]; do sleep 0.05; done"`)))
}

func TestFrozenMachineIsKilledAfterItsGrace(t *testing.T) {
	started := filepath.Join(t.TempDir(), "started")
	box := newMachine(t, "touch "+started+"; sleep 600")
	box.Grace = time.Millisecond
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	ended := make(chan error, 1)
	go func() { ended <- Run(ctx, box) }()
	check(t, wait.PollUntilContextTimeout(ctx, pollInterval, time.Minute, true, func(context.Context) (bool, error) {
		_, err := os.Stat(started)
		return err == nil, nil
	}))
	if i := slices.IndexFunc(box.Cgroup, func(g Group) bool { return g.Controllers == "freezer" }); i >= 0 {
		check(t, writeSetting(filepath.Join(box.Cgroup[i].Dir, "freezer.state"), "FROZEN"))
	} else {
		check(t, writeSetting(filepath.Join(box.Cgroup.v2()[0].Dir, "cgroup.freeze"), "1"))
	}
	stop()
	wantError(t, <-ended, "did not stop within 1ms")
}

// A new file may get the inode of one that was removed while its tree was left.
func TestLeftTreeOfTheSameNameIsReplaced(t *testing.T) {
	claim, err := OpenClaim(filepath.Join(t.TempDir(), "lock"))
	check(t, err)
	t.Cleanup(func() { check(t, errors.Join(claim.RemoveCgroup(), claim.Close())) })
	for range 2 {
		cgroup, err := claim.CreateCgroup()
		check(t, err)
		_, err = cgroup.Child("node-1")
		check(t, err)
	}
}
