package command

import (
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/tropopause/tropopause/internal/clusterspec"
	"github.com/tropopause/tropopause/internal/localcluster"
)

func newStart(dir stateDir) *cobra.Command {
	p := &planner{dir: dir, drainTimeout: time.Minute}
	cmd := &cobra.Command{
		Use:   "start",
		Short: "Start a stopped cluster, with all its data, and leave it running",
		Args:  noArguments,
		RunE: func(cmd *cobra.Command, _ []string) error {
			dir, err := dir()
			if err != nil {
				return err
			}
			var name string
			unchanged := func(applied *clusterspec.Spec) (*clusterspec.Spec, error) {
				if applied == nil {
					return nil, errNoCluster(dir)
				}
				name = localcluster.ObjectName(clusterspec.KindCluster, applied.Cluster.Name)
				return applied, nil
			}
			return p.carryOut(cmd, unchanged, func([]localcluster.Change) { fmt.Fprintln(cmd.OutOrStdout(), name, localcluster.Running) })
		},
	}
	p.addBinDir(cmd.Flags())
	return cmd
}

func newStop(dir stateDir) *cobra.Command {
	return &cobra.Command{
		Use:   "stop",
		Short: "Stop the cluster, and keep all its data",
		Args:  noArguments,
		RunE: func(cmd *cobra.Command, _ []string) error {
			dir, err := dir()
			if err != nil {
				return err
			}
			wasRunning, err := localcluster.Remote{Dir: dir, Progress: cmd.ErrOrStderr()}.Stop(cmd.Context())
			if err != nil {
				return unlessInterrupted(cmd.Context(), err)
			}
			outcome := "No cluster is running in"
			if wasRunning {
				outcome = "Stopped the cluster in"
			}
			_, err = fmt.Fprintln(cmd.OutOrStdout(), outcome, dir)
			return err
		},
	}
}

func newRollingUpdate(dir stateDir) *cobra.Command {
	p := &planner{dir: dir}
	var update localcluster.RollingUpdate
	cmd := &cobra.Command{
		Use:   "rolling-update",
		Short: "Drain and replace the instances that need an update, one at a time",
		Args:  noArguments,
		RunE: func(cmd *cobra.Command, _ []string) error {
			dir, err := dir()
			if err != nil {
				return err
			}
			// An unset shell variable must not turn this on every group.
			if len(update.Groups) == 0 && cmd.Flags().Changed("group") {
				return errors.New("--group is empty: name a group, or leave the flag out")
			}
			replaced, err := localcluster.Remote{Dir: dir, Progress: cmd.ErrOrStderr()}.Roll(cmd.Context(), update, p.drainTimeout)
			if err != nil {
				return unlessInterrupted(cmd.Context(), err)
			}
			for _, name := range replaced {
				fmt.Fprintf(cmd.OutOrStdout(), "instance/%s replaced\n", name)
			}
			if len(replaced) == 0 {
				fmt.Fprintln(cmd.OutOrStdout(), "No instance needs an update.")
			}
			return nil
		},
	}
	cmd.Flags().StringSliceVar(&update.Groups, "group", nil, "only the instances of these groups")
	cmd.Flags().BoolVar(&update.Force, "force", false, "also the instances that are up to date")
	p.addDrainTimeout(cmd)
	return cmd
}

// newServe is the process that apply and start leave behind.
func newServe() *cobra.Command {
	return &cobra.Command{
		Use:    localcluster.ServeCommand,
		Hidden: true,
		Args:   noArguments,
		RunE: func(cmd *cobra.Command, _ []string) error {
			var plan localcluster.Plan
			if json.NewDecoder(cmd.InOrStdin()).Decode(&plan) != nil || plan.Spec == nil {
				return errors.New("this command is for local-cluster's own use: run 'local-cluster start'")
			}
			return session{Began: time.Now(), Background: true}.runHeld(cmd.Context(), plan, cmd.OutOrStdout())
		},
	}
}
