// Package release makes what the project ships: the images, the archives of the
// programs, and the packaged chart. One checkout and one version of Go always
// give the same bytes.
package release

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/tropopause/tropopause/internal/image"
	"github.com/tropopause/tropopause/internal/image/filetree"
	"github.com/tropopause/tropopause/internal/version"
)

const (
	cloudManager = "cloud-controller-manager"
	coreManager  = "kube-controller-manager"
	nodePlugin   = "volume-node-plugin"
	localCluster = "local-cluster"

	allArches = "amd64,arm64"
)

// build holds what the two commands share: their common flags, and the checkout.
type build struct {
	version, archList, binDir, out string
	progress                       io.Writer

	arches                      []string
	root, moduleCache, goSource string
}

func (b *build) addFlags(flags *flag.FlagSet) {
	flags.StringVar(&b.version, "version", version.Unreleased, "the `version` that the programs report and the files are named by")
	flags.StringVar(&b.archList, "arch", allArches, "the `architectures`, with commas between them")
	flags.StringVar(&b.binDir, "bin", "", "take the programs from this `folder`, or from its subfolder for each architecture, and compile nothing")
	flags.StringVar(&b.out, "out", "dist", "the `folder` to write to")
}

// parse prints nothing but the help, so that an error is one line.
func (b *build) parse(flags *flag.FlagSet, usage string, args []string) error {
	flags.SetOutput(io.Discard)
	err := flags.Parse(args)
	if errors.Is(err, flag.ErrHelp) {
		b.say("Usage: %s", usage)
		flags.SetOutput(b.progress)
		flags.PrintDefaults()
	}
	if err != nil {
		return err
	}
	for arch := range strings.SplitSeq(strings.ToLower(b.archList), ",") {
		if arch = strings.TrimSpace(arch); !slices.Contains(strings.Split(allArches, ","), arch) {
			return fmt.Errorf("-arch: %q is not built: give one or both of %s", arch, allArches)
		}
		b.arches = append(b.arches, arch)
	}
	slices.Sort(b.arches)
	b.arches = slices.Compact(b.arches)
	if b.out == "" {
		return errors.New("-out is empty: name a folder")
	}
	return nil
}

// prepare finds the checkout, and fails now if nothing could be written after compiling.
func (b *build) prepare(ctx context.Context) error {
	cmd := exec.CommandContext(ctx, "go", "env", "-json", "GOMOD", "GOMODCACHE", "GOROOT")
	cmd.Stderr = b.progress
	output, err := cmd.Output()
	if err != nil {
		return fmt.Errorf("go env: %w", err)
	}
	var env map[string]string
	if err := json.Unmarshal(output, &env); err != nil {
		return fmt.Errorf("go env: %w", err)
	}
	if filepath.Base(env["GOMOD"]) != "go.mod" {
		return errors.New("this folder is outside the checkout: run the command inside it")
	}
	b.root, b.moduleCache, b.goSource = filepath.Dir(env["GOMOD"]), env["GOMODCACHE"], env["GOROOT"]
	if err := os.MkdirAll(b.out, 0o755); err != nil {
		return fmt.Errorf("-out: %w", err)
	}
	return nil
}

// programs returns the named programs for an architecture.
func (b *build) programs(ctx context.Context, arch string, names []string) (map[string]filetree.File, error) {
	dir := b.binDir
	if dir == "" {
		var err error
		if dir, err = os.MkdirTemp("", "tropopause-release-"); err != nil {
			return nil, err
		}
		defer os.RemoveAll(dir)
		if err := b.compile(ctx, arch, names, dir); err != nil {
			return nil, err
		}
	} else if info, err := os.Stat(filepath.Join(dir, arch)); err == nil && info.IsDir() {
		dir = filepath.Join(dir, arch)
	}
	found := map[string]filetree.File{}
	for _, name := range names {
		program, err := image.ReadProgram(filepath.Join(dir, name), arch)
		if errors.Is(err, os.ErrNotExist) {
			return nil, fmt.Errorf("-bin: %s is not in %s: build it there, or leave the flag out", name, dir)
		}
		if err != nil {
			return nil, err
		}
		found[name] = program
	}
	return found, nil
}

func (b *build) compile(ctx context.Context, arch string, names []string, dir string) error {
	b.say("Compiling for %s", arch)
	args := []string{"build", "-trimpath", "-buildvcs=false", "-ldflags", "-s -w -X " + version.Symbol + "=" + b.version, "-o", dir}
	for _, name := range names {
		args = append(args, "./cmd/"+name)
	}
	cmd := exec.CommandContext(ctx, "go", args...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = b.root, b.progress, b.progress
	// The builder's own settings must not reach the programs. An empty GOFLAGS would not hide those of 'go env -w'.
	cmd.Env = append(os.Environ(), "GOOS=linux", "GOARCH="+arch, "CGO_ENABLED=0", "GOAMD64=v1", "GOARM64=v8.0", "GOFLAGS=-mod=readonly", "GOWORK=off")
	if err := cmd.Run(); err != nil {
		return fmt.Errorf("compile for %s: %w", arch, cmp.Or(context.Cause(ctx), err))
	}
	return nil
}

func (b *build) say(format string, args ...any) {
	_, _ = fmt.Fprintf(b.progress, format+"\n", args...)
}
