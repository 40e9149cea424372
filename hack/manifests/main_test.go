package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestCheckFindsEachStaleFileAndChangesNothing(t *testing.T) {
	dir := t.TempDir()
	if err := os.CopyFS(dir, os.DirFS("../../deploy")); err != nil {
		t.Fatal(err)
	}
	for _, name := range []string{"chart/files/controllers.yaml", "manifests/local.yaml", "manifests/other.yaml"} {
		if err := run(t.Context(), dir, false); err != nil {
			t.Fatal(err)
		}
		if err := run(t.Context(), dir, true); err != nil {
			t.Fatalf("fresh files fail the check: %v", err)
		}
		path := filepath.Join(dir, name)
		if err := os.WriteFile(path, []byte("edited"), 0o600); err != nil {
			t.Fatal(err)
		}
		if err := run(t.Context(), dir, true); err == nil || !strings.Contains(err.Error(), path) {
			t.Errorf("after an edit of %s, the check says: %v", name, err)
		}
		if text, _ := os.ReadFile(path); string(text) != "edited" {
			t.Errorf("the check changed %s", name)
		}
	}
}
