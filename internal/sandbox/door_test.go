package sandbox

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestDoorGrantsEntryWhileItIsOpen(t *testing.T) {
	// The path is too long for a socket address, and has a killed run's file.
	dir := fakeTree(t, map[string]string{strings.Repeat("d", 120) + "/door.sock": ""})
	path := filepath.Join(dir, strings.Repeat("d", 120), "door.sock")
	if _, err := Knock(t.Context(), path); !errors.Is(err, ErrClosed) {
		t.Errorf("a stale door gave %v", err)
	}
	want := Welcome{Isolated: true, Env: []string{"A=" + strings.Repeat("b", 1<<20)}, Path: "/bin"}
	door, err := OpenDoor(path, want)
	check(t, err)
	entry, err := Knock(t.Context(), path)
	check(t, err)
	defer entry.Close()
	if !cmp.Equal(want, entry.Welcome) {
		t.Error("the welcome was changed on its way")
	}
	for i, kind := range namespaceKinds() {
		own, _ := os.Stat("/proc/self/ns/" + kind)
		if got, _ := entry.namespaces[i].Stat(); !os.SameFile(got, own) {
			t.Errorf("descriptor %d is not the %s namespace", i, kind)
		}
	}
	check(t, door.Close())
	if _, err := Knock(t.Context(), path); !errors.Is(err, ErrClosed) {
		t.Errorf("a closed door gave %v", err)
	}
}

func TestOnlyProxiesAreDropped(t *testing.T) {
	got := WithoutProxies([]string{"HTTPS_PROXY=a", "GOPROXY=b", "http_proxy=c", "X=http_proxy", "ALL_PROXY=d"})
	if diff := cmp.Diff([]string{"GOPROXY=b", "X=http_proxy"}, got); diff != "" {
		t.Error(diff)
	}
}
