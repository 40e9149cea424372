// Package e2esuite is the cloud-e2e program. It judges a cluster's cloud manager by what a
// user can see, through the Kubernetes API and the balancers' addresses, and knows no
// manager and no cloud.
package e2esuite

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/tropopause/tropopause/internal/version"
)

const programName = "cloud-e2e"

// exitCode is the error of a command that has already said what went wrong.
type exitCode int

const (
	exitFailed      exitCode = 1
	exitNotRun      exitCode = 2
	exitLeftBehind  exitCode = 3
	exitInterrupted exitCode = 130
)

func (c exitCode) Error() string { return fmt.Sprint("exit code ", int(c)) }

const exitCodesHelp = `Exit codes:
  0    No check failed, and nothing is left behind.
  1    A check failed.
  2    Nothing was checked: a flag is wrong, the cluster refuses, or every check was skipped.
  3    Something is left behind, whatever the checks found.
  130  The run was interrupted, and has cleaned up.`

// Execute runs the program, and returns its exit code.
func Execute(args []string, stdout, stderr io.Writer) int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	// A second signal then kills the process.
	context.AfterFunc(ctx, stop)
	// Ctrl-C also ends whatever reads the output, and that must not end the clean-up.
	signal.Ignore(syscall.SIGPIPE)

	root := newRoot()
	root.SetArgs(append([]string{}, args...))
	root.SetOut(stdout)
	root.SetErr(stderr)
	err := root.ExecuteContext(ctx)
	if code, told := errors.AsType[exitCode](err); told || err == nil {
		return int(code)
	}
	_, _ = fmt.Fprintf(stderr, "%s: %s\n", programName, oneLine(err.Error()))
	return int(exitNotRun)
}

func newRoot() *cobra.Command {
	root := &cobra.Command{
		Use:               programName,
		Short:             "Checks, from outside, what a cluster's cloud manager does with Nodes, load balancers and volumes.",
		Version:           "Tropopause " + version.String(),
		SilenceErrors:     true,
		SilenceUsage:      true,
		CompletionOptions: cobra.CompletionOptions{DisableDefaultCmd: true},
	}
	root.AddCommand(newRunCommand(), newListCommand(), newCleanupCommand())
	return root
}

func newRunCommand() *cobra.Command {
	var o options
	cmd := &cobra.Command{
		Use:   "run --kubeconfig FILE",
		Short: "Run the checks, and remove what they made",
		Long:  "Runs the checks, and removes what they made. They make real load balancers and disks, which a cloud charges for.\n\n" + exitCodesHelp,
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			chosen, err := o.checks()
			if err := errors.Join(err, o.validate()); err != nil {
				return err
			}
			return run(cmd.Context(), &o, chosen, &printer{out: cmd.OutOrStdout()})
		},
	}
	o.addFlags(cmd.Flags())
	return cmd
}

func newListCommand() *cobra.Command {
	var s selection
	cmd := &cobra.Command{
		Use:   "list",
		Short: "List the checks",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			chosen, err := s.checks()
			if err != nil {
				return err
			}
			table := tabwriter.NewWriter(cmd.OutOrStdout(), 0, 0, 2, ' ', 0)
			for _, c := range chosen {
				_, _ = fmt.Fprintf(table, "%s\t%s\n", c.name, c.requires)
			}
			return table.Flush()
		},
	}
	s.addFlags(cmd.Flags())
	return cmd
}

func newCleanupCommand() *cobra.Command {
	var to target
	var all bool
	cmd := &cobra.Command{
		Use:   "cleanup --kubeconfig FILE (RUN... | --all)",
		Short: "Remove what a killed run left behind",
		Long:  "Removes what a killed run left behind. With no RUN and no --all, it only names the runs that have something in the cluster.\n\n" + exitCodesHelp,
		RunE: func(cmd *cobra.Command, runs []string) error {
			if err := errors.Join(to.validate(), validateRuns(runs, all)); err != nil {
				return err
			}
			ctx, out := cmd.Context(), &printer{out: cmd.OutOrStdout()}
			client, _, err := to.connect()
			if err != nil {
				return err
			}
			if len(runs) == 0 {
				if runs, err = findRuns(ctx, client); err != nil {
					return err
				}
				if len(runs) > 0 && !all {
					out.say("These runs have objects in the cluster, and may still be going: %s. Name those to remove, or give --all.", strings.Join(runs, " "))
					return exitLeftBehind
				}
			}
			var outcome error
			for _, id := range runs {
				if err := cleanUp(ctx, client, id, to.cleanupTimeout, out); err != nil {
					out.say("Run %s: %v", id, err)
					outcome = exitLeftBehind
				}
			}
			if outcome == nil {
				out.say("Nothing is left of %s.", cmp.Or(strings.Join(runs, ", "), "any run"))
			}
			return outcome
		},
	}
	to.addFlags(cmd.Flags())
	cmd.Flags().BoolVar(&all, "all", false, "Remove the objects of every run, even of one that is still going.")
	return cmd
}
