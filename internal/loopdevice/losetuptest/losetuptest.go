// Package losetuptest lets tests see and make loop devices through losetup, so
// that package loopdevice is not its own witness.
package losetuptest

import (
	"context"
	"os/exec"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/tropopause/tropopause/internal/programs"
)

func losetup(t testing.TB, args ...string) string {
	t.Helper()
	paths, err := programs.System("losetup")
	if err != nil {
		t.Fatal(err)
	}
	// Not the test's context, which has ended by the time that it cleans up.
	output, err := exec.Command(paths["losetup"], args...).Output()
	if err != nil {
		t.Fatalf("losetup %s: %v", strings.Join(args, " "), err)
	}
	return strings.TrimSpace(string(output))
}

// Attach makes a device that lasts until it is detached, as the kubelet does.
func Attach(t testing.TB, file string) (devicePath string) {
	t.Helper()
	return losetup(t, "--find", "--show", file)
}

// DevicesOf returns the devices that a file backs.
func DevicesOf(t testing.TB, file string) []string {
	t.Helper()
	return strings.Fields(losetup(t, "--associated", file, "--list", "--noheadings", "--output", "NAME"))
}

// AwaitNone waits until a file backs no device.
func AwaitNone(t testing.TB, file string) {
	t.Helper()
	var left []string
	err := wait.PollUntilContextTimeout(t.Context(), 20*time.Millisecond, time.Minute, true, func(context.Context) (bool, error) {
		left = DevicesOf(t, file)
		return len(left) == 0, nil
	})
	if err != nil {
		t.Fatalf("%s is still on %v", file, left)
	}
}
