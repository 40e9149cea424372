package release

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"flag"
	"fmt"
	"io"
	"maps"
	"path"
	"path/filepath"
	"regexp"
	"slices"

	"github.com/klauspost/compress/gzip"

	"github.com/tropopause/tropopause/internal/image/filetree"
)

const checksumsName = "SHA256SUMS"

// semanticVersion is what Helm takes, less the part after a plus, which an image's tag cannot hold.
var semanticVersion = func() *regexp.Regexp {
	const number = `(0|[1-9]\d*)`
	const word = `(` + number + `|\d*[A-Za-z-][0-9A-Za-z-]*)`
	return regexp.MustCompile(`^v` + number + `\.` + number + `\.` + number + `(-` + word + `(\.` + word + `)*)?$`)
}()

// Dist runs the command that makes the archives, the chart and their checksums,
// in the current checkout. It returns flag.ErrHelp if it only printed its help.
func Dist(ctx context.Context, args []string, progress io.Writer) error {
	b, flags := &build{progress: progress}, flag.NewFlagSet("dist", flag.ContinueOnError)
	b.addFlags(flags)
	if err := b.parse(flags, "go run ./hack/dist [flags]", args); err != nil {
		return err
	}
	if flags.NArg() > 0 {
		return fmt.Errorf("%q is no flag: -help lists them", flags.Arg(0))
	}
	if !semanticVersion.MatchString(b.version) {
		return fmt.Errorf("-version: %q cannot be a chart's version: write it as v1.2.3 or v1.2.3-rc.1", b.version)
	}
	if err := b.prepare(ctx); err != nil {
		return err
	}
	// Everything is built before anything is written, so that a failure leaves no mixed set.
	chartName, chart, err := b.chart(ctx)
	if err != nil {
		return fmt.Errorf("package the chart: %w", err)
	}
	outputs := map[string][]byte{chartName: chart}
	for _, arch := range b.arches {
		name := fmt.Sprintf("tropopause-%s-linux-%s", b.version, arch)
		if outputs[name+".tar.gz"], err = b.archive(ctx, arch, name); err != nil {
			return err
		}
	}
	var checksums []byte
	for _, name := range slices.Sorted(maps.Keys(outputs)) {
		if err := filetree.WriteFile(filepath.Join(b.out, name), outputs[name]); err != nil {
			return err
		}
		checksums = fmt.Appendf(checksums, "%x  %s\n", sha256.Sum256(outputs[name]), name)
		b.say("Wrote %s", filepath.Join(b.out, name))
	}
	return filetree.WriteFile(filepath.Join(b.out, checksumsName), checksums)
}

// archive puts the programs side by side in dir, which is how local-cluster finds the others.
func (b *build) archive(ctx context.Context, arch, dir string) ([]byte, error) {
	programs, err := b.programs(ctx, arch, []string{cloudManager, coreManager, nodePlugin, localCluster})
	if err != nil {
		return nil, err
	}
	files := filetree.Tree{}
	for _, name := range slices.Sorted(maps.Keys(programs)) {
		files[path.Join(dir, name)] = programs[name]
		if err := b.addLicences(files, dir, name, programs[name]); err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
	}
	return compress(files.WriteTar)
}

func compress(write func(io.Writer) error) ([]byte, error) {
	var compressed bytes.Buffer
	zipper := gzip.NewWriter(&compressed)
	err := errors.Join(write(zipper), zipper.Close())
	return compressed.Bytes(), err
}
