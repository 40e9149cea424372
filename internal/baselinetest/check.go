// Package baselinetest holds what the project offers to the record in the api folder.
// A surface, such as a program's flags, is a set of lines. A later version may add lines,
// and may never lose or change one.
package baselinetest

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// recordVariable makes Check add new lines to the record. make baseline sets it.
const recordVariable = "TROPOPAUSE_RECORD_BASELINE"

// Check fails the test unless the lines offered are those of api/<surface>.txt.
func Check(t *testing.T, surface string, offered []string) {
	t.Helper()
	if err := check(filepath.Join(Root(t), "api", surface+".txt"), offered, os.Getenv(recordVariable) != ""); err != nil {
		t.Error(err)
	}
}

func check(path string, offered []string, record bool) error {
	if len(offered) == 0 {
		return fmt.Errorf("%s: the test found nothing to compare with it", path)
	}
	text, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	promised := strings.FieldsFunc(string(text), func(r rune) bool { return r == '\n' || r == '\r' })
	if broken := without(promised, offered); len(broken) > 0 {
		return fmt.Errorf("%s promises these, which are gone or changed: bring them back\n%s", path, strings.Join(broken, "\n"))
	}
	added := without(offered, promised)
	switch {
	case len(added) == 0:
		return nil
	case record:
		return os.WriteFile(path, []byte(strings.Join(without(offered, nil), "\n")+"\n"), 0o644)
	}
	return fmt.Errorf("%s lacks these: if they are meant to be supported for good, run make baseline\n%s", path, strings.Join(added, "\n"))
}

// without returns the lines that others lacks, sorted and each once.
func without(lines, others []string) []string {
	lines = slices.DeleteFunc(slices.Clone(lines), func(line string) bool { return slices.Contains(others, line) })
	slices.Sort(lines)
	return slices.Compact(lines)
}

// Root returns the folder of the module under test.
func Root(t *testing.T) string {
	t.Helper()
	dir, err := os.Getwd()
	if err != nil {
		t.Fatal(err)
	}
	for ; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			return dir
		}
	}
	t.Fatal("no folder above the test has a go.mod")
	return ""
}
