// Package image builds container images from files, with no base image and no
// daemon. The same files always give the same bytes.
package image

import (
	"fmt"
	"path"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/tropopause/tropopause/internal/image/filetree"
)

// BinDir is the folder of an image's program.
const BinDir = "/usr/local/bin"

// Spec describes an image for one architecture of Linux.
type Spec struct {
	Arch string
	// Program is the name in BinDir of the entrypoint. Args are its default arguments.
	Program string
	Args    []string
	// User is root if it is empty.
	User   string
	Labels map[string]string
	// Layers go from the bottom up.
	Layers []filetree.Tree
}

// Index builds the images, which differ in architecture, as one.
func Index(specs ...Spec) (v1.ImageIndex, error) {
	index := mutate.IndexMediaType(empty.Index, types.OCIImageIndex)
	for _, spec := range specs {
		built, err := spec.build()
		if err != nil {
			return nil, fmt.Errorf("build the image of %s for %s: %w", spec.Program, spec.Arch, err)
		}
		index = mutate.AppendManifests(index, mutate.IndexAddendum{
			Add:        built,
			Descriptor: v1.Descriptor{Platform: &v1.Platform{OS: "linux", Architecture: spec.Arch}},
		})
	}
	return index, nil
}

func (s Spec) build() (v1.Image, error) {
	created := v1.Time{Time: time.Unix(0, 0).UTC()}
	base := mutate.ConfigMediaType(mutate.MediaType(empty.Image, types.OCIManifestSchema1), types.OCIConfigJSON)
	base, err := mutate.ConfigFile(base, &v1.ConfigFile{
		OS:           "linux",
		Architecture: s.Arch,
		Created:      created,
		RootFS:       v1.RootFS{Type: "layers"},
		Config: v1.Config{
			Entrypoint: []string{path.Join(BinDir, s.Program)},
			Cmd:        s.Args,
			Env:        []string{"PATH=" + BinDir + ":/usr/sbin:/usr/bin:/sbin:/bin"},
			User:       s.User,
			WorkingDir: "/",
			Labels:     s.Labels,
		},
	})
	if err != nil {
		return nil, err
	}
	var additions []mutate.Addendum
	for _, files := range s.Layers {
		layer, err := newLayer(files)
		if err != nil {
			return nil, err
		}
		additions = append(additions, mutate.Addendum{Layer: layer, History: v1.History{Created: created}})
	}
	return mutate.Append(base, additions...)
}
