// Package cloudcmd is the "cloud" command of local-cluster, with which users
// look at the local cloud and switch its instances on and off.
package cloudcmd

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/tropopause/tropopause/internal/localcloud"
	"github.com/tropopause/tropopause/internal/localcloud/cloudapi"
	"github.com/tropopause/tropopause/internal/suggest"
)

// patience bounds a command, in case the cluster's process is suspended.
const patience = time.Minute

// connector runs a command's work against the cloud in the folder that it returns.
type connector func() (string, error)

func (cloudDir connector) run(ctx context.Context, work func(context.Context, *cloudapi.Client) error) error {
	dir, err := cloudDir()
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	client, err := localcloud.Connect(ctx, dir)
	if err != nil {
		return err
	}
	defer client.Close()
	return work(ctx, client)
}

// NewCommand returns the command. It calls cloudDir after flags are parsed.
func NewCommand(cloudDir func() (string, error)) *cobra.Command {
	command := &cobra.Command{
		Use:   "cloud",
		Short: "List the local cloud, or stop, start or terminate an instance",
		Args:  cobra.ArbitraryArgs,
		RunE: func(command *cobra.Command, args []string) error {
			if len(args) == 0 {
				return command.Help()
			}
			var names []string
			for _, child := range command.Commands() {
				names = append(names, child.Name())
			}
			return fmt.Errorf("unknown command %q; %s", args[0], suggest.Hint(args[0], names))
		},
	}
	command.AddCommand(
		newListCommand(cloudDir),
		newStateCommand(cloudDir, "stop", cloudapi.Stopped, "Power an instance off; it keeps its address and disks"),
		newStateCommand(cloudDir, "start", cloudapi.Running, "Power a stopped instance on"),
		newStateCommand(cloudDir, "terminate", cloudapi.Terminated, "Destroy an instance for good; its disks are detached and kept"),
	)
	return command
}

func newStateCommand(cloud connector, verb string, state cloudapi.InstanceState, short string) *cobra.Command {
	return &cobra.Command{
		Use:   verb + " NAME",
		Short: short,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) != 1 {
				return fmt.Errorf(`%s takes the name of one instance; "cloud list instances" shows them`, verb)
			}
			return nil
		},
		RunE: func(command *cobra.Command, args []string) error {
			return cloud.run(command.Context(), func(ctx context.Context, client *cloudapi.Client) error {
				instances, err := client.ListInstances(ctx)
				if err != nil {
					return err
				}
				instance, err := resolve(args[0], instances)
				if err != nil {
					return err
				}
				outcome := "already"
				if instance.State != state {
					if err := client.SetInstanceState(ctx, instance.ID, state); err != nil {
						return err
					}
					outcome = "now"
				}
				_, err = fmt.Fprintf(command.OutOrStdout(), "instance %s is %s %s\n", instance.Name, outcome, state)
				return err
			})
		},
	}
}

// resolve finds an instance by name or ID. Of several with one name it takes the
// one that is not terminated. It only suggests a near miss, as the command may be
// to destroy it.
func resolve(typed string, instances []cloudapi.Instance) (cloudapi.Instance, error) {
	var match cloudapi.Instance
	var names []string
	for _, instance := range instances {
		if (instance.Name == typed || instance.ID == typed) && (match.ID == "" || match.State == cloudapi.Terminated) {
			match = instance
		}
		names = append(names, instance.Name)
	}
	if match.ID != "" {
		return match, nil
	}
	if len(names) == 0 {
		return match, errors.New("the cloud has no instances")
	}
	slices.Sort(names)
	if nearest, ok := suggest.Nearest(typed, names); ok {
		return match, fmt.Errorf("no instance is named %q; did you mean %q?", typed, nearest)
	}
	return match, fmt.Errorf(`no instance is named %q; "cloud list instances" shows them`, typed)
}
