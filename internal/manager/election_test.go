package manager_test

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/spf13/cobra"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tropopause/tropopause/internal/loopstatus"
	"github.com/tropopause/tropopause/internal/looptest"
	"github.com/tropopause/tropopause/internal/manager"
)

// longLease outlasts a test's patience, so only a release can hand it over.
var longLease = []string{"--leader-elect", "--leader-elect-lease-duration=10m", "--leader-elect-renew-deadline=5m", "--leader-elect-retry-period=50ms"}

func states(p *looptest.Process, want ...loopstatus.State) func() error {
	return func() error {
		loops, err := p.Loops()
		if err != nil {
			return err
		}
		for i, loop := range loops {
			if loop.State != want[i] {
				return fmt.Errorf("%s is %s", loop.Name, loop.State)
			}
		}
		_, err = p.Get("/readyz")
		return err
	}
}

// waitForCampaign waits until the process has looked at the lease a few more times.
func waitForCampaign(env *looptest.Env, p *looptest.Process, verb, lease string) {
	count := func() int { return strings.Count(fmt.Sprint(p.Requests()), verb+" leases kube-system/"+lease) }
	target := count() + 3
	env.Eventually("it has tried the lease", func() error {
		if count() < target {
			return fmt.Errorf("%d tries to go", target-count())
		}
		return nil
	})
}

func TestACleanStopHaltsTheLoopsAndThenReleasesTheLease(t *testing.T) {
	env := looptest.New(t)
	var working, overlaps atomic.Int32
	cancelled, finish := make(chan struct{}, 2), make(chan struct{})
	command := looptest.Only(onConfigMaps("slow", manager.WorkerSpec[string]{}, func(ctx context.Context, _ *manager.Loop, _ *v1.ConfigMap) error {
		if working.Add(1) > 1 {
			overlaps.Add(1)
		}
		defer working.Add(-1)
		<-ctx.Done()
		cancelled <- struct{}{}
		<-finish
		return nil
	}))
	createConfigMap(t, env, "a")
	leader := env.Start(command, longLease...)
	standby := env.Launch(command, nil, longLease...)
	env.Eventually("the standby is ready", states(standby, loopstatus.Standby))
	looptest.Must(standby.Get("/livez"))(t)

	leader.Interrupt()
	<-cancelled
	waitForCampaign(env, leader, "update", "manager")
	if err := states(standby, loopstatus.Standby)(); err != nil {
		t.Errorf("while the leader's loop still runs: %v", err)
	}
	close(finish)
	if err := leader.Wait(); err != nil {
		t.Fatal(err)
	}
	standby.WaitUntilReady()
	if overlaps.Load() > 0 {
		t.Error("two managers ran the loop at once")
	}
}

func TestALoopThatWillNotStopKeepsTheLeaseFromBeingReleased(t *testing.T) {
	env := looptest.New(t)
	createConfigMap(t, env, "a")
	working := make(chan struct{})
	hung := onConfigMaps("hung", manager.WorkerSpec[string]{}, func(context.Context, *manager.Loop, *v1.ConfigMap) error {
		close(working)
		<-t.Context().Done()
		return nil
	})
	p := env.Start(func() *cobra.Command {
		return manager.NewCommand(manager.WithStopTimeout(manager.Manager{Name: "manager", Controllers: []manager.Controller{hung()}}, 100*time.Millisecond))
	}, "--leader-elect")
	<-working
	p.Interrupt()
	err := p.Wait()
	lease := looptest.Must(env.Client.CoordinationV1().Leases(metav1.NamespaceSystem).Get(t.Context(), "manager", metav1.GetOptions{}))(t)
	if !strings.Contains(fmt.Sprint(err), "left to expire") || *lease.Spec.HolderIdentity == "" {
		t.Errorf("the manager ended with %v, and the holder is %q", err, *lease.Spec.HolderIdentity)
	}
}

