package localcluster

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/tropopause/tropopause/internal/sandbox"
	"github.com/tropopause/tropopause/internal/suggest"
)

const (
	// clusterDoor is the door of the cluster itself, beside those of its nodes.
	clusterDoor = "cluster"
	// toolsFolder, beside the doors, leads a command's PATH. The folder of kubectl itself would
	// not follow a change of version, and has the stock manager, which would hide the user's own.
	toolsFolder = "bin"
)

func doorPath(dir, name string) string { return filepath.Join(dir, doorsFolder, name+".sock") }

func (c *Cluster) openDoor() error {
	if err := c.folder.linkKubectl(c.target().programs.Kubectl); err != nil {
		return err
	}
	door, err := sandbox.OpenDoor(doorPath(c.folder.dir, clusterDoor), sandbox.Welcome{
		Isolated: c.sandboxed(),
		Env:      []string{"KUBECONFIG=" + c.Kubeconfig()},
		Path:     c.folder.path(doorsFolder, toolsFolder),
	})
	if err != nil {
		return err
	}
	c.onStop(door.Close)
	return nil
}

// linkKubectl replaces the link in one step, as commands may be running.
func (f *folder) linkKubectl(kubectl string) error {
	if err := os.MkdirAll(f.path(doorsFolder, toolsFolder), 0o700); err != nil {
		return err
	}
	next := f.path(doorsFolder, "kubectl.next")
	if err := os.RemoveAll(next); err != nil {
		return err
	}
	if err := os.Symlink(kubectl, next); err != nil {
		return err
	}
	return os.Rename(next, f.path(doorsFolder, toolsFolder, "kubectl"))
}

// Enter returns the way into the cluster that runs in dir, or into one of its
// nodes if a name is given.
func Enter(ctx context.Context, dir, node string) (*sandbox.Entry, error) {
	if err := CheckOwner(dir); err != nil {
		return nil, err
	}
	if err := checkNoColon(dir); err != nil {
		return nil, err
	}
	entry, err := sandbox.Knock(ctx, doorPath(dir, clusterDoor))
	switch {
	case errors.Is(err, sandbox.ErrClosed):
		return nil, errNotRunning(dir)
	case errors.Is(err, fs.ErrPermission):
		return nil, fmt.Errorf("the cluster in %s is another user's: if it has real nodes, run this with sudo", dir)
	case err != nil || node == "":
		return entry, err
	}
	entry.Close()
	records, err := (&folder{dir: dir}).records()
	if err != nil {
		return nil, err
	}
	switch found, known := records[node]; {
	case !known:
		return nil, fmt.Errorf("--node: there is no node %q: %s", node, suggest.Hint(node, slices.Sorted(maps.Keys(records))))
	case !found.Shape.Setup.Real:
		return nil, fmt.Errorf("--node: the nodes are simulated in the group %s, and cannot be entered: leave the flag out", found.Shape.Setup.Group)
	}
	entry, err = sandbox.Knock(ctx, doorPath(dir, node))
	if errors.Is(err, sandbox.ErrClosed) {
		return nil, fmt.Errorf("%s is off, or still starting: 'local-cluster cloud list instances' shows its state", node)
	}
	return entry, err
}
