package image

import (
	"encoding/json"
	"fmt"
	"io"
	"path"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/partial"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/tropopause/tropopause/internal/image/filetree"
)

// ParseReference reads an image's whole name. It fills in no registry or tag,
// because each runtime has its own defaults.
func ParseReference(reference string) (name.Tag, error) {
	tag, err := name.NewTag(reference, name.StrictValidation)
	if err != nil {
		return tag, fmt.Errorf("%q is no image name: write it as registry.example.com/name:tag, in lower case", reference)
	}
	return tag, nil
}

// WriteArchive writes an OCI image layout as a tar file, which 'ctr images import' takes.
func WriteArchive(archivePath, reference string, index v1.ImageIndex) error {
	tag, err := ParseReference(reference)
	if err != nil {
		return err
	}
	descriptor, err := partial.Descriptor(index)
	if err != nil {
		return err
	}
	descriptor.Annotations = map[string]string{
		"io.containerd.image.name":          reference,
		"org.opencontainers.image.ref.name": tag.TagStr(),
	}
	top, err := json.Marshal(v1.IndexManifest{SchemaVersion: 2, MediaType: types.OCIImageIndex, Manifests: []v1.Descriptor{*descriptor}})
	if err != nil {
		return err
	}
	files := layout{
		"oci-layout": filetree.Data([]byte(`{"imageLayoutVersion":"1.0.0"}`)),
		"index.json": filetree.Data(top),
	}
	if err := files.addIndex(index); err != nil {
		return err
	}
	return filetree.Replace(archivePath, filetree.Tree(files).WriteTar)
}

// layout holds the files of an OCI image layout.
type layout filetree.Tree

func (l layout) addIndex(index v1.ImageIndex) error {
	manifest, err := index.IndexManifest()
	if err != nil {
		return err
	}
	for _, descriptor := range manifest.Manifests {
		image, err := index.Image(descriptor.Digest)
		if err != nil {
			return err
		}
		if err := l.addImage(image); err != nil {
			return err
		}
	}
	return l.addBlob(index.Digest, index.RawManifest)
}

func (l layout) addImage(image v1.Image) error {
	layers, err := image.Layers()
	if err != nil {
		return err
	}
	for _, layer := range layers {
		err := l.addBlob(layer.Digest, func() ([]byte, error) {
			reader, err := layer.Compressed()
			if err != nil {
				return nil, err
			}
			defer reader.Close()
			return io.ReadAll(reader)
		})
		if err != nil {
			return err
		}
	}
	if err := l.addBlob(image.ConfigName, image.RawConfigFile); err != nil {
		return err
	}
	return l.addBlob(image.Digest, image.RawManifest)
}

func (l layout) addBlob(digest func() (v1.Hash, error), content func() ([]byte, error)) error {
	hash, err := digest()
	if err != nil {
		return err
	}
	data, err := content()
	if err != nil {
		return err
	}
	l[path.Join("blobs", hash.Algorithm, hash.Hex)] = filetree.Data(data)
	return nil
}
