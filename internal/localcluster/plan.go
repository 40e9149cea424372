package localcluster

import (
	"context"
	"errors"
	"io"
	"os"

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
	if err := checkRoot(o.RealNodes || o.Spec != nil && o.Spec.Spec.Nodes.Real); err != nil {
		return nil, err
	}
	f, err := claimFolder(o.Dir)
	if err != nil {
		return nil, err
	}
	h := &Held{Plan: Plan{Dir: f.dir}, folder: f}
	if h.Spec, err = f.resolve(o.Spec, o.RealNodes); err == nil {
		err = checkRoot(h.Spec.Spec.Nodes.Real)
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

func checkRoot(realNodes bool) error {
	if realNodes && os.Geteuid() != 0 {
		return errors.New("real nodes need root: run this with sudo, or use simulated nodes, which need none")
	}
	return nil
}
