package command

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/tropopause/tropopause/internal/clusterspec"
	"github.com/tropopause/tropopause/internal/clusterspec/specfile"
	"github.com/tropopause/tropopause/internal/localcluster"
)

// apply holds the flags of apply and replace.
type apply struct {
	planner
	file           fileFlag
	dryRun, create bool
}

func (a *apply) command(use, short string) *cobra.Command {
	cmd := &cobra.Command{Use: use, Short: short, Args: noArguments, RunE: func(cmd *cobra.Command, _ []string) error { return a.run(cmd) }}
	a.file.add(cmd.Flags(), "the file of a Cluster, InstanceGroups or both")
	cmd.Flags().BoolVar(&a.dryRun, "dry-run", false, "show the difference, and change nothing")
	a.addBinDir(cmd.Flags())
	a.addDrainTimeout(cmd)
	return cmd
}

func newApply(dir stateDir) *cobra.Command {
	a := &apply{planner: planner{dir: dir}, create: true}
	return a.command("apply -f FILE", "Create or update the file's objects, and leave the cluster running")
}

func newReplace(dir stateDir) *cobra.Command {
	a := &apply{planner: planner{dir: dir}}
	cmd := a.command("replace -f FILE", "Update the file's objects, which must exist, and leave the cluster running")
	cmd.Flags().BoolVar(&a.create, "create", false, "create an object that is missing")
	return cmd
}

func (a *apply) run(cmd *cobra.Command) error {
	file, err := a.file.read(cmd)
	if err != nil {
		return err
	}
	change := func(applied *clusterspec.Spec) (*clusterspec.Spec, error) {
		spec, err := onto(file, applied)
		if missing := missingFrom(applied, file); err == nil && !a.create && len(missing) > 0 {
			err = fmt.Errorf("%s: the cluster has no %s: add --create, or use apply", file.Name, strings.Join(missing, " or "))
		}
		return spec, err
	}
	report := func(changes []localcluster.Change) { printChanges(cmd, file, changes, a.dryRun) }
	if !a.dryRun {
		return a.carryOut(cmd, change, report)
	}
	d, err := a.draft(change)
	if err == nil {
		report(d.changes)
	}
	return err
}

// missingFrom names the file's objects that are not in a spec, which may be nil.
func missingFrom(spec *clusterspec.Spec, file *specfile.File) []string {
	if spec == nil {
		return objectsOf(file)
	}
	present := objectsOf(&specfile.File{Cluster: &spec.Cluster, Groups: spec.Groups})
	return slices.DeleteFunc(objectsOf(file), func(name string) bool { return slices.Contains(present, name) })
}

func printChanges(cmd *cobra.Command, file *specfile.File, changes []localcluster.Change, dryRun bool) {
	for _, change := range changes {
		switch {
		case !slices.Contains(objectsOf(file), change.Object):
		case dryRun:
			fmt.Fprintf(cmd.OutOrStdout(), "%s %s (dry run)\n%s", change.Object, change.Outcome, change.Diff)
		default:
			fmt.Fprintln(cmd.OutOrStdout(), change.Object, change.Outcome)
		}
	}
}
