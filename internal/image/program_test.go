package image_test

import (
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/tropopause/tropopause/internal/image"
	"github.com/tropopause/tropopause/internal/image/filetree"
	"github.com/tropopause/tropopause/internal/image/imagetest"
)

func write(t *testing.T, program filetree.File) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "box")
	if err := os.WriteFile(path, program.Data, 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestProgramMakesAnImageOfOneProgram(t *testing.T) {
	program, archive := imagetest.ELF(t, runtime.GOARCH, ""), filepath.Join(t.TempDir(), "new", "box.tar")
	if err := image.Program(archive, "localhost/pause:1", write(t, program), "sleep", "60"); err != nil {
		t.Fatal(err)
	}
	reference, index := imagetest.ReadArchive(t, archive)
	got := imagetest.Images(t, index)[runtime.GOARCH]
	if diff := cmp.Diff(
		[]any{"localhost/pause:1", []string{"/usr/local/bin/box"}, []string{"sleep", "60"}},
		[]any{reference, got.Config.Entrypoint, got.Config.Cmd},
	); diff != "" {
		t.Error(diff)
	}
	want := filetree.Tree{
		"/tmp": filetree.TempDir(), "/usr": filetree.Dir(), "/usr/local": filetree.Dir(), "/usr/local/bin": filetree.Dir(),
		"/usr/local/bin/box": program,
	}
	if diff := cmp.Diff(want, got.Files); diff != "" {
		t.Error(diff)
	}
}

func TestProgramRefusesWhatCouldNotRun(t *testing.T) {
	static, other := imagetest.ELF(t, runtime.GOARCH, ""), map[string]string{"amd64": "arm64", "arm64": "amd64"}[runtime.GOARCH]
	for name, c := range map[string]struct {
		reference string
		program   filetree.File
		want      string
	}{
		"script":       {"localhost/box:1", filetree.Data([]byte("#!/bin/sh\n")), "not a compiled Linux program"},
		"dynamic":      {"localhost/box:1", imagetest.ELF(t, runtime.GOARCH, "/lib/ld.so"), "needs shared libraries"},
		"architecture": {"localhost/box:1", imagetest.ELF(t, other, ""), "GOARCH=" + runtime.GOARCH},
		"no registry":  {"box:1", static, "is no image name"},
		"no tag":       {"localhost/box", static, "is no image name"},
	} {
		dir := t.TempDir()
		err := image.Program(filepath.Join(dir, "box.tar"), c.reference, write(t, c.program))
		if err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %v, want %q", name, err, c.want)
		}
		if left := imagetest.Must(os.ReadDir(dir))(t); len(left) > 0 {
			t.Errorf("%s: left %v", name, left)
		}
	}
}
