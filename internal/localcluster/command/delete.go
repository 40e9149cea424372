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

// deletion holds the flags of delete.
type deletion struct {
	planner
	file fileFlag
}

func newDelete(dir stateDir) *cobra.Command {
	d := &deletion{planner: planner{dir: dir}}
	cmd := &cobra.Command{
		Use:   "delete [-f FILE]",
		Short: "Delete a file's objects or, with no file, a stopped cluster's objects, disks, keys and logs",
		Args:  noArguments,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if cmd.Flags().Changed("filename") {
				return d.deleteObjects(cmd)
			}
			return d.deleteStopped(cmd)
		},
	}
	d.file.add(cmd.Flags(), "the file of the objects; a Cluster takes everything with it")
	d.addBinDir(cmd.Flags())
	d.addDrainTimeout(cmd)
	return cmd
}

func (d *deletion) deleteStopped(cmd *cobra.Command) error {
	dir, err := d.dir()
	if err != nil {
		return err
	}
	found, err := localcluster.Delete(dir)
	if err != nil {
		return err
	}
	outcome := "There is no cluster in"
	if found {
		outcome = "Deleted the cluster in"
	}
	_, err = fmt.Fprintln(cmd.OutOrStdout(), outcome, dir)
	return err
}

// deleteObjects can be repeated, as a cleanup must be: an object that has gone is no error.
func (d *deletion) deleteObjects(cmd *cobra.Command) error {
	file, err := d.file.read(cmd)
	if err != nil {
		return err
	}
	// A field that cannot be read may be the name.
	if err := file.Err(); err != nil {
		return err
	}
	dir, applied, err := d.applied()
	if err != nil {
		return err
	}
	missing := missingFrom(applied.Spec, file)
	switch {
	case applied.Spec != nil && file.Cluster != nil:
		return d.deleteCluster(cmd, dir, file)
	case file.Cluster != nil:
		err = localcluster.FinishDeletion(dir)
	case len(missing) < len(objectsOf(file)):
		err = d.carryOut(cmd, withoutGroups(file), func(changes []localcluster.Change) { printChanges(cmd, file, changes, false) })
	}
	for _, name := range missing {
		fmt.Fprintln(cmd.OutOrStdout(), name, "not found")
	}
	return err
}

func withoutGroups(file *specfile.File) edit {
	return func(applied *clusterspec.Spec) (*clusterspec.Spec, error) {
		if applied == nil {
			return nil, fmt.Errorf("%s: the cluster has been deleted", file.Name)
		}
		spec := applied.DeepCopy()
		spec.Groups = slices.DeleteFunc(spec.Groups, func(g clusterspec.InstanceGroup) bool {
			return slices.ContainsFunc(file.Groups, func(doomed clusterspec.InstanceGroup) bool { return doomed.Name == g.Name })
		})
		return spec, file.CheckRemainder(spec, applied)
	}
}

func (d *deletion) deleteCluster(cmd *cobra.Command, dir string, file *specfile.File) error {
	ctx, remote := cmd.Context(), localcluster.Remote{Dir: dir, Progress: cmd.ErrOrStderr()}
	lock, err := remote.Exclusively(ctx)
	if err != nil {
		return unlessInterrupted(ctx, err)
	}
	defer lock.Close()
	_, applied, err := d.applied()
	if err != nil || applied.Spec == nil {
		return err
	}
	if name := applied.Spec.Cluster.Name; name != file.Cluster.Name {
		return fmt.Errorf("%s: metadata.name: the cluster in %s is %q, and so was left: check the file and --dir", file.Name, dir, name)
	}
	if _, err := remote.Stop(ctx); err != nil {
		return unlessInterrupted(ctx, err)
	}
	if _, err := localcluster.Delete(dir); err != nil {
		return err
	}
	gone := objectsOf(&specfile.File{Cluster: &applied.Spec.Cluster, Groups: applied.Spec.Groups})
	_, err = fmt.Fprintln(cmd.OutOrStdout(), strings.Join(gone, " "+localcluster.Deleted+"\n"), localcluster.Deleted)
	return err
}
