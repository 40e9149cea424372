package manager

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	cliflag "k8s.io/component-base/cli/flag"
)

func newCheckCommand(o *options, columns int) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "check-config",
		Short: "Check the flags and the configuration, offline",
		Long: "Prints the effective configuration, or every mistake in it and in the flags. It makes no request.\n" +
			"Give it the flags that the manager runs with.",
		Args: noArguments,
		RunE: func(cmd *cobra.Command, _ []string) error {
			_, flagErr := o.selectAndValidate()
			err := errors.Join(flagErr, o.manager.CheckConfig(cmd.OutOrStdout()))
			if err == nil {
				_, err := fmt.Fprintln(cmd.OutOrStdout(), "Found no mistake. Nothing that takes a request was checked.")
				return err
			}
			// Both checks may stumble on the same flag.
			shown := map[string]bool{}
			for mistake := range strings.SplitSeq(err.Error(), "\n") {
				if !shown[mistake] {
					shown[mistake] = true
					cmd.PrintErrln(mistake)
				}
			}
			if len(shown) == 1 {
				return errors.New("found 1 mistake")
			}
			return fmt.Errorf("found %d mistakes", len(shown))
		},
	}
	cliflag.SetUsageAndHelpFunc(cmd, cliflag.NamedFlagSets{}, columns)
	return cmd
}
