//go:build realnodes

package localcloud_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/tropopause/tropopause/internal/localcloud"
	"github.com/tropopause/tropopause/internal/localcloud/cloudapi"
	"github.com/tropopause/tropopause/internal/localcloud/cloudtest"
	"github.com/tropopause/tropopause/internal/programs"
)

// isolated runs the test again in new network and mount namespaces, and there
// calls body.
func isolated(t *testing.T, body func()) {
	const marker = "LOCALCLOUD_TEST_ISOLATED"
	if os.Getenv(marker) == t.Name() {
		succeeds(t, unix.Mount("tmpfs", "/run", "tmpfs", 0, ""))
		body()
		return
	}
	t.Parallel()
	child := exec.CommandContext(t.Context(), os.Args[0], "-test.v", "-test.run=^"+t.Name()+"$")
	child.Env = append(os.Environ(), marker+"="+t.Name())
	// Go makes every mount private in a namespace that it unshares.
	child.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNET | syscall.CLONE_NEWNS, Pdeathsig: syscall.SIGKILL}
	if output, err := child.CombinedOutput(); err != nil || !strings.Contains(string(output), "--- PASS: "+t.Name()) {
		t.Fatalf("in namespaces of its own, which need root: %v\n%s", err, output)
	}
}

func runProgram(t *testing.T, name string, args ...string) string {
	t.Helper()
	output, err := exec.CommandContext(t.Context(), must(programs.System(name))(t)[name], args...).CombinedOutput()
	if err != nil {
		t.Fatalf("%s %s: %v\n%s", name, strings.Join(args, " "), err, output)
	}
	return string(output)
}

func ip(t *testing.T, commands ...string) (output string) {
	t.Helper()
	for _, command := range commands {
		output = runProgram(t, "ip", strings.Fields(command)...)
	}
	return output
}

func addBridge(t *testing.T) {
	t.Helper()
	ip(t, "link set lo up", "link add "+localcloud.Bridge+" up type bridge", "address add 10.0.0.1/16 dev "+localcloud.Bridge)
}

func startRealCloud(t *testing.T) *cloudtest.Cloud {
	t.Helper()
	addBridge(t)
	c := cloudtest.StartWith(t, localcloud.Options{Real: true})
	t.Cleanup(func() {
		succeeds(t, c.Close())
		succeeds(t, localcloud.ReleaseDevices(c.Dir))
	})
	return c
}

// boot gives an instance a network namespace of its name, joined to the bridge.
func boot(t *testing.T, c *cloudtest.Cloud, name string) cloudapi.Instance {
	t.Helper()
	instance := c.AddInstance(t, name, "a")
	in := "-n " + name + " "
	ip(t, "netns add "+name,
		"link add "+name+" up master "+localcloud.Bridge+" type veth peer eth0 netns "+name,
		in+"address add "+instance.Addresses[0].String()+"/16 dev eth0",
		in+"link set eth0 up", in+"link set lo up",
		in+"route add default via 10.0.0.1")
	return instance
}

// on opens a socket in an instance's network namespace.
func on[T any](instance cloudapi.Instance, open func() (T, error)) (socket T, err error) {
	namespace, err := os.Open(filepath.Join("/run/netns", instance.Name))
	if err != nil {
		return socket, err
	}
	defer namespace.Close()
	// On an error the thread stays locked, and ends with the test.
	runtime.LockOSThread()
	home, err := os.Open("/proc/thread-self/ns/net")
	if err != nil {
		return socket, err
	}
	defer home.Close()
	if err := unix.Setns(int(namespace.Fd()), unix.CLONE_NEWNET); err != nil {
		return socket, err
	}
	socket, err = open()
	if err := unix.Setns(int(home.Fd()), unix.CLONE_NEWNET); err != nil {
		return socket, err
	}
	runtime.UnlockOSThread()
	return socket, err
}
