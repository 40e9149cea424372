package customise

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/tropopause/tropopause/internal/clusterspec/shape"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestHooks(t *testing.T) {
	at := Place{Root: t.TempDir(), LogDir: t.TempDir(), Path: t.TempDir(), Env: []string{"GIVEN=yes"}}
	check(t, os.WriteFile(filepath.Join(at.Path, "tool"), []byte("#!/bin/sh\nprintf '%s|' \"$@\" $GIVEN; test \"$PWD\" = \"$TROPOPAUSE_ROOT\" && exit 3"), 0o700))
	for want, hook := range map[string]shape.Step{
		"<nil>": {Command: []string{"true"}},
		`the hook h failed (exit status 3), with the output "$HOME; a|yes|"`: {Command: []string{"tool", "$HOME; a"}},
		`with the output "82\n83\n`:        {Command: []string{"sh", "-c", `seq 100; printf '\033[2J'; false`}},
		`100\n\x1b[2J"`:                    {Command: []string{"sh", "-c", `seq 100; printf '\033[2J'; false`}},
		"timeout of 1ms, with no output":   {Command: []string{"sleep", "600"}, Timeout: time.Millisecond},
		`"absent" is not on the PATH`:      {Command: []string{"absent"}},
		"each argument an item of its own": {Command: []string{"echo hello"}},
	} {
		if hook.Name = "h"; hook.Timeout == 0 {
			hook.Timeout = time.Hour
		}
		if got := fmt.Sprint(RunHook(t.Context(), hook, at)); !strings.Contains(got, want) {
			t.Errorf("%q gave %s, want %s", hook.Command, got, want)
		}
	}
}

func TestAHookWaitsForAProgramThatIsStillOpen(t *testing.T) {
	at := Place{Root: t.TempDir(), LogDir: t.TempDir()}
	script, err := os.OpenFile(filepath.Join(at.Root, "script"), os.O_CREATE|os.O_WRONLY, 0o700)
	check(t, err)
	_, err = script.WriteString("#!/bin/sh\n")
	check(t, err)
	time.AfterFunc(200*time.Millisecond, func() { _ = script.Close() })
	check(t, RunHook(t.Context(), shape.Step{Name: "h", Command: []string{"./script"}, Timeout: time.Hour}, at))
}

func TestNoLinkLeadsAFileOutOfTheRoot(t *testing.T) {
	root, outside := t.TempDir(), t.TempDir()
	check(t, os.Symlink(outside, filepath.Join(root, "folder")))
	check(t, os.Symlink(filepath.Join(outside, "file"), filepath.Join(root, "file")))
	if err := WriteFiles([]shape.File{{Path: "/etc/folder/a"}}, "/etc", root); err == nil {
		t.Error("a file was written through a link")
	}
	files := []shape.File{{Path: "/etc/file", Mode: 0o444, Content: []byte("own")}, {Path: "/etcetera/other"}}
	for range 2 {
		check(t, WriteFiles(files, "/etc", root))
	}
	info, err := os.Lstat(filepath.Join(root, "file"))
	check(t, err)
	written, _ := os.ReadDir(root)
	if leaked, _ := os.ReadDir(outside); info.Mode() != 0o444 || info.Size() != 3 || len(written) != 2 || len(leaked) > 0 {
		t.Errorf("the file is %v, the root has %v, and outside is %v", info, written, leaked)
	}
}
