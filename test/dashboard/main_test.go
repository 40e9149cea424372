//go:build realnodes

// Package dashboard_test uses the dashboard as an admin does: in Chromium, through kubectl proxy, a real
// API server's proxy and the chart's Service. That proxy refuses a backend on loopback, so the tests run in
// a network namespace of their own, from which the browser can reach nothing else either.
package dashboard_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"syscall"
	"testing"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/tropopause/tropopause/internal/looptest"
	"github.com/tropopause/tropopause/internal/programs"
	"github.com/tropopause/tropopause/internal/sandbox"
)

const (
	isolatedVariable = "TROPOPAUSE_DASHBOARD_TEST_ISOLATED"
	// These two are the manager's.
	podAddress = "10.0.0.10"
	hostName   = "control-plane-1"
)

func TestMain(m *testing.M) {
	var err error
	if os.Getenv(isolatedVariable) == "" {
		err = runIsolated()
	} else if err = furnish(); err == nil {
		looptest.Main(m)
	}
	if err == nil {
		return
	}
	fmt.Fprintln(os.Stderr, err)
	os.Exit(1)
}

// runIsolated also gives the tests a PID namespace, so that no part of a browser outlives them.
func runIsolated() error {
	// Nothing can be fetched from inside.
	for _, name := range []string{"kube-apiserver", "kubectl", "helm"} {
		if _, err := programs.Find(context.Background(), name, os.Stderr); err != nil {
			return err
		}
	}
	// The parent-death signal fires when the forking thread ends.
	runtime.LockOSThread()
	child := exec.Command("/proc/self/exe", os.Args[1:]...)
	child.Env = append(sandbox.WithoutProxies(os.Environ()), isolatedVariable+"=true")
	child.Stdout, child.Stderr = os.Stdout, os.Stderr
	// Go makes every mount private in a namespace that it unshares.
	child.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags: syscall.CLONE_NEWNET | syscall.CLONE_NEWPID | syscall.CLONE_NEWUTS, Unshareflags: syscall.CLONE_NEWNS, Pdeathsig: syscall.SIGKILL,
	}
	if err := child.Start(); err != nil {
		return fmt.Errorf("making namespaces, which needs root: %w", err)
	}
	return child.Wait()
}

func furnish() error {
	if os.Getpid() != 1 {
		return fmt.Errorf("%s is set outside them", isolatedVariable)
	}
	loopback, err := netlink.LinkByName("lo")
	if err != nil {
		return err
	}
	return errors.Join(
		unix.Mount("proc", "/proc", "proc", 0, ""),
		unix.Sethostname([]byte(hostName)),
		netlink.LinkSetUp(loopback),
		netlink.AddrAdd(loopback, &netlink.Addr{IPNet: netlink.NewIPNet(net.ParseIP(podAddress))}))
}

func must[T any](value T, err error) func(testing.TB) T { return looptest.Must(value, err) }

func tempFile(t *testing.T, name string) string { return filepath.Join(t.TempDir(), name) }
