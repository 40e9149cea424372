package image

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/partial"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"github.com/klauspost/compress/gzip"

	"github.com/tropopause/tropopause/internal/image/filetree"
)

// layer is compressed once and kept in memory. The library's own layers
// compress their files again at each use.
type layer struct {
	partial.CompressedLayer
	diffID v1.Hash
}

func (l layer) DiffID() (v1.Hash, error) { return l.diffID, nil }

func newLayer(files filetree.Tree) (v1.Layer, error) {
	var compressed bytes.Buffer
	zipper, plain := gzip.NewWriter(&compressed), sha256.New()
	if err := errors.Join(files.WriteTar(io.MultiWriter(zipper, plain)), zipper.Close()); err != nil {
		return nil, err
	}
	return partial.CompressedToLayer(layer{
		CompressedLayer: static.NewLayer(compressed.Bytes(), types.OCILayer),
		diffID:          v1.Hash{Algorithm: "sha256", Hex: hex.EncodeToString(plain.Sum(nil))},
	})
}
