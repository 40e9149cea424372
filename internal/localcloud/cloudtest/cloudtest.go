// Package cloudtest gives a test a local cloud of its own.
package cloudtest

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/tropopause/tropopause/internal/localcloud"
	"github.com/tropopause/tropopause/internal/localcloud/cloudapi"
)

// ClusterID is the cluster that the provider config names.
const ClusterID = "test"

// Cloud is a running cloud that stops when its test ends.
type Cloud struct {
	*localcloud.Cloud
	// Dir is the cloud's folder.
	Dir string
	// Admin sees the truth: its calls meet no faults and are not counted.
	Admin *cloudapi.Client
	// ConfigPath is a config file for the local provider.
	ConfigPath string
}

// Start creates an empty cloud.
func Start(t testing.TB) *Cloud {
	t.Helper()
	return StartWith(t, localcloud.Options{})
}

// StartWith creates an empty cloud with the given options.
func StartWith(t testing.TB, options localcloud.Options) *Cloud {
	t.Helper()
	root := t.TempDir()
	c := &Cloud{Dir: filepath.Join(root, "cloud"), ConfigPath: filepath.Join(root, "provider.yaml")}
	var err error
	if c.Cloud, err = localcloud.Create(t.Context(), c.Dir, options); err != nil {
		t.Fatal(err)
	}
	c.Admin = c.Client()
	t.Cleanup(func() {
		c.Admin.Close()
		if err := c.Close(); err != nil {
			t.Errorf("closing the cloud: %v", err)
		}
	})
	if err := c.WriteProviderConfig(c.ConfigPath, ClusterID); err != nil {
		t.Fatal(err)
	}
	return c
}

// Restart closes the cloud, unless it is closed, and opens it again.
func (c *Cloud) Restart(t testing.TB) {
	t.Helper()
	if err := c.Close(); err != nil {
		t.Fatal(err)
	}
	c.Admin.Close()
	reopened, err := localcloud.Open(t.Context(), c.Dir)
	if err != nil {
		t.Fatal(err)
	}
	c.Cloud = reopened
}

// Config opens the provider config, for a provider's factory to read.
func (c *Cloud) Config(t testing.TB) *os.File {
	t.Helper()
	file, err := os.Open(c.ConfigPath)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { file.Close() })
	return file
}

// AddInstance creates a running instance.
func (c *Cloud) AddInstance(t testing.TB, name, zone string) cloudapi.Instance {
	t.Helper()
	instance, err := c.Admin.CreateInstance(t.Context(), cloudapi.InstanceSpec{Name: name, Zone: zone})
	if err != nil {
		t.Fatal(err)
	}
	return instance
}

// SetState starts, stops or terminates an instance.
func (c *Cloud) SetState(t testing.TB, instance cloudapi.Instance, state cloudapi.InstanceState) {
	t.Helper()
	if err := c.Admin.SetInstanceState(t.Context(), instance.ID, state); err != nil {
		t.Fatal(err)
	}
}

// Inject makes the cloud misbehave towards providers.
func (c *Cloud) Inject(t testing.TB, fault cloudapi.Fault) {
	t.Helper()
	if err := c.Admin.AddFault(t.Context(), fault); err != nil {
		t.Fatal(err)
	}
}

// Heal ends every fault.
func (c *Cloud) Heal(t testing.TB) {
	t.Helper()
	if err := c.Admin.ClearFaults(t.Context()); err != nil {
		t.Fatal(err)
	}
}

// Calls returns the counts of the providers' calls so far.
func (c *Cloud) Calls(t testing.TB) cloudapi.Calls {
	t.Helper()
	calls, err := c.Admin.Calls(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	return calls
}
