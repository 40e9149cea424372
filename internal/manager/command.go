package manager

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	cliflag "k8s.io/component-base/cli/flag"
	"k8s.io/component-base/logs"
	"k8s.io/component-base/term"
	"sigs.k8s.io/yaml"

	"github.com/tropopause/tropopause/internal/extension"
	"github.com/tropopause/tropopause/internal/suggest"
	"github.com/tropopause/tropopause/internal/version"
)

// NewCommand returns the command that runs the manager until it is signalled or
// its context ends. If that context carries a logger, the logging flags are ignored.
func NewCommand(m Manager) *cobra.Command {
	o := newOptions(&m)
	cmd := &cobra.Command{
		Use:               m.Name,
		Long:              m.Summary + "\n\nRun '" + m.Name + " rbac' to print the accounts and roles that it needs.",
		Args:              noArguments,
		SilenceUsage:      true,
		SilenceErrors:     true,
		CompletionOptions: cobra.CompletionOptions{DisableDefaultCmd: true},
		RunE: func(cmd *cobra.Command, _ []string) error {
			if o.version != "false" {
				_, err := fmt.Fprintf(cmd.OutOrStdout(), "%s %s (Tropopause, %s, %s/%s)\n", m.Name, version.String(), runtime.Version(), runtime.GOOS, runtime.GOARCH)
				return err
			}
			if err := o.startLogging(cmd.Context()); err != nil {
				return err
			}
			ctx, stop := untilSignalled(cmd.Context())
			defer stop()
			return run(ctx, o)
		},
	}
	cmd.SetGlobalNormalizationFunc(cliflag.WordSepNormalizeFunc)
	cmd.SetFlagErrorFunc(explainFlagError)
	o.addTo(cmd.PersistentFlags())
	columns, _, _ := term.TerminalSize(cmd.OutOrStdout())
	cliflag.SetUsageAndHelpFunc(cmd, o.flags, columns)
	cmd.AddCommand(newRBACCommand(o, columns))
	if len(m.StockControllers) > 0 {
		cmd.Long += "\nRun '" + m.Name + " complement' with the same flags to print the --controllers of a stock manager beside it."
		cmd.AddCommand(newComplementCommand(o, columns))
	}
	if m.CheckConfig != nil {
		cmd.Long += "\nRun '" + m.Name + " check-config' with the same flags to check them and the configuration, offline."
		cmd.AddCommand(newCheckCommand(o, columns))
	}
	for _, declared := range m.Extensions.Commands {
		extended := newExtendedCommand(o, declared, columns)
		cmd.Long += fmt.Sprintf("\nRun '%s %s' with the same flags to %s%s.", m.Name, extended.Name(), strings.ToLower(declared.Short[:1]), declared.Short[1:])
		cmd.AddCommand(extended)
	}
	return cmd
}

func untilSignalled(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, stop := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
	// A second signal then kills the process.
	context.AfterFunc(ctx, stop)
	return ctx, stop
}

// Execute runs a command from main and returns the exit code. It reports an error
// as one line.
func Execute(cmd *cobra.Command) int {
	err := cmd.Execute()
	logs.FlushLogs()
	if err == nil {
		return 0
	} else if code, ok := errors.AsType[extension.Exit](err); ok {
		return int(code)
	}
	fmt.Fprintf(cmd.ErrOrStderr(), "%s: %s\n", cmd.Name(), strings.ReplaceAll(strings.TrimSpace(err.Error()), "\n", "; "))
	return 1
}

func newRBACCommand(o *options, columns int) *cobra.Command {
	var user string
	cmd := &cobra.Command{
		Use:   "rbac",
		Short: "Print the accounts, roles and bindings that the manager needs",
		Long: "Prints the accounts, roles and bindings that the manager needs, as YAML for kubectl apply.\n" +
			"Give it the flags that the manager runs with. --use-service-account-credentials defaults to true here.",
		Args: noArguments,
		RunE: func(cmd *cobra.Command, _ []string) error {
			o.useAccounts = o.useAccounts || !cmd.Flags().Changed("use-service-account-credentials")
			selected, err := o.selectControllers()
			if err := errors.Join(err, o.validate()); err != nil {
				return err
			}
			objects, err := selected.rbacObjects(o, user)
			if err != nil {
				return err
			}
			for _, object := range objects {
				document, err := yaml.Marshal(object)
				if err != nil {
					return err
				}
				if _, err := fmt.Fprintf(cmd.OutOrStdout(), "---\n%s", document); err != nil {
					return err
				}
			}
			return nil
		},
	}
	var flags cliflag.NamedFlagSets
	flags.FlagSet("rbac").StringVar(&user, "user", "", "Give the process's own rights to this user. The default is a service account named after the manager.")
	cmd.Flags().AddFlagSet(flags.FlagSet("rbac"))
	cliflag.SetUsageAndHelpFunc(cmd, flags, columns)
	return cmd
}

// noArguments allows empty ones, which templated manifests often leave behind.
func noArguments(cmd *cobra.Command, args []string) error {
	for _, arg := range args {
		if arg != "" {
			return fmt.Errorf("unexpected argument %q: see '%s --help'", arg, cmd.CommandPath())
		}
	}
	return nil
}

func explainFlagError(cmd *cobra.Command, err error) error {
	unknown, ok := errors.AsType[*pflag.NotExistError](err)
	if !ok {
		return err
	}
	var known []string
	cmd.Flags().VisitAll(func(flag *pflag.Flag) { known = append(known, flag.Name) })
	if nearest, ok := suggest.Nearest(unknown.GetSpecifiedName(), known); ok {
		return fmt.Errorf("%w: did you mean --%s?", err, nearest)
	}
	return fmt.Errorf("%w: see '%s --help'", err, cmd.CommandPath())
}
