// Package cloudlooptest runs the cloud loops in a test, on a real API server and
// the local cloud.
package cloudlooptest

import (
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/api/equality"
	upstream "k8s.io/cloud-provider"

	"github.com/tropopause/tropopause/internal/localcloud/cloudtest"
	"github.com/tropopause/tropopause/internal/looptest"
	"github.com/tropopause/tropopause/pkg/ccm"
	"github.com/tropopause/tropopause/pkg/cloudprovider"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/local"
)

// Provider is all that the local provider offers. A test embeds it to change one call.
type Provider interface {
	upstream.Interface
	upstream.InstancesV2
	upstream.LoadBalancer
	upstream.Routes
	cloudprovider.ConcurrencySafe
	cloudprovider.InstanceLister
	cloudprovider.InstanceStates
	cloudprovider.Inventory
	cloudprovider.LeanNodes
	cloudprovider.LoadBalancerPlanner
	cloudprovider.ProviderIDs
	cloudprovider.VolumeExpander
	cloudprovider.Volumes
}

// Standard is a provider with the standard interfaces and nothing more, as a
// vendor's is. A test replaces the parts that it wants to change.
type Standard struct {
	upstream.Interface
	Machines  upstream.InstancesV2
	Balancers upstream.LoadBalancer
	Table     upstream.Routes
}

// AsStandard hides the local provider's optional capabilities.
func AsStandard(p Provider) *Standard { return &Standard{p, p, p, p} }

// InstancesV2 returns Machines.
func (s *Standard) InstancesV2() (upstream.InstancesV2, bool) { return s.Machines, s.Machines != nil }

// LoadBalancer returns Balancers.
func (s *Standard) LoadBalancer() (upstream.LoadBalancer, bool) {
	return s.Balancers, s.Balancers != nil
}

// Routes returns Table.
func (s *Standard) Routes() (upstream.Routes, bool) { return s.Table, s.Table != nil }

// Scene is an empty cluster and an empty cloud.
type Scene struct {
	*looptest.Env
	Cloud *cloudtest.Cloud
	// Wrap, if set, stands between each manager and the local provider.
	Wrap func(Provider) upstream.Interface

	t *testing.T
}

// New sets the scene.
func New(t *testing.T) *Scene {
	t.Helper()
	return In(t, looptest.New(t))
}

// In adds a cloud to a cluster that the test already has.
func In(t *testing.T, env *looptest.Env) *Scene {
	t.Helper()
	return &Scene{Env: env, Cloud: cloudtest.Start(t), t: t}
}

// ForBothKinds runs a test on the local provider as it is, and on its standard
// interfaces alone.
func ForBothKinds(t *testing.T, test func(*testing.T, *Scene)) {
	t.Run("with capabilities", func(t *testing.T) { test(t, New(t)) })
	t.Run("standard only", func(t *testing.T) {
		s := New(t)
		s.Wrap = func(p Provider) upstream.Interface { return AsStandard(p) }
		test(t, s)
	})
}

// Command is the cloud manager's.
func (s *Scene) Command() *cobra.Command {
	return ccm.NewCommand(ccm.Provider{Name: local.Name, New: func(config io.Reader) (upstream.Interface, error) {
		provider, err := local.New(config)
		if err != nil || s.Wrap == nil {
			return provider, err
		}
		return s.Wrap(provider.(Provider)), nil
	}})
}

// Args run the named controllers on this cloud.
func (s *Scene) Args(controllers string, more ...string) []string {
	return append([]string{
		"--cloud-provider=" + local.Name, "--cloud-config=" + s.Cloud.ConfigPath,
		"--cluster-cidr=10.244.0.0/16,fd00:244::/56", "--controllers=" + controllers,
	}, more...)
}

// Run starts a cloud manager with those controllers.
func (s *Scene) Run(controllers string, args ...string) *looptest.Process {
	s.t.Helper()
	return s.Start(s.Command, s.Args(controllers, args...)...)
}

// Scenario is for looptest.KillAtEveryWrite.
func (s *Scene) Scenario(done func() error, controllers string, args ...string) looptest.Scenario {
	return looptest.Scenario{Command: s.Command, Args: s.Args(controllers, args...), Done: done}
}

// AssertAtRest is Process.AssertAtRest, and also fails on any write to the cloud.
func (s *Scene) AssertAtRest(p *looptest.Process, periodicSyncs int) *looptest.Process {
	s.t.Helper()
	p.Settle()
	before := s.Cloud.Calls(s.t)
	p = p.AssertAtRest(periodicSyncs)
	if after := s.Cloud.Calls(s.t); after.Writes() != before.Writes() {
		s.t.Errorf("cloud writes at rest: calls went from %v to %v", before, after)
	}
	return p
}

// Metric sums the series that start with prefix. Counters carry on from one
// manager of a test binary to the next.
func (s *Scene) Metric(p *looptest.Process, prefix string) (sum float64) {
	s.t.Helper()
	for line := range strings.Lines(looptest.Must(p.Get("/metrics"))(s.t)) {
		if strings.HasPrefix(line, prefix) {
			fields := strings.Fields(line)
			sum += looptest.Must(strconv.ParseFloat(fields[len(fields)-1], 64))(s.t)
		}
	}
	return sum
}

// WaitForMetric waits until Metric gives this value.
func (s *Scene) WaitForMetric(p *looptest.Process, prefix string, want float64) {
	s.t.Helper()
	s.Eventually(fmt.Sprint(prefix, " is ", want), func() error { return Same(s.Metric(p, prefix), want) })
}

// AssertEvent waits for an event whose message has all these phrases.
func (s *Scene) AssertEvent(object, reason string, phrases ...string) {
	s.t.Helper()
	s.Eventually(fmt.Sprintf("%s has a %s event that says %q", object, reason, phrases), func() error {
		var seen []string
		for _, event := range s.Events(object) {
			if event.Reason == reason && !slices.ContainsFunc(phrases, func(p string) bool { return !strings.Contains(event.Message, p) }) {
				return nil
			}
			seen = append(seen, event.Reason+": "+event.Message)
		}
		return fmt.Errorf("it has %q", seen)
	})
}

// Same is for Eventually. It takes nil and empty as equal.
func Same[T any](got, want T) error {
	if !equality.Semantic.DeepEqual(got, want) {
		return fmt.Errorf("got %+v, want %+v", got, want)
	}
	return nil
}
