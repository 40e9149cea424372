package customise

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/tropopause/tropopause/internal/clusterspec/shape"
)

// WriteFiles writes, in the folder dir, those files that are below the path under.
// No link can lead a file out of dir.
func WriteFiles(files []shape.File, under, dir string) error {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	for _, file := range files {
		if name, below := strings.CutPrefix(file.Path, strings.TrimSuffix(under, "/")+"/"); below {
			if err := write(root, name, file); err != nil {
				return fmt.Errorf("write the file asset %s: %w", file.Path, err)
			}
		}
	}
	return nil
}

// write replaces what is there, which may be a link or read-only.
func write(root *os.Root, name string, file shape.File) error {
	if err := root.MkdirAll(filepath.Dir(name), 0o755); err != nil {
		return err
	}
	if err := root.Remove(name); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := root.WriteFile(name, file.Content, 0o600); err != nil {
		return err
	}
	return root.Chmod(name, file.Mode)
}
