package command

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/tropopause/tropopause/internal/clusterspec"
	"github.com/tropopause/tropopause/internal/clusterspec/specfile"
	"github.com/tropopause/tropopause/internal/localcluster"
	"github.com/tropopause/tropopause/internal/programs"
)

// planner holds the flags that the commands share which give a cluster a spec.
type planner struct {
	dir          stateDir
	binDir       string
	drainTimeout time.Duration
}

func (p *planner) addBinDir(flags *pflag.FlagSet) {
	flags.StringVar(&p.binDir, "bin-dir", "", "the folder of Tropopause's managers and node plugin (default: that of local-cluster)")
}

func (p *planner) addDrainTimeout(cmd *cobra.Command) {
	cmd.Flags().DurationVar(&p.drainTimeout, "drain-timeout", 5*time.Minute, "how long the pods of one node may take to go")
	cmd.PreRunE = func(*cobra.Command, []string) error {
		if p.drainTimeout <= 0 {
			return errors.New("--drain-timeout must be positive, such as 5m")
		}
		return nil
	}
}

func (p *planner) applied() (dir string, applied localcluster.Applied, err error) {
	if dir, err = p.dir(); err == nil {
		applied, err = localcluster.ReadApplied(dir)
	}
	return dir, applied, err
}

func errNoCluster(dir string) error {
	return fmt.Errorf("there is no cluster in %s: create one with 'local-cluster apply -f FILE'", dir)
}

func (p *planner) plan(ctx context.Context, dir string, spec *clusterspec.Spec, from localcluster.Applied, progress io.Writer) (localcluster.Plan, error) {
	binDir := p.binDir
	if binDir == "" {
		program, err := os.Executable()
		if err != nil {
			return localcluster.Plan{}, fmt.Errorf("find the managers; name their folder with --bin-dir: %w", err)
		}
		binDir = filepath.Dir(program)
	}
	return localcluster.NewPlan(ctx, localcluster.Options{Dir: dir, Spec: spec, Revision: from.Revision, BinDir: binDir, Progress: progress})
}

// edit returns the spec that a command wants in place of the applied one, which may be nil. It must not change that.
type edit func(applied *clusterspec.Spec) (*clusterspec.Spec, error)

// draft is an edit of one revision.
type draft struct {
	dir     string
	from    localcluster.Applied
	spec    *clusterspec.Spec
	changes []localcluster.Change
}

func (p *planner) draft(change edit) (d draft, err error) {
	if d.dir, d.from, err = p.applied(); err != nil {
		return d, err
	}
	if d.spec, err = change(d.from.Spec); err != nil {
		return d, err
	}
	d.changes, err = localcluster.Changes(d.dir, d.from.Spec, d.spec)
	return d, err
}

// carryOut gives the cluster the edited spec, and leaves it running. Report is called once that spec is the applied one.
func (p *planner) carryOut(cmd *cobra.Command, change edit, report func([]localcluster.Change)) error {
	ctx, progress := cmd.Context(), cmd.ErrOrStderr()
	// A mistake, or a missing program or right, is refused before there is a folder.
	d, err := p.draft(change)
	if err != nil {
		return err
	}
	plan, err := p.plan(ctx, d.dir, d.spec, d.from, progress)
	if err != nil {
		return unlessInterrupted(ctx, err)
	}
	remote := localcluster.Remote{Dir: d.dir, Progress: progress}
	lock, err := remote.Exclusively(ctx)
	if err != nil {
		return unlessInterrupted(ctx, err)
	}
	defer lock.Close()
	running, err := remote.Running(ctx)
	if err != nil {
		return unlessInterrupted(ctx, err)
	}
	// Another command may have gone first.
	if d, err = p.draft(change); err == nil && d.from.Revision != plan.Revision {
		plan, err = p.plan(ctx, d.dir, d.spec, d.from, progress)
	}
	switch {
	case err != nil:
	case running:
		err = remote.Apply(ctx, plan, p.drainTimeout)
	default:
		err = remote.Start(ctx, plan)
	}
	if err != nil {
		return unlessInterrupted(ctx, err)
	}
	if report(d.changes); !running {
		if err := remote.Await(ctx); err != nil {
			return unlessInterrupted(ctx, err)
		}
	}
	return advise(ctx, remote, d.spec, !running)
}

// advise says what to do next.
func advise(ctx context.Context, remote localcluster.Remote, spec *clusterspec.Spec, started bool) error {
	status, err := remote.Status(ctx, spec)
	if err != nil {
		return unlessInterrupted(ctx, err)
	}
	if started {
		fmt.Fprintf(remote.Progress, "The cluster is up. Try: %s exec%s -- kubectl get nodes\n", self(), dirFlag(remote.Dir))
	}
	var stale int
	for _, instance := range status.Instances {
		if instance.Status == localcluster.NeedsUpdate {
			stale++
		}
	}
	if stale > 0 {
		fmt.Fprintf(remote.Progress, "Instances that need an update: %d. To replace them, run: %s rolling-update%s\n", stale, self(), dirFlag(remote.Dir))
	}
	return nil
}

// onto merges a file into the applied spec, which may be nil.
func onto(file *specfile.File, applied *clusterspec.Spec) (*clusterspec.Spec, error) {
	version, err := programs.ChosenKubernetes()
	if err != nil {
		return nil, err
	}
	return file.Onto(applied, version)
}

// fileFlag is -f.
type fileFlag struct{ paths []string }

func (f *fileFlag) add(flags *pflag.FlagSet, purpose string) {
	flags.StringArrayVarP(&f.paths, "filename", "f", nil, purpose+"; - is standard input")
}

func (f *fileFlag) read(cmd *cobra.Command) (*specfile.File, error) {
	switch {
	case len(f.paths) > 1:
		return nil, errors.New("-f takes one file: join the files, with a line of --- between them")
	case len(f.paths) == 0 || f.paths[0] == "":
		return nil, fmt.Errorf("name a file, as in: %s -f cluster.yaml", cmd.CommandPath())
	}
	return specfile.Read(f.paths[0], cmd.InOrStdin())
}

// objectsOf names a file's objects as output does.
func objectsOf(file *specfile.File) (names []string) {
	if file.Cluster != nil {
		names = append(names, localcluster.ObjectName(clusterspec.KindCluster, file.Cluster.Name))
	}
	for _, group := range file.Groups {
		names = append(names, localcluster.ObjectName(clusterspec.KindInstanceGroup, group.Name))
	}
	return names
}
