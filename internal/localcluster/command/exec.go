package command

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/tropopause/tropopause/internal/localcluster"
)

// exitCode is the failure of a user's command, which has spoken for itself.
type exitCode int

func (c exitCode) Error() string { return fmt.Sprintf("exit status %d", int(c)) }

func newExec(dir stateDir) *cobra.Command {
	var node string
	cmd := &cobra.Command{
		Use:   "exec [--node NAME] -- COMMAND [ARG...]",
		Short: "Run a program of this machine where it can reach the cluster, with KUBECONFIG set",
		RunE: func(cmd *cobra.Command, args []string) error {
			switch {
			case len(args) == 0:
				return errors.New("exec needs a command, as in: local-cluster exec -- kubectl get nodes")
			case node == "" && cmd.Flags().Changed("node"):
				return errors.New("--node is empty: name a node, or leave the flag out")
			}
			dir, err := dir()
			if err != nil {
				return err
			}
			entry, err := localcluster.Enter(cmd.Context(), dir, node)
			if err != nil {
				return unlessInterrupted(cmd.Context(), err)
			}
			code, err := entry.Run(args)
			if code != 0 {
				return exitCode(code)
			}
			return err
		},
	}
	cmd.Flags().StringVar(&node, "node", "", "run it on this real node")
	// The command's flags are its own, even without "--".
	cmd.Flags().SetInterspersed(false)
	return cmd
}
