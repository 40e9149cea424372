// Package ebs makes, attaches, grows and deletes EBS volumes for the volume loop.
//
// No call waits for EC2: one whose work is under way returns a RetryError. EC2's reads
// can lag its writes, so a read that shows nothing is believed only once it has done so
// for readLag. What the package remembers only saves calls and waiting: after a restart
// it waits again, and comes to the same end.
package ebs

import (
	"fmt"
	"time"

	"k8s.io/cloud-provider/api"

	"github.com/tropopause/tropopause/pkg/cloudprovider"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/account"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/instances"
)

// Driver is the CSI driver name.
const Driver = "ebs.tropopause.dev"

const (
	// readLag is the longest that reads are taken to be behind a write.
	readLag = time.Minute
	// poll is how soon to look again at work that takes a few seconds.
	poll = time.Second
	gib  = 1 << 30
)

// Disks are one cluster's EBS volumes. Calls for different disks may run at once.
type Disks struct {
	account   *account.Account
	instances *instances.Directory
	now       func() time.Time
	lag       time.Duration

	byID, byName *finder
	creations    creations
	devices      devices
	watches      stopwatches
}

var (
	_ cloudprovider.Volumes        = (*Disks)(nil)
	_ cloudprovider.VolumeExpander = (*Disks)(nil)
)

// New makes no call.
func New(a *account.Account, directory *instances.Directory) *Disks {
	d := &Disks{account: a, instances: directory, now: time.Now, lag: readLag}
	d.byID = newFinder("volume-id", func(v *disk) string { return v.id }, d.describe)
	d.byName = newFinder("tag:"+nameTag, func(v *disk) string { return v.tags[nameTag] }, d.describe)
	return d
}

// AssumeReadLag replaces readLag, before the first call, for a test whose reads lag less.
func (d *Disks) AssumeReadLag(lag time.Duration) { d.lag = lag }

// VolumeDriver returns Driver.
func (*Disks) VolumeDriver() string { return Driver }

// later says that work is under way.
func later(delay time.Duration, format string, args ...any) error {
	return api.NewRetryError(fmt.Sprintf(format, args...), delay)
}
