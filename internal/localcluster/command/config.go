package command

import (
	"cmp"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/tropopause/tropopause/internal/clusterspec"
	"github.com/tropopause/tropopause/internal/clusterspec/specfile"
)

func newConfig(dir stateDir) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "config",
		Short: "Check, upgrade or begin a cluster file",
		Args:  noArguments,
		RunE:  func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(newValidate(dir), newMigrate(), &cobra.Command{
		Use:   "print-defaults",
		Short: "Print a Cluster and an InstanceGroup with every default",
		Args:  noArguments,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return printObjects(cmd, specfile.Objects(specfile.Defaults()), "yaml")
		},
	})
	return cmd
}

func newValidate(dir stateDir) *cobra.Command {
	var flag fileFlag
	cmd := &cobra.Command{
		Use:   "validate -f FILE",
		Short: "List every mistake in a file; one with no Cluster is checked against the applied one",
		Args:  noArguments,
		RunE: func(cmd *cobra.Command, _ []string) error {
			file, err := flag.read(cmd)
			if err != nil {
				return err
			}
			base, err := baseFor(file, dir)
			if err != nil {
				return err
			}
			if _, err := onto(file, base); err != nil {
				fmt.Fprintln(cmd.ErrOrStderr(), err)
				return exitCode(1)
			}
			for _, name := range objectsOf(file) {
				fmt.Fprintln(cmd.OutOrStdout(), name, "is valid")
			}
			return nil
		},
	}
	flag.add(cmd.Flags(), "the file to check")
	return cmd
}

// baseFor is the spec against which a file is checked: none if it is whole.
func baseFor(file *specfile.File, dir stateDir) (*clusterspec.Spec, error) {
	if file.Cluster != nil {
		return nil, nil
	}
	_, applied, err := (&planner{dir: dir}).applied()
	return cmp.Or(applied.Spec, &clusterspec.Spec{Cluster: specfile.Defaults().Cluster, Groups: file.Groups}), err
}

func newMigrate() *cobra.Command {
	var flag fileFlag
	cmd := &cobra.Command{
		Use:   "migrate -f FILE",
		Short: "Print a file in the current version, without its comments",
		Args:  noArguments,
		RunE: func(cmd *cobra.Command, _ []string) error {
			file, err := flag.read(cmd)
			if err != nil {
				return err
			}
			spec, err := file.Alone()
			if err != nil {
				return err
			}
			// Printing would show a key, and leaving it out would lose it.
			if spec.HasSecrets() {
				return fmt.Errorf("%s is in the current version already, and holds secrets, which are never printed: use it as it is", file.Name)
			}
			return printObjects(cmd, specfile.Objects(spec), "yaml")
		},
	}
	flag.add(cmd.Flags(), "the file to convert, which must have a Cluster")
	return cmd
}
