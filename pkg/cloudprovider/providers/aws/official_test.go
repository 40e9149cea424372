//go:build official

package aws

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/tropopause/tropopause/internal/cloudlooptest"
	"github.com/tropopause/tropopause/internal/looptest"
	"github.com/tropopause/tropopause/internal/officialtest"
	"github.com/tropopause/tropopause/internal/process"
)

// officialAccount is that of the official chart. Both managers run as it.
const officialAccount = "cloud-controller-manager"

// Both managers report the end of their work on a Service by these events.
const (
	ensured = "EnsuredLoadBalancer"
	updated = "UpdatedLoadBalancer"
)

// contest is a stage for both managers.
type contest struct {
	*stage
	program, log string
}

func newContest(t *testing.T) *contest {
	program := officialtest.Program(t, officialtest.AWS)
	c := &contest{stage: newStage(t), program: program}
	c.Install(officialAccount, cloudlooptest.AWSRole()...)
	return c
}

// commandLine suits both managers. Without SubnetID the official one would need instance metadata.
func (c *contest) commandLine(configLines []string, flags ...string) []string {
	config := c.cloud.Config(append([]string{"SubnetID = " + c.cloud.Subnets[0]}, configLines...)...)
	return append(c.flags(config), flags...)
}

// alone runs one controller, and waits for no lease.
func (c *contest) alone(controller string, flags ...string) []string {
	return c.commandLine(nil, append(flags, "--controllers="+controller, "--leader-elect=false")...)
}

func (c *contest) startOfficial(args ...string) (stop func()) {
	log := filepath.Join(c.T.TempDir(), "log")
	child := looptest.Must(process.Start(process.Command{
		Name: "the official manager", Path: c.program, Log: log, Env: c.Environment,
		Args: append([]string{c.Kubeconfig(officialAccount), "--secure-port=0"}, args...),
	}))(c.T)
	c.log = log
	stop = func() {
		c.Check(child.Err())
		c.Check(child.Stop())
	}
	c.T.Cleanup(func() {
		if c.T.Failed() {
			c.T.Logf("the official manager's log:\n%s", looptest.Must(os.ReadFile(log))(c.T))
		}
		stop()
	})
	return stop
}

// startOurs makes no sweep unless the arguments ask for it, since the official manager has none.
func (c *contest) startOurs(args ...string) (stop func()) {
	stopAndRead := c.Manage(officialAccount, append([]string{"--cloud-sweep-period=1h"}, args...)...)
	return func() { stopAndRead() }
}

func (c *contest) waitForOfficialLog(phrase string) {
	c.T.Helper()
	c.Eventually("the official manager logs "+phrase, func() error {
		return cloudlooptest.Same(strings.Contains(string(looptest.Must(os.ReadFile(c.log))(c.T)), phrase), true)
	})
}

func (c *contest) countEvents(object, reason string) (n int32) {
	for _, event := range c.Events(object) {
		if event.Reason == reason {
			n += max(event.Count, 1)
		}
	}
	return n
}

// await acts, and waits until each Service has had the event once more.
func (c *contest) await(reason string, services []string, act func()) {
	c.T.Helper()
	before := map[string]int32{}
	for _, name := range services {
		before[name] = c.countEvents(name, reason)
	}
	act()
	for _, name := range services {
		c.Eventually(name+" has a new event "+reason, func() error {
			if c.countEvents(name, reason) == before[name] {
				return fmt.Errorf("its warnings are %q", c.warnings(name))
			}
			return nil
		})
	}
}

func (c *contest) warnings(objects ...string) (messages []string) {
	for _, object := range objects {
		for _, event := range c.Events(object) {
			if event.Type == v1.EventTypeWarning {
				messages = append(messages, object+": "+event.Message)
			}
		}
	}
	return messages
}

func (c *contest) deleteServices(names ...string) {
	c.T.Helper()
	for _, name := range names {
		c.Services.Delete(name)
	}
	for _, name := range names {
		c.Eventually(name+" is gone", c.Services.Gone(name))
	}
}

func movePort(service *v1.Service) {
	// The API server picks another node port.
	service.Spec.Ports[0].Name, service.Spec.Ports[0].Port, service.Spec.Ports[0].NodePort = "moved", 8080, 0
}
