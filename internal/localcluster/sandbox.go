package localcluster

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/tropopause/tropopause/internal/localcloud"
	"github.com/tropopause/tropopause/internal/realnode"
	"github.com/tropopause/tropopause/internal/sandbox"
)

const (
	routerRole  = "sandbox"
	janitorRole = "janitor"
	// stopGrace covers the graces of all the components, on a busy machine.
	stopGrace = 3 * time.Minute
)

// routerConfig is what goes into the sandbox.
type routerConfig[Session any] struct {
	Plan    Plan
	Session Session
}

// Roles returns the roles for sandbox.Main. RunInSandbox has run called in the
// sandbox, where it should start the plan, and stop it when its context ends.
func Roles[Session any](run func(context.Context, Plan, Session) error) map[string]sandbox.Role {
	return map[string]sandbox.Role{
		routerRole:    sandbox.RoleOf(func(ctx context.Context, c routerConfig[Session]) error { return run(ctx, c.Plan, c.Session) }),
		janitorRole:   sandbox.JanitorOf(sweep),
		realnode.Role: realnode.Boot(),
	}
}

// RunInSandbox passes the plan and a session to the function that Roles was
// given, and returns its error once nothing is left of the sandbox.
func (h *Held) RunInSandbox(ctx context.Context, session any) (err error) {
	claim, err := sandbox.OpenClaim(h.folder.path(sandboxFile))
	if err != nil {
		return err
	}
	defer claim.Close()
	dismiss, err := claim.StartJanitor(janitorRole, h.Dir)
	if err != nil {
		return err
	}
	defer func() {
		// The janitor has no way to complain, and may have been killed.
		err = errors.Join(err, sweep(claim, h.Dir))
		dismiss()
	}()
	plan := h.Plan
	if plan.Cgroup, err = claim.CreateCgroup(); err != nil {
		return err
	}
	return sandbox.Run(ctx, sandbox.Box{
		Role: routerRole, Config: routerConfig[any]{plan, session}, Cgroup: plan.Cgroup,
		Env: sandbox.WithoutProxies(os.Environ()), Stdout: os.Stdout, Stderr: os.Stderr, Grace: stopGrace,
	})
}

// sweep removes the two things that outlive a sandbox's processes. Once the
// cgroups have gone, so have those processes, and with them every mount of a disk.
func sweep(claim *sandbox.Claim, dir string) error {
	if err := claim.RemoveCgroup(); err != nil {
		return err
	}
	return localcloud.ReleaseDevices(CloudDir(dir))
}

// sweepLastRun finishes the work of a janitor that was killed.
func (f *folder) sweepLastRun() error {
	if !f.has(sandboxFile) {
		return nil
	}
	claim, err := sandbox.OpenClaim(f.path(sandboxFile))
	if err == nil {
		err = errors.Join(sweep(claim, f.dir), claim.Close())
	}
	if err != nil {
		return fmt.Errorf("clean up after the last run: %w", err)
	}
	return nil
}
