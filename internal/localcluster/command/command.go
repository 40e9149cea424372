// Package command is the command line of local-cluster.
package command

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/klog/v2"

	"github.com/tropopause/tropopause/internal/localcloud/cloudcmd"
	"github.com/tropopause/tropopause/internal/localcluster"
	"github.com/tropopause/tropopause/internal/sandbox"
	"github.com/tropopause/tropopause/internal/suggest"
	"github.com/tropopause/tropopause/internal/version"
)

// Execute runs the process's command line and returns its exit code. It reports
// an error as one line.
func Execute() int {
	// A cluster logs to its own file through contexts. This keeps libraries that
	// have no context off the user's terminal.
	klog.SetLogger(logr.Discard())
	if code, played := sandbox.Main(localcluster.Roles(runInSandbox)); played {
		return code
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	// A second signal then kills the process, and its children with it.
	context.AfterFunc(ctx, stop)
	err := newRoot().ExecuteContext(ctx)
	if code, ok := errors.AsType[exitCode](err); ok {
		return int(code)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, localcluster.ErrorPrefix+strings.ReplaceAll(strings.TrimSpace(err.Error()), "\n", "; "))
		return 1
	}
	return 0
}

// stateDir returns the folder that --dir names, or the default.
type stateDir func() (string, error)

func newRoot() *cobra.Command {
	root := &cobra.Command{
		Use:               "local-cluster",
		Short:             "Run a Kubernetes cluster and its cloud on this machine",
		Version:           fmt.Sprintf("%s (Tropopause, %s, %s/%s)", version.String(), runtime.Version(), runtime.GOOS, runtime.GOARCH),
		Args:              noArguments,
		RunE:              func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
		SilenceUsage:      true,
		SilenceErrors:     true,
		CompletionOptions: cobra.CompletionOptions{DisableDefaultCmd: true},
	}
	root.SetVersionTemplate("{{.Name}} {{.Version}}\n")
	root.SetFlagErrorFunc(explainFlagError)
	flags := root.PersistentFlags()
	named := flags.String("dir", "", "the cluster's state folder (default $XDG_STATE_HOME/tropopause/local-cluster, or the same under ~/.local/state)")
	dir := func() (string, error) {
		switch {
		case *named != "":
			return filepath.Abs(*named)
		case flags.Changed("dir"):
			// An unset shell variable must not turn a command on the default cluster.
			return "", errors.New("--dir is empty: name a folder, or leave the flag out")
		}
		return localcluster.DefaultDir()
	}
	cloudDir := func() (string, error) {
		dir, err := dir()
		if err == nil {
			err = localcluster.CheckOwner(dir)
		}
		return localcluster.CloudDir(dir), err
	}
	root.AddCommand(
		newUp(dir), newApply(dir), newReplace(dir), newGet(dir), newRollingUpdate(dir), newStop(dir), newStart(dir), newDelete(dir),
		newConfig(dir), newExec(dir), cloudcmd.NewCommand(cloudDir), newServe(),
	)
	return root
}

func noArguments(cmd *cobra.Command, args []string) error {
	if len(args) == 0 {
		return nil
	}
	var known []string
	for _, sub := range cmd.Commands() {
		if !sub.Hidden {
			known = append(known, sub.Name())
		}
	}
	if len(known) > 0 {
		return fmt.Errorf("unknown command %q: %s", args[0], suggest.Hint(args[0], known))
	}
	return fmt.Errorf("unexpected argument %q: see '%s --help'", args[0], cmd.CommandPath())
}

func explainFlagError(cmd *cobra.Command, err error) error {
	unknown, ok := errors.AsType[*pflag.NotExistError](err)
	if !ok {
		return err
	}
	var known []string
	cmd.Flags().VisitAll(func(flag *pflag.Flag) { known = append(known, "--"+flag.Name) })
	return fmt.Errorf("%w: %s", err, suggest.Hint("--"+unknown.GetSpecifiedName(), known))
}
