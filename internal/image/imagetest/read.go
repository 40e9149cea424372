package imagetest

import (
	"archive/tar"
	"errors"
	"io"
	"io/fs"
	"os/exec"
	"path"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/validate"

	"github.com/tropopause/tropopause/internal/image/filetree"
)

// Image is what a runtime makes of an image for one architecture.
type Image struct {
	Config v1.Config
	Files  filetree.Tree
}

// ReadArchive returns the name and the index of the one image in an archive.
func ReadArchive(t testing.TB, archivePath string) (reference string, index v1.ImageIndex) {
	t.Helper()
	top, err := layout.ImageIndexFromPath(Untar(t, archivePath))
	check(t, err)
	manifest, err := top.IndexManifest()
	check(t, err)
	if len(manifest.Manifests) != 1 {
		t.Fatalf("%s holds %d images", archivePath, len(manifest.Manifests))
	}
	index, err = top.ImageIndex(manifest.Manifests[0].Digest)
	check(t, err)
	return manifest.Manifests[0].Annotations["io.containerd.image.name"], index
}

// Untar unpacks an archive with the system's tar, and returns the new folder.
func Untar(t testing.TB, archivePath string) string {
	t.Helper()
	dir := t.TempDir()
	if output, err := exec.CommandContext(t.Context(), "tar", "-xf", archivePath, "-C", dir).CombinedOutput(); err != nil || len(output) > 0 {
		t.Fatalf("tar: %v: %s", err, output)
	}
	return dir
}

// Images checks every digest and size under an index, and returns its images by architecture.
func Images(t testing.TB, index v1.ImageIndex) map[string]Image {
	t.Helper()
	check(t, validate.Index(index))
	manifest, err := index.IndexManifest()
	check(t, err)
	images := map[string]Image{}
	for _, descriptor := range manifest.Manifests {
		image, err := index.Image(descriptor.Digest)
		check(t, err)
		config, err := image.ConfigFile()
		check(t, err)
		layers, err := image.Layers()
		check(t, err)
		files := filetree.Tree{}
		for _, layer := range layers {
			plain, err := layer.Uncompressed()
			check(t, err)
			ReadTar(t, plain, files)
			check(t, plain.Close())
		}
		images[descriptor.Platform.Architecture] = Image{Config: config.Config, Files: files}
	}
	return images
}

// ReadTar adds an archive's entries to files, by absolute path.
func ReadTar(t testing.TB, r io.Reader, files filetree.Tree) {
	t.Helper()
	for archive := tar.NewReader(r); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return
		}
		check(t, err)
		file := filetree.File{Mode: header.FileInfo().Mode(), Target: header.Linkname}
		if file.Mode&fs.ModeType == 0 {
			file.Data, err = io.ReadAll(archive)
			check(t, err)
		}
		files[path.Join("/", header.Name)] = file
	}
}

// Must returns a function that gives value, or fails the test if err is set.
func Must[T any](value T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		check(t, err)
		return value
	}
}
