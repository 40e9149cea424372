package release

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/tropopause/tropopause/internal/image"
	"github.com/tropopause/tropopause/internal/image/debian"
	"github.com/tropopause/tropopause/internal/image/filetree"
	"github.com/tropopause/tropopause/internal/suggest"
)

// localPrefix names the images in archives. It is the chart's default.
const localPrefix = "localhost/tropopause"

type imageCommand struct {
	build
	names    []string
	registry registry
	source   debian.Source
	// record grows as the tools of each architecture are taken.
	record debian.Record
}

// Images runs the command that builds the images, in the current checkout.
// It returns flag.ErrHelp if it only printed its help.
func Images(ctx context.Context, args []string, progress io.Writer) error {
	c := &imageCommand{build: build{progress: progress}, source: debian.Source{Progress: progress}}
	if err := c.configure(args); err != nil {
		return err
	}
	if err := c.prepare(ctx); err != nil {
		return err
	}
	indexes, err := c.indexes(ctx)
	if err != nil {
		return err
	}
	for _, name := range c.names {
		if err := c.write(name, indexes[name]); err != nil {
			return err
		}
	}
	if len(c.record) > 0 {
		if err := filetree.WriteFile(filepath.Join(c.out, recordName), c.record.Bytes()); err != nil {
			return err
		}
	}
	if c.registry.prefix == "" {
		return nil
	}
	for _, name := range c.names {
		reference := c.reference(c.registry.prefix, name)
		if err := c.registry.push(ctx, reference, indexes[name]); err != nil {
			return err
		}
		c.say("Pushed %s", reference)
	}
	return nil
}

func (c *imageCommand) configure(args []string) (err error) {
	flags := flag.NewFlagSet("image", flag.ContinueOnError)
	c.addFlags(flags)
	flags.StringVar(&c.registry.prefix, "push", "", "also push the images under this `prefix`, such as registry.example.com/tropopause")
	flags.BoolVar(&c.registry.plainHTTP, "plain-http", false, "let -push send images and credentials to another machine without TLS")
	flags.StringVar(&c.source.Folder, "debs", "", "take the node plugin's tools from the .deb files in this `folder`, and not through apt")
	flags.BoolVar(&c.source.Update, "update", false, "ask apt for the newest packages, even if some are cached")
	record := flags.String("packages", "", "use exactly the packages in this `file`, the "+recordName+" of an earlier build")
	if err := c.parse(flags, "go run ./hack/image [flags] [IMAGE...]", args); err != nil {
		return err
	}
	if c.names, err = chooseImages(flags.Args()); err != nil {
		return err
	}
	if _, err := image.ParseReference(c.reference(localPrefix, coreManager)); err != nil || strings.ContainsAny(c.version, "/:") || strings.IndexAny(c.version, ".-") == 0 {
		return fmt.Errorf("-version: %q cannot be an image's tag: use letters, digits, dots and hyphens, as in v1.2.3", c.version)
	}
	if c.registry.prefix != "" {
		if _, err := image.ParseReference(c.reference(c.registry.prefix, coreManager)); err != nil || strings.Contains(c.registry.prefix, "//") {
			// The value is not repeated, because it may hold a password.
			return errors.New("-push: give a registry's host and a path in lower case, with no scheme, user or tag, as in registry.example.com/tropopause")
		}
	}
	if c.source.Update && (*record != "" || c.source.Folder != "") {
		return errors.New("-update has no effect with -packages or -debs: leave it out")
	}
	if *record != "" {
		if c.source.Pins, err = debian.ReadRecord(*record); err != nil {
			return fmt.Errorf("-packages: %w", err)
		}
	}
	if c.source.Folder == "" && slices.Contains(c.names, nodePlugin) {
		cache, err := os.UserCacheDir()
		if err != nil {
			return fmt.Errorf("find a cache for the packages: %w", err)
		}
		c.source.Cache = filepath.Join(cache, "tropopause", "debs")
	}
	return nil
}

func chooseImages(given []string) ([]string, error) {
	all := []string{cloudManager, coreManager, nodePlugin}
	for _, name := range given {
		if strings.HasPrefix(name, "-") {
			return nil, fmt.Errorf("%s follows an image's name: put the flags first", name)
		}
		if !slices.Contains(all, name) {
			return nil, fmt.Errorf("unknown image %q: %s", name, suggest.Hint(name, all))
		}
	}
	return slices.DeleteFunc(all, func(name string) bool { return len(given) > 0 && !slices.Contains(given, name) }), nil
}

func (c *imageCommand) reference(prefix, name string) string {
	return strings.TrimSuffix(prefix, "/") + "/" + name + ":" + c.version
}

// indexes builds every image before any is written, so that a failure leaves no mixed set.
func (c *imageCommand) indexes(ctx context.Context) (map[string]v1.ImageIndex, error) {
	// Packages come first: a missing one should not be found after minutes of compiling.
	bases := map[[2]string]filetree.Tree{}
	for _, arch := range c.arches {
		for _, name := range c.names {
			base, err := c.base(ctx, name, arch)
			if err != nil {
				return nil, err
			}
			bases[[2]string{name, arch}] = base
		}
	}
	specs := map[string][]image.Spec{}
	for _, arch := range c.arches {
		programs, err := c.programs(ctx, arch, c.names)
		if err != nil {
			return nil, err
		}
		for _, name := range c.names {
			spec, err := c.spec(name, arch, programs[name], bases[[2]string{name, arch}])
			if err != nil {
				return nil, fmt.Errorf("%s: %w", name, err)
			}
			specs[name] = append(specs[name], spec)
		}
	}
	indexes := map[string]v1.ImageIndex{}
	for _, name := range c.names {
		index, err := image.Index(specs[name]...)
		if err != nil {
			return nil, err
		}
		indexes[name] = index
	}
	return indexes, nil
}

func (c *imageCommand) write(name string, index v1.ImageIndex) error {
	path, reference := filepath.Join(c.out, name+".tar"), c.reference(localPrefix, name)
	if err := image.WriteArchive(path, reference, index); err != nil {
		return err
	}
	digest, err := index.Digest()
	if err != nil {
		return err
	}
	c.say("Wrote %s: %s@%s", path, reference, digest)
	return nil
}
