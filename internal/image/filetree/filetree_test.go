package filetree_test

import (
	"archive/tar"
	"bytes"
	"errors"
	"io"
	"os"
	"path"
	"path/filepath"
	"testing"

	"pgregory.net/rapid"

	"github.com/tropopause/tropopause/internal/image/filetree"
	"github.com/tropopause/tropopause/internal/proptest"
)

func TestAnArchiveHoldsEachFileAfterItsFolderAndNothingOfTheMachine(t *testing.T) {
	names := rapid.StringMatching(`([ab][-.é]?/){0,3}(x|x{120})`)
	proptest.Check(t, func(t *rapid.T) {
		files := filetree.Tree{}
		for name, data := range rapid.MapOf(names, rapid.String()).Draw(t, "files") {
			files[name] = filetree.Data([]byte(data))
		}
		var first, second bytes.Buffer
		if err := errors.Join(files.WriteTar(&first), files.WriteTar(&second)); err != nil || !bytes.Equal(first.Bytes(), second.Bytes()) {
			t.Fatalf("two archives differ (%v)", err)
		}
		folders := map[string]bool{".": true}
		for archive := tar.NewReader(&first); ; {
			header, err := archive.Next()
			if errors.Is(err, io.EOF) {
				break
			} else if err != nil {
				t.Fatal(err)
			}
			name := path.Clean(header.Name)
			if !folders[path.Dir(name)] || header.ModTime.Unix() != 946684800 || header.Uid != 0 || header.Uname != "" {
				t.Fatalf("%+v", header)
			}
			folders[name] = header.Typeflag == tar.TypeDir
			if data, err := io.ReadAll(archive); err != nil || !bytes.Equal(data, files[name].Data) {
				t.Fatalf("%s holds %q (%v)", name, data, err)
			}
			delete(files, name)
		}
		if len(files) > 0 {
			t.Fatalf("missing: %v", files)
		}
	})
}

func TestAnAmbiguousTreeIsRefused(t *testing.T) {
	file := filetree.Data(nil)
	for _, files := range []filetree.Tree{{"../a": file}, {"/": file}, {"a": file, "/a": file}, {"a": filetree.Link("/etc"), "a/b/c": file}} {
		if files.WriteTar(io.Discard) == nil {
			t.Errorf("%v was written", files)
		}
	}
}

func TestAFailedWriteKeepsTheOldFile(t *testing.T) {
	dir, full := t.TempDir(), errors.New("the disk is full")
	name := filepath.Join(dir, "file")
	if err := filetree.WriteFile(name, []byte("old")); err != nil {
		t.Fatal(err)
	}
	err := filetree.Replace(name, func(w io.Writer) error {
		_, err := io.WriteString(w, "half")
		return errors.Join(err, full)
	})
	data, _ := os.ReadFile(name)
	if entries, _ := os.ReadDir(dir); !errors.Is(err, full) || string(data) != "old" || len(entries) != 1 {
		t.Errorf("got %v, with %q among %v", err, data, entries)
	}
}
