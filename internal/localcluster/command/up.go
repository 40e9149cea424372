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
	"golang.org/x/term"

	"github.com/tropopause/tropopause/internal/localcluster"
	"github.com/tropopause/tropopause/internal/localcluster/spec"
	"github.com/tropopause/tropopause/internal/localcluster/walk"
)

// up holds the flags of the command of that name.
type up struct {
	dir         stateDir
	config      string
	binDir      string
	realNodes   bool
	walk        bool
	stepTimeout time.Duration
}

func newUp(dir stateDir) *cobra.Command {
	u := &up{dir: dir}
	cmd := &cobra.Command{
		Use:   "up",
		Short: "Create or resume a cluster, and run it until Ctrl-C",
		Args:  noArguments,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if u.config == "" && cmd.Flags().Changed("config") {
				return errors.New("--config is empty: name a file, or leave the flag out")
			}
			return u.run(cmd.Context(), cmd.OutOrStdout())
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&u.config, "config", "", "the file that describes the cluster (default: three nodes in three zones)")
	flags.StringVar(&u.binDir, "bin-dir", "", "the folder of Tropopause's managers and node plugin (default: that of local-cluster)")
	flags.BoolVar(&u.realNodes, "real-nodes", false, "run real kubelets and containers, in namespaces of their own; needs root")
	flags.BoolVar(&u.walk, "walk", false, "walk through the cloud manager's job, which terminates an instance; then exit, if standard input is not a terminal")
	flags.DurationVar(&u.stepTimeout, "step-timeout", 2*time.Minute, "how long a step of the walk may take")
	return cmd
}

func (u *up) options() (o localcluster.Options, err error) {
	if u.stepTimeout <= 0 {
		return o, errors.New("--step-timeout must be positive, such as 2m")
	}
	var overrides []func(*spec.Cluster)
	if o.RealNodes = u.realNodes; u.realNodes {
		overrides = append(overrides, spec.UseRealNodes)
	}
	if u.config != "" {
		if o.Spec, err = spec.Load(u.config, overrides...); err != nil {
			return o, err
		}
		if u.walk && *o.Spec.Spec.Nodes.Count < walk.MinNodes {
			return o, fmt.Errorf("%s: spec.nodes.count: --walk terminates an instance, so it needs at least %d", u.config, walk.MinNodes)
		}
	}
	if o.BinDir = u.binDir; o.BinDir == "" {
		self, err := os.Executable()
		if err != nil {
			return o, fmt.Errorf("find the managers; name their folder with --bin-dir: %w", err)
		}
		o.BinDir = filepath.Dir(self)
	}
	o.Dir, err = u.dir()
	return o, err
}

func (u *up) run(ctx context.Context, out io.Writer) (err error) {
	o, err := u.options()
	if err != nil {
		return err
	}
	s := session{Walk: u.walk, StepTimeout: u.stepTimeout, Began: time.Now(), Attended: term.IsTerminal(int(os.Stdin.Fd()))}
	o.Progress = &stopwatch{out: out, start: s.Began}
	held, err := localcluster.Prepare(ctx, o)
	if err != nil {
		return unlessInterrupted(ctx, err)
	}
	defer func() { err = errors.Join(err, held.Close()) }()
	if u.walk {
		if err := checkWalkable(held.Spec); err != nil {
			return err
		}
	}
	if held.Spec.Spec.Nodes.Real {
		err = held.RunInSandbox(ctx, s)
	} else {
		err = s.run(ctx, held.Plan, out)
	}
	if err == nil {
		_, err = fmt.Fprintln(o.Progress, "Stopped. The next 'up' resumes this cluster, and 'delete' removes it.")
	}
	return err
}

func checkWalkable(c *spec.Cluster) error {
	switch {
	case c.Spec.CloudManager.Implementation == spec.None:
		return errors.New("--walk needs both managers, but spec.cloudManager.implementation is none")
	case c.Spec.CoreManager.Implementation == spec.None:
		return errors.New("--walk needs both managers, but spec.coreManager.implementation is none")
	}
	return nil
}
