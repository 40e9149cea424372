package release

import (
	"bytes"
	"debug/buildinfo"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/tropopause/tropopause/internal/image/filetree"
)

var (
	licenceName = regexp.MustCompile(`(?i)^(licen[cs]e|copying|notice|patents)([._-][a-z0-9-]+(\.\d+)*)?(\.txt|\.md)?$`)
	capital     = regexp.MustCompile(`[A-Z]`)
)

// addLicences puts in dir the project's licence, and those of Go and of each
// module that is linked into the program.
func (b *build) addLicences(files filetree.Tree, dir, name string, program filetree.File) error {
	own, err := os.ReadFile(filepath.Join(b.root, "LICENSE"))
	if err != nil {
		return err
	}
	files[path.Join(dir, "LICENSE")] = filetree.Data(own)
	info, err := buildinfo.Read(bytes.NewReader(program.Data))
	if err != nil {
		b.say("Warning: %s does not list its modules, so their licences are left out: %v", name, err)
		return nil
	}
	// Go's own folder is not searched below its top, where it has tools that are not linked.
	if found, err := copyLicences(files, path.Join(dir, "licenses", "go"), b.goSource, false); err != nil {
		return err
	} else if !found {
		b.say("Warning: %s has no LICENSE, so Go's is left out: build with a release from go.dev", b.goSource)
	}
	for _, module := range info.Deps {
		// The cache's names are safe on a filesystem that ignores case.
		folder := capital.ReplaceAllStringFunc(module.Path+"@"+module.Version, func(letter string) string { return "!" + strings.ToLower(letter) })
		found, err := copyLicences(files, path.Join(dir, "licenses", module.Path), filepath.Join(b.moduleCache, folder), true)
		if err != nil {
			return fmt.Errorf("read the licence of %s: %w; run 'go mod download'", module.Path, err)
		}
		if !found {
			b.say("Warning: the module %s, which %s links, has no licence file", module.Path, name)
		}
	}
	return nil
}

// copyLicences reports whether it found any. Those in subfolders cover code that a module took from elsewhere.
func copyLicences(files filetree.Tree, to, from string, subfolders bool) (found bool, err error) {
	source := os.DirFS(from)
	err = fs.WalkDir(source, ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && name != "." && (!subfolders || entry.Name() == "testdata"):
			return fs.SkipDir
		case entry.IsDir() || !licenceName.MatchString(entry.Name()) || path.Ext(name) == ".go":
			return nil
		}
		text, err := fs.ReadFile(source, name)
		files[path.Join(to, name)], found = filetree.Data(text), true
		return err
	})
	return found, err
}
