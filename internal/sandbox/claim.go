package sandbox

import (
	"context"
	"errors"
	"fmt"
	"os"
	"syscall"
	"time"
)

// claimFD is where a janitor has its parent's lock.
const claimFD = reportFD + 1

// Claim is the right to one tree of cgroups. The tree is named after the inode
// of a locked file. So there is no record to lose, whoever has the lock may
// remove the tree, and a copy of the file is no claim on the original's tree.
type Claim struct {
	file *os.File
	name string
}

// OpenClaim locks a file, which it creates if need be. It waits for the janitor
// of an earlier holder.
func OpenClaim(path string) (*Claim, error) {
	file, err := os.OpenFile(path, os.O_CREATE|os.O_RDWR, 0o600)
	if err != nil {
		return nil, err
	}
	for deadline := time.Now().Add(removeTimeout); ; time.Sleep(pollInterval) {
		err := syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB)
		if err == nil {
			return claimOf(file)
		}
		if !errors.Is(err, syscall.EWOULDBLOCK) || time.Now().After(deadline) {
			return nil, errors.Join(fmt.Errorf("wait for the last run's janitor to release %s: %w", path, err), file.Close())
		}
	}
}

func claimOf(file *os.File) (*Claim, error) {
	var stat syscall.Stat_t
	if err := syscall.Fstat(int(file.Fd()), &stat); err != nil {
		return nil, errors.Join(fmt.Errorf("stat %s: %w", file.Name(), err), file.Close())
	}
	return &Claim{file: file, name: fmt.Sprintf("tropopause-%x-%x", stat.Dev, stat.Ino)}, nil
}

// Close gives the claim up, unless a janitor still has it.
func (c *Claim) Close() error { return c.file.Close() }

// CreateCgroup makes the root of the claim's tree.
func (c *Claim) CreateCgroup() (Cgroup, error) {
	// The inode may have been that of a file which was removed before its tree.
	if err := c.RemoveCgroup(); err != nil {
		return nil, err
	}
	own, err := ownCgroup()
	if err != nil {
		return nil, err
	}
	parents, err := own.parents()
	if err != nil {
		return nil, err
	}
	return parents.Child(c.name)
}

// RemoveCgroup removes the claim's tree, if there is one, once its processes have died.
func (c *Claim) RemoveCgroup() error {
	own, err := ownCgroup()
	if err != nil {
		return err
	}
	// An earlier holder may have run in another cgroup than this process.
	tree, err := own.find(c.name)
	if err != nil {
		return err
	}
	return tree.Remove()
}

// StartJanitor starts a role that JanitorOf made. It shares the claim and
// outlives this process. Dismiss has it clean up, and waits for it.
func (c *Claim) StartJanitor(role string, config any) (dismiss func(), err error) {
	cmd := self(role)
	cmd.Dir = "/"
	cmd.ExtraFiles = []*os.File{c.file}
	// What kills this process's group, or hangs up its terminal, spares the janitor.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	h, err := startHelper(role, cmd)
	if err != nil {
		return nil, err
	}
	h.configure(config)
	return func() { _ = h.wait() }, nil
}

// JanitorOf makes a role that calls clean when its parent dismisses it or dies.
// It may be killed too, so whoever holds the claim next must clean again.
func JanitorOf[Config any](clean func(*Claim, Config) error) Role {
	return RoleOf(func(ctx context.Context, config Config) error {
		claim, err := claimOf(os.NewFile(claimFD, "claim"))
		if err != nil {
			return err
		}
		defer claim.Close()
		<-ctx.Done()
		return clean(claim, config)
	})
}
