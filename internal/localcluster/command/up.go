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
	"github.com/tropopause/tropopause/internal/programs"
)

// up holds the flags of the command of that name.
type up struct {
	dir         stateDir
	config      string
	binDir      string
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
	flags.StringVar(&u.binDir, "bin-dir", "", "the folder of Tropopause's two managers (default: that of local-cluster)")
	flags.BoolVar(&u.walk, "walk", false, "walk through the cloud manager's job, which terminates an instance; then exit, if standard input is not a terminal")
	flags.DurationVar(&u.stepTimeout, "step-timeout", 2*time.Minute, "how long a step of the walk may take")
	return cmd
}

func (u *up) options() (o localcluster.Options, err error) {
	if u.stepTimeout <= 0 {
		return o, errors.New("--step-timeout must be positive, such as 2m")
	}
	if u.config != "" {
		if o.Spec, err = spec.Load(u.config); err != nil {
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

func (u *up) run(ctx context.Context, out io.Writer) error {
	o, err := u.options()
	if err != nil {
		return err
	}
	o.Progress = &stopwatch{out: out, start: time.Now()}
	kubectl, err := programs.Find(ctx, "kubectl", o.Progress)
	if err != nil {
		return unlessInterrupted(ctx, err)
	}
	cluster, err := localcluster.Start(ctx, o)
	if err != nil {
		return unlessInterrupted(ctx, err)
	}
	err = u.use(ctx, cluster, o.Progress, func(result *walk.Result) {
		_, _ = io.WriteString(out, hints{kubectl: kubectl, kubeconfig: cluster.Kubeconfig(), walk: result}.String())
	})
	if err = errors.Join(err, cluster.Stop()); err == nil {
		_, err = fmt.Fprintln(o.Progress, "Stopped. The next 'up' resumes this cluster, and 'delete' removes it.")
	}
	return err
}

// use returns when it is time to stop the cluster.
func (u *up) use(ctx context.Context, cluster *localcluster.Cluster, progress io.Writer, showHints func(*walk.Result)) error {
	alive, cancel := cluster.WhileAlive(ctx)
	defer cancel()
	var result *walk.Result
	if u.walk {
		w := &walk.Walk{Client: cluster.Client, Cloud: cluster.Cloud, Registered: cluster.Registered, StepTimeout: u.stepTimeout, Progress: progress}
		walked, err := w.Run(alive)
		if err != nil {
			return unlessInterrupted(ctx, fmt.Errorf("%w (logs: %s)", err, cluster.LogDir()))
		}
		_, _ = fmt.Fprintln(progress, "The walk passed.")
		if !term.IsTerminal(int(os.Stdin.Fd())) {
			return context.Cause(alive)
		}
		result = &walked
	}
	showHints(result)
	<-alive.Done()
	if ctx.Err() != nil {
		return nil
	}
	return context.Cause(alive)
}

// unlessInterrupted hides an error that the user caused with Ctrl-C.
func unlessInterrupted(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return errors.New("interrupted")
	}
	return err
}
