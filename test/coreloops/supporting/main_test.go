// Package supporting tests the small core loops, which share one API server to save its cost.
package supporting

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"

	"github.com/tropopause/tropopause/internal/controllers/core/endpointslicemirroring"
	"github.com/tropopause/tropopause/internal/controllers/core/ephemeralvolume"
	"github.com/tropopause/tropopause/internal/controllers/core/nodettl"
	"github.com/tropopause/tropopause/internal/controllers/core/resourceclaim"
	"github.com/tropopause/tropopause/internal/controllers/core/servicecidr"
	"github.com/tropopause/tropopause/internal/controllers/core/vacprotection"
	"github.com/tropopause/tropopause/internal/controllers/core/volumeexpander"
	"github.com/tropopause/tropopause/internal/coremanager"
	"github.com/tropopause/tropopause/internal/loopstatus"
	"github.com/tropopause/tropopause/internal/looptest"
	"github.com/tropopause/tropopause/internal/manager"
	vt "github.com/tropopause/tropopause/internal/volumetest"
)

// The loops get no finalizers from admission, and need the rights to set owners.
func TestMain(m *testing.M) {
	looptest.Main(m, "--disable-admission-plugins=StorageObjectInUseProtection,PersistentVolumeClaimResize",
		"--enable-admission-plugins=OwnerReferencesPermissionEnforcement")
}

func all() []func() manager.Controller {
	return []func() manager.Controller{
		endpointslicemirroring.Controller, servicecidr.Controller, ephemeralvolume.Controller, volumeexpander.Controller,
		vacprotection.Controller, resourceclaim.Controller, nodettl.Controller,
	}
}

// only runs loops that see objects as the core manager's caches have them.
func only(declarations ...func() manager.Controller) looptest.Command {
	return func() *cobra.Command {
		m := manager.Manager{Name: "manager", Trim: coremanager.Declare().Trim}
		for _, declare := range declarations {
			m.Controllers = append(m.Controllers, declare())
		}
		return manager.NewCommand(m)
	}
}

// writesOf counts the requests to do this to a resource.
func writesOf(p *looptest.Process, verb, resource string) int {
	return len(slices.DeleteFunc(p.Writes(), func(r looptest.Request) bool { return r.Verb != verb || r.Resource != resource }))
}

func hasMetric(p *looptest.Process, line string) func() error {
	return func() error {
		page, err := p.Get("/metrics")
		if err == nil && !strings.Contains(page, "\n"+line) {
			err = fmt.Errorf("no metric starts with %s", line)
		}
		return err
	}
}

// refuse answers the requests that match with a status, and counts them.
func refuse(status int, matches func(looptest.Request) bool) (interceptor looptest.Interceptor, retried func() error) {
	var count atomic.Int32
	return func(r looptest.Request) int {
		if !matches(r) {
			return 0
		}
		count.Add(1)
		return status
	}, vt.Equal(func() bool { return count.Load() > 1 }, true)
}

func TestEachLoopFitsItsBuiltInRole(t *testing.T) {
	env := looptest.New(t)
	for _, declare := range all() {
		env.AssertFitsBuiltInRole(declare())
	}
}

func TestBadFlagsAreNamed(t *testing.T) {
	for _, flag := range []string{
		"--mirroring-concurrent-service-endpoint-syncs=0", "--mirroring-max-endpoints-per-subset=0", "--mirroring-max-endpoints-per-subset=1001",
		"--mirroring-endpointslice-updates-batch-period=-1s", "--concurrent-ephemeralvolume-syncs=0",
	} {
		cmd := only(all()...)()
		cmd.SetArgs([]string{flag, "--kubeconfig=" + t.TempDir() + "/absent"})
		want := strings.Replace(flag, "=", " is ", 1) + ": use "
		if err := cmd.ExecuteContext(logr.NewContext(t.Context(), logr.Discard())); err == nil || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("%s gives %v", flag, err)
		}
	}
}

func TestALoopStandsAsideOnlyIfTheServerSaysThatItLacksTheAPI(t *testing.T) {
	env := looptest.New(t)
	var failed atomic.Bool
	p := env.Launch(only(all()...), func(r looptest.Request) int {
		switch discovers := r.Resource == ""; {
		case discovers && strings.HasSuffix(r.UserAgent, "/resourceclaim-controller") && !failed.Swap(true):
			return http.StatusServiceUnavailable
		case discovers && !strings.HasSuffix(r.UserAgent, "/resourceclaim-controller"),
			slices.Contains([]string{"servicecidrs", "ipaddresses", "volumeattributesclasses"}, r.Resource):
			return http.StatusNotFound
		}
		return 0
	})
	p.WaitUntilReady()
	var skipped []string
	for _, loop := range looptest.Must(p.Loops())(t) {
		if loop.State == loopstatus.Skipped {
			skipped = append(skipped, loop.Name)
		}
	}
	if want := []string{"service-cidr-controller", "volumeattributesclass-protection-controller"}; !slices.Equal(skipped, want) || !failed.Load() {
		t.Errorf("skipped %q, want %q", skipped, want)
	}
}
