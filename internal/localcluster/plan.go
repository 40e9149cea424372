package localcluster

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"unicode/utf8"

	"github.com/tropopause/tropopause/internal/localcluster/spec"
	"github.com/tropopause/tropopause/internal/sandbox"
)

// Options say which cluster to run, and where.
type Options struct {
	// Dir is the state folder. A cluster that was stopped there is resumed.
	Dir string
	// Spec must be defaulted and valid. Nil means the cluster that is in Dir, or
	// else the default one.
	Spec *spec.Cluster
	// RealNodes says that such a cluster must have real nodes.
	RealNodes bool
	// BinDir holds this project's managers and node plugin.
	BinDir   string
	Progress io.Writer
}

// Plan is all that Start needs. It survives JSON, and so can go into a sandbox.
type Plan struct {
	Dir      string
	Spec     *spec.Cluster
	Programs programPaths
	// Cgroup is the parent of real nodes' cgroups.
	Cgroup sandbox.Cgroup
}

// Held is a plan whose state folder is locked.
type Held struct {
	Plan
	folder *folder
}

// Prepare locks the state folder, settles the spec and finds the programs, which
// could not be fetched from a sandbox.
func Prepare(ctx context.Context, o Options) (*Held, error) {
	// A user who forgot sudo is not left with a folder.
	if o.RealNodes || o.Spec != nil && o.Spec.Spec.Nodes.Real {
		if err := checkForRealNodes(o.Dir); err != nil {
			return nil, err
		}
	}
	f, err := claimFolder(o.Dir)
	if err != nil {
		return nil, err
	}
	h := &Held{Plan: Plan{Dir: f.dir}, folder: f}
	if h.Spec, err = f.resolve(o.Spec, o.RealNodes); err == nil && h.Spec.Spec.Nodes.Real {
		err = checkForRealNodes(f.dir)
	}
	if err == nil {
		h.Programs, err = findPrograms(ctx, h.Spec, o.BinDir, o.Progress)
	}
	if err != nil {
		return nil, errors.Join(err, h.Close())
	}
	return h, nil
}

// Close unlocks the state folder.
func (h *Held) Close() error { return h.folder.lock.Close() }

func checkForRealNodes(dir string) error {
	dir, err := filepath.Abs(dir)
	switch {
	case os.Geteuid() != 0:
		return errors.New("real nodes need root: run this with sudo, or use simulated nodes, which need none")
	case strings.Contains(dir, ":"):
		return fmt.Errorf("%s has a colon, which would split KUBECONFIG: give --dir another folder", dir)
	case !utf8.ValidString(dir):
		// JSON would turn it into another folder's name.
		return fmt.Errorf("%q is not UTF-8: give --dir another folder", dir)
	}
	return err
}
