// Package cloud is how the cloud loops reach a provider. Every call goes through
// it and so gets a deadline, a metric, protection from a panic and a share of one
// brake for throttling. It also hides the difference between the older and newer
// instance interfaces, and holds the settings that the loops have in common.
package cloud

import (
	"errors"
	"fmt"
	"time"

	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	upstream "k8s.io/cloud-provider"

	"github.com/tropopause/tropopause/internal/manager"
	"github.com/tropopause/tropopause/pkg/cloudprovider"
)

// Cloud is one provider and the flags that apply to it. Loops are declared with
// it before either is known, and may use it from Setup on.
type Cloud struct {
	// SweepPeriod is how often the loops compare all that they own with what they want.
	SweepPeriod time.Duration

	clusterName               string
	readTimeout, writeTimeout time.Duration
	nodeSelector              string

	provider   upstream.Interface
	selector   labels.Selector
	brake      brake
	fleet      fleetReader
	clusterUID types.UID
	// journal is nil but in a rehearsal.
	journal *Journal
	// patient has calls wait out throttling.
	patient bool
}

// AddFlags declares the flags that the cloud loops share.
func (c *Cloud) AddFlags(fs *pflag.FlagSet) {
	fs.StringVar(&c.clusterName, "cluster-name", "kubernetes", "Name of the cluster, passed to the provider with every route, balancer and volume call.")
	fs.StringVar(&c.nodeSelector, "node-selector", "", "Label selector for the Nodes that belong to this cloud. Others are never read from the cloud, changed, routed or used as backends.")
	fs.DurationVar(&c.SweepPeriod, "cloud-sweep-period", 5*time.Minute, "How often to look for drift and orphans.")
	fs.DurationVar(&c.readTimeout, "cloud-read-timeout", time.Minute, "Deadline of a provider call that only reads.")
	fs.DurationVar(&c.writeTimeout, "cloud-write-timeout", 10*time.Minute, "Deadline of a provider call that may change the cloud.")
}

// Validate checks those flags.
func (c *Cloud) Validate() error {
	var err error
	if c.selector, err = labels.Parse(c.nodeSelector); err != nil {
		err = fmt.Errorf("--node-selector %q is not a label selector such as cloud=aws: %w", c.nodeSelector, err)
	}
	return errors.Join(err,
		Positive("--cloud-sweep-period", c.SweepPeriod),
		Positive("--cloud-read-timeout", c.readTimeout),
		Positive("--cloud-write-timeout", c.writeTimeout))
}

// Positive checks a flag that is a period or a deadline.
func Positive(flag string, value time.Duration) error {
	if value <= 0 {
		return fmt.Errorf("%s is %s: give a positive duration such as 30s", flag, value)
	}
	return nil
}

// WorkerCount checks a flag whose zero value leaves the number of workers to the loop.
func WorkerCount(flag string, value int32) error {
	if value < 0 || value > manager.MaxConcurrency {
		return fmt.Errorf("%s is %d: give a number from 1 to %d, or 0 for the default", flag, value, manager.MaxConcurrency)
	}
	return nil
}

// Use sets the provider.
func (c *Cloud) Use(provider upstream.Interface) {
	registerMetrics()
	c.provider = provider
	c.fleet = c.newFleetReader()
}

// Name is the provider's.
func (c *Cloud) Name() string { return c.provider.ProviderName() }

// Workers returns the flag's value if it was set, else whenSafe for a provider that
// says it takes concurrent calls, else 1.
func (c *Cloud) Workers(flag int32, whenSafe int) int {
	if flag > 0 {
		return int(flag)
	}
	if _, safe := c.provider.(cloudprovider.ConcurrencySafe); safe {
		return whenSafe
	}
	return 1
}

// SyncTimeout is a deadline for a sync that leaves each of its calls their own.
func (c *Cloud) SyncTimeout() time.Duration { return 3*c.writeTimeout + 5*c.readTimeout + time.Minute }
