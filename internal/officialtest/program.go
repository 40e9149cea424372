// Package officialtest finds the official AWS and Azure managers for the tests that
// swap ours in for them. make test-official builds the programs and runs those tests.
package officialtest

import (
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

// The programs that test/official/programs builds.
const (
	AWS   = "aws-cloud-controller-manager"
	Azure = "cloud-controller-manager"
)

const dirVariable = "TROPOPAUSE_OFFICIAL_DIR"

// Program returns the path of an official manager. No transport of ours can keep such
// a program from a real cloud, so the test fails where anything but loopback is up.
func Program(t testing.TB, name string) string {
	t.Helper()
	interfaces, err := net.Interfaces()
	if err != nil {
		t.Fatal(err)
	}
	for _, each := range interfaces {
		if each.Flags&net.FlagUp != 0 && each.Flags&net.FlagLoopback == 0 {
			t.Fatalf("interface %s may lead to a real cloud: run make test-official, which leaves only loopback", each.Name)
		}
	}
	dir := os.Getenv(dirVariable)
	if dir == "" {
		t.Fatalf("%s is not set: run make test-official", dirVariable)
	}
	path, err := exec.LookPath(filepath.Join(dir, name))
	if err != nil {
		t.Fatalf("%s: %v", dirVariable, err)
	}
	return path
}