func TestALeaderThatCannotStartIsNeitherReadyNorLiveAndStillStops(t *testing.T) {
	env := looptest.New(t)
	p := env.Launch(func() *cobra.Command {
		return manager.NewCommand(manager.Manager{Name: "manager", Lead: func(ctx context.Context, _ manager.Process) error {
			return manager.Step(ctx, "Initialize", time.Millisecond, func(context.Context) error {
				<-t.Context().Done()
				return nil
			})
		}})
	}, nil, longLease...)
	env.Eventually("readiness fails", unready(p, "[-]startup failed"))
	env.Eventually("liveness fails", notLive(p, "the new leader has been in Initialize"))
	p.Stop()

	p = env.Launch(looptest.Only(func() manager.Controller {
		return manager.Controller{Name: "slow", Setup: func(ctx context.Context, _ *manager.Loop) error {
			<-ctx.Done()
			return ctx.Err()
		}}
	}), nil, longLease...)
	env.Eventually("readiness fails during a Setup", unready(p, "[-]startup failed"))
	p.Stop()
}

func TestLosingOnlyTheMigrationLeaseEndsTheProcess(t *testing.T) {
	env := looptest.New(t)
	p := env.Start(looptest.Only(labeller("route")), "--enable-leader-migration",
		"--leader-elect", "--leader-elect-lease-duration=4s", "--leader-elect-renew-deadline=3s", "--leader-elect-retry-period=100ms")
	p.Intercept(func(r looptest.Request) int {
		if r.Name == "cloud-provider-extraction-migration" {
			return http.StatusServiceUnavailable
		}
		return 0
	})
	if err := p.Wait(); !strings.Contains(fmt.Sprint(err), "lost the lease kube-system/cloud-provider-extraction-migration") {
		t.Errorf("the manager ended with %v", err)
	}
}

func TestALostLeaseEndsTheProcessWithoutWaitingForItsLoops(t *testing.T) {
	env := looptest.New(t)
	cancelled := make(chan struct{})
	createConfigMap(t, env, "a")
	p := env.Start(looptest.Only(onConfigMaps("hung", manager.WorkerSpec[string]{}, func(ctx context.Context, _ *manager.Loop, _ *v1.ConfigMap) error {
		<-ctx.Done()
		close(cancelled)
		<-t.Context().Done()
		return nil
	})), "--leader-elect", "--leader-elect-lease-duration=4s", "--leader-elect-renew-deadline=3s", "--leader-elect-retry-period=100ms")
	p.Intercept(func(r looptest.Request) int {
		if r.Resource == "leases" {
			return http.StatusServiceUnavailable
		}
		return 0
	})
	if err := p.Wait(); err == nil || err.Error() != "lost the lease kube-system/manager" {
		t.Errorf("the manager ended with %v", err)
	}
	<-cancelled
}

func TestAMigratedLoopRunsOnlyWhereTheMigrationLeaseIs(t *testing.T) {
	env := looptest.New(t)
	file := filepath.Join(t.TempDir(), "migration.yaml")
	if err := os.WriteFile(file, []byte("\ufeffKind: leadermigrationconfiguration\r\napiVersion: controllermanager.config.k8s.io/v1\r\n\r\nleaderName: moving\r\n"+
		"controllerLeaders:\r\n- {name: red, component: '*'}\r\n- {name: green-controller, component: another-manager}\r\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	command := looptest.Only(labeller("red"), labeller("blue"), labeller("green"))
	args := func(name string) []string {
		return append([]string{
			"--enable-leader-migration", "--leader-migration-config=" + file, "--leader-elect-resource-name=" + name, "--service-account-prefix=" + name + "-",
		}, longLease...)
	}
	old := env.Start(command, args("old")...)
	successor := env.Launch(command, nil, args("new")...)
	waitForCampaign(env, successor, "get", "moving")
	env.Eventually("only its unmigrated loop runs", states(successor, loopstatus.Standby, loopstatus.Running, loopstatus.Skipped))

	old.Stop()
	env.Eventually("it takes the loop over", states(successor, loopstatus.Running, loopstatus.Running, loopstatus.Skipped))
	createConfigMap(t, env, "a")
	env.Eventually("the loop works", hasLabel(t, env, "a", "red"))
	successor.Stop()
	for _, name := range []string{"old", "new", "moving"} {
		lease := looptest.Must(env.Client.CoordinationV1().Leases(metav1.NamespaceSystem).Get(t.Context(), name, metav1.GetOptions{}))(t)
		if holder := lease.Spec.HolderIdentity; holder != nil && *holder != "" {
			t.Errorf("%s is still held", name)
		}
	}
}
