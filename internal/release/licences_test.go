package release

import (
	"maps"
	"path/filepath"
	"slices"
	"testing"

	"github.com/tropopause/tropopause/internal/image/filetree"
)

func TestAModulesLicencesIncludeThoseOfCodeThatItBorrowed(t *testing.T) {
	module, want := t.TempDir(), []string{"LICENSE.MPL-2.0", "NOTICE.txt", "third_party/forked/LICENSE"}
	for _, name := range append([]string{"README.md", "license.go", "plain/main.go", "testdata/LICENSE"}, want...) {
		write(t, filepath.Join(module, name), []byte(name))
	}
	files := filetree.Tree{}
	found, err := copyLicences(files, "", module, true)
	if got := slices.Sorted(maps.Keys(files)); err != nil || !found || !slices.Equal(got, want) {
		t.Errorf("got %v, %t and %v, want %v", got, found, err, want)
	}
	if found, err := copyLicences(files, "", filepath.Join(module, "plain"), true); found || err != nil {
		t.Errorf("with no licence, got %t and %v", found, err)
	}
}
