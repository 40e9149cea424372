package release

import (
	"bytes"
	"debug/buildinfo"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/tropopause/tropopause/internal/image/filetree"
)

var (
	licenceName = regexp.MustCompile(`(?i)^(licen[cs]e|copying|notice|patents)([._-][a-z0-9-]+)?(\.txt|\.md)?$`)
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
	if err := copyLicences(files, path.Join(dir, "licenses", "go"), b.goSource); err != nil {
		return err
	}
	for _, module := range info.Deps {
		// The cache's names are safe on a filesystem that ignores case.
		folder := capital.ReplaceAllStringFunc(module.Path+"@"+module.Version, func(letter string) string { return "!" + strings.ToLower(letter) })
		if err := copyLicences(files, path.Join(dir, "licenses", module.Path), filepath.Join(b.moduleCache, folder)); err != nil {
			return fmt.Errorf("read the licence of %s: %w; run 'go mod download'", module.Path, err)
		}
	}
	return nil
}

func copyLicences(files filetree.Tree, to, from string) error {
	entries, err := os.ReadDir(from)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if entry.IsDir() || !licenceName.MatchString(entry.Name()) || filepath.Ext(entry.Name()) == ".go" {
			continue
		}
		text, err := os.ReadFile(filepath.Join(from, entry.Name()))
		if err != nil {
			return err
		}
		files[path.Join(to, entry.Name())] = filetree.Data(text)
	}
	return nil
}
