package sandbox

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"
)

const (
	subtreeFile = "cgroup.subtree_control"
	// Killed processes may first have to flush the filesystems that they had mounted.
	removeTimeout = 2 * time.Minute
	pollInterval  = 20 * time.Millisecond
)

// Cgroup is one group in each of the machine's hierarchies.
type Cgroup []Group

// Child makes a cgroup below c.
func (c Cgroup) Child(name string) (child Cgroup, err error) {
	for _, parent := range c {
		g := parent
		g.Dir = filepath.Join(parent.Dir, name)
		if err := os.Mkdir(g.Dir, 0o755); err != nil {
			return nil, fmt.Errorf("make a cgroup: %w", err)
		}
		child = append(child, g)
		if !slices.Contains(strings.Split(g.Controllers, ","), "cpuset") {
			continue
		}
		// A new v1 cpuset is empty, and so admits no process.
		for _, file := range []string{"cpuset.cpus", "cpuset.mems"} {
			value, err := os.ReadFile(filepath.Join(parent.Dir, file))
			if err == nil {
				err = writeSetting(filepath.Join(g.Dir, file), string(value))
			}
			if err != nil {
				return nil, fmt.Errorf("make a cgroup: %w", err)
			}
		}
	}
	return child, nil
}

func (c Cgroup) v2() Cgroup {
	return slices.DeleteFunc(slices.Clone(c), func(g Group) bool { return !g.V2() })
}

// delegate passes every controller that a v2 group has on to its children.
func (c Cgroup) delegate() error {
	for _, g := range c.v2() {
		available, err := os.ReadFile(filepath.Join(g.Dir, "cgroup.controllers"))
		if names := strings.Fields(string(available)); len(names) > 0 {
			err = writeSetting(filepath.Join(g.Dir, subtreeFile), "+"+strings.Join(names, " +"))
		}
		if err != nil {
			return fmt.Errorf("delegate cgroup controllers: %w", err)
		}
	}
	return nil
}

// join moves this process into c.
func (c Cgroup) join() error {
	for _, g := range c {
		if err := writeSetting(filepath.Join(g.Dir, "cgroup.procs"), "0"); err != nil {
			return fmt.Errorf("join a cgroup: %w", err)
		}
	}
	return nil
}

// vacate moves this process from a v2 group into a child, since only a group
// with no process can give controllers to the groups below it.
func (c Cgroup) vacate() error {
	leaf, err := c.v2().Child("init")
	if err != nil {
		return err
	}
	if err := leaf.join(); err != nil {
		return err
	}
	return c.delegate()
}

// Remove waits for the processes in and below c, which must have been killed, to
// go, and removes the groups.
func (c Cgroup) Remove() error {
	for deadline := time.Now().Add(removeTimeout); ; time.Sleep(pollInterval) {
		var failure error
		for _, g := range c {
			if err := removeTree(g.Dir); failure == nil {
				failure = err
			}
		}
		if failure == nil {
			return nil
		}
		if !errors.Is(failure, syscall.EBUSY) || time.Now().After(deadline) {
			return fmt.Errorf("remove a cgroup: %w", failure)
		}
	}
}

// removeTree goes on after a failure, so that it thaws every group.
func removeTree(dir string) (failure error) {
	// runc freezes a container while it changes it, and in v1 a frozen process
	// cannot die. Other hierarchies have no such file.
	_ = writeSetting(filepath.Join(dir, "freezer.state"), "THAWED")
	// If the group cannot be read, removing it says why.
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if !entry.IsDir() {
			continue
		}
		if err := removeTree(filepath.Join(dir, entry.Name())); failure == nil {
			failure = err
		}
	}
	if err := syscall.Rmdir(dir); failure == nil && err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%s: %w", dir, err)
	}
	return failure
}

// find returns every group of a name, wherever it is in c's hierarchies.
func (c Cgroup) find(name string) (found Cgroup, err error) {
	for _, g := range c {
		err := filepath.WalkDir(g.Mount, func(path string, entry fs.DirEntry, err error) error {
			switch {
			case errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENODEV):
				// Other programs' groups come and go.
				return nil
			case err == nil && entry.IsDir() && entry.Name() == name:
				found = append(found, Group{Mount: g.Mount, Controllers: g.Controllers, Dir: path})
				return fs.SkipDir
			}
			return err
		})
		if err != nil {
			return nil, fmt.Errorf("look for cgroups: %w", err)
		}
	}
	return found, nil
}

// writeSetting writes to a file of the kernel's, and never creates one.
func writeSetting(path, value string) error {
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = file.WriteString(value)
	return errors.Join(err, file.Close())
}
