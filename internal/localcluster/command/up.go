package command

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/tropopause/tropopause/internal/clusterspec"
	"github.com/tropopause/tropopause/internal/clusterspec/specfile"
	"github.com/tropopause/tropopause/internal/localcluster/walk"
)

// up holds the flags of the command of that name.
type up struct {
	planner
	config      string
	realNodes   bool
	walk        bool
	stepTimeout time.Duration
}

func newUp(dir stateDir) *cobra.Command {
	u := &up{planner: planner{dir: dir}}
	cmd := &cobra.Command{
		Use:   "up",
		Short: "Create or resume a cluster, and run it until Ctrl-C",
		Args:  noArguments,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if u.config == "" && cmd.Flags().Changed("config") {
				return errors.New("--config is empty: name a file, or leave the flag out")
			}
			return u.run(cmd.Context(), cmd)
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&u.config, "config", "", "the file that describes the cluster (default: three nodes in three zones)")
	u.addBinDir(flags)
	flags.BoolVar(&u.realNodes, "real-nodes", false, "run real kubelets and containers, in namespaces of their own; needs root")
	flags.BoolVar(&u.walk, "walk", false, "walk through the cloud manager's job, which terminates an instance; then exit, if standard input is not a terminal")
	flags.DurationVar(&u.stepTimeout, "step-timeout", 2*time.Minute, "how long a step of the walk may take")
	return cmd
}

func (u *up) run(ctx context.Context, cmd *cobra.Command) error {
	if u.stepTimeout <= 0 {
		return errors.New("--step-timeout must be positive, such as 2m")
	}
	dir, applied, err := u.applied()
	if err != nil {
		return err
	}
	spec, err := u.spec(cmd, applied.Spec)
	if err == nil && u.walk {
		err = checkWalkable(spec)
	}
	if err != nil {
		return err
	}
	s := session{Walk: u.walk, StepTimeout: u.stepTimeout, Began: time.Now(), Attended: term.IsTerminal(int(os.Stdin.Fd()))}
	progress := &stopwatch{out: cmd.OutOrStdout(), start: s.Began}
	plan, err := u.plan(ctx, dir, spec, applied, progress)
	if err != nil {
		return unlessInterrupted(ctx, err)
	}
	if err := s.runHeld(ctx, plan, cmd.OutOrStdout()); err != nil {
		return err
	}
	_, err = fmt.Fprintln(progress, "Stopped. The next 'up' resumes this cluster, and 'delete' removes it.")
	return err
}

func (u *up) spec(cmd *cobra.Command, applied *clusterspec.Spec) (*clusterspec.Spec, error) {
	switch {
	case u.config != "":
	case applied == nil:
		spec := specfile.Defaults()
		spec.Groups[0].Spec.Real, spec.Cluster.Spec.Addons.Dashboard.Enabled = u.realNodes, !u.realNodes
		return spec, nil
	case u.realNodes && !applied.Real():
		return nil, errors.New("--real-nodes: the cluster was created with simulated nodes; to start afresh, run: local-cluster delete")
	default:
		return applied, nil
	}
	file, err := specfile.Read(u.config, cmd.InOrStdin())
	if err != nil {
		return nil, err
	}
	if u.realNodes {
		for i := range file.Groups {
			file.Groups[i].Spec.Real = true
		}
		if file.Cluster != nil {
			file.Cluster.Spec.Addons.Dashboard = clusterspec.Dashboard{}
		}
	}
	spec, err := onto(file, applied)
	if err != nil || applied == nil {
		return spec, err
	}
	if lost := lostInstance(applied, spec); lost != "" {
		return nil, fmt.Errorf("%s: the cluster has %s, which this would destroy: keep it, use 'apply' to remove it, or start afresh with 'local-cluster delete'", file.Name, lost)
	}
	return spec, nil
}

// lostInstance names an instance of the applied spec that the new one lacks, if there is one.
func lostInstance(applied, spec *clusterspec.Spec) string {
	kept := map[string]bool{}
	for _, group := range spec.Groups {
		for name := range group.Instances() {
			kept[name] = true
		}
	}
	for _, group := range applied.Groups {
		for name := range group.Instances() {
			if !kept[name] {
				return name
			}
		}
	}
	return ""
}

func checkWalkable(spec *clusterspec.Spec) error {
	nodes := spec.Count()
	if group := spec.ControlPlaneGroup(); group != nil {
		nodes -= int(group.Spec.Count)
	}
	switch s := spec.Cluster.Spec; {
	case s.CloudManager.Implementation == clusterspec.None:
		return errors.New("--walk needs both managers, but spec.cloudManager.implementation is none")
	case s.CoreManager.Implementation == clusterspec.None:
		return errors.New("--walk needs both managers, but spec.coreManager.implementation is none")
	case nodes < walk.MinNodes:
		return fmt.Errorf("--walk terminates an instance, so it needs a count of at least %d with the role Node, not %d", walk.MinNodes, nodes)
	}
	for _, group := range spec.Groups {
		if g := group.Spec; spec.Real() && !g.Real && g.Role == clusterspec.Node && g.Count > 0 {
			return fmt.Errorf("--walk needs nodes that are all real or all simulated, but the group %s is simulated", group.Name)
		}
	}
	return nil
}
