package tagging

import (
	"crypto/md5"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/pflag"
	"golang.org/x/time/rate"

	"github.com/tropopause/tropopause/internal/cloud"
)

// batchSize is how many calls are offered to the provider at once, for it to merge.
const batchSize = 50

// options are the flags of the official AWS manager's loop.
type options struct {
	tags      map[string]string
	resources []string
	rate      float64
	burst     int
	workers   int32
	batching  bool
}

func (o *options) addFlags(fs *pflag.FlagSet) {
	fs.StringToStringVar(&o.tags, "tags", nil, "Tags for the Nodes' instances, as KEY=VALUE,KEY=VALUE. The loop requires it.")
	fs.StringArrayVar(&o.resources, "resources", nil, "What to tag. The loop requires it, and the only value is instance.")
	fs.Float64Var(&o.rate, "tagging-controller-rate-limit", 0, "Most instances tagged or untagged in a second. There is no limit if this or the burst is 0.")
	fs.IntVar(&o.burst, "tagging-controller-burst-limit", 0, "Instances that may be tagged or untagged before that rate applies.")
	fs.Int32Var(&o.workers, "tagging-controller-concurrent-node-syncs", 0, "Instances tagged at once. 0 means 1, or 50 with batching.")
	fs.BoolVar(&o.batching, "tagging-controller-enable-batching", false, "Tag 50 instances at once by default, so that the provider can merge the calls.")
}

func (o *options) validate() error {
	problems := []error{cloud.WorkerCount("--tagging-controller-concurrent-node-syncs", o.workers)}
	check := func(ok bool, format string, args ...any) {
		if !ok {
			problems = append(problems, fmt.Errorf(format, args...))
		}
	}
	check(len(o.tags) > 0, "--tags is required by the tagging controller: give it as --tags=env=prod,team=a")
	for key, value := range o.tags {
		check(strings.TrimSpace(key) != "", "--tags has the value %q with no key: write each tag as KEY=VALUE", value)
	}
	check(len(o.resources) > 0, "--resources is required by the tagging controller: give --resources=instance")
	for _, resource := range o.resources {
		check(resource == "instance", "--resources %q cannot be tagged: give --resources=instance", resource)
	}
	check(o.rate >= 0, "--tagging-controller-rate-limit is %v: give a positive number, or 0 for no limit", o.rate)
	check(o.burst >= 0, "--tagging-controller-burst-limit is %d: give a positive number, or 0 for no limit", o.burst)
	return errors.Join(problems...)
}

func (o *options) concurrency() int {
	if o.workers == 0 && o.batching {
		return batchSize
	}
	return max(int(o.workers), 1)
}

func (o *options) limiter() *rate.Limiter {
	if o.rate == 0 || o.burst == 0 {
		return rate.NewLimiter(rate.Inf, 0)
	}
	return rate.NewLimiter(rate.Limit(o.rate), o.burst)
}

// marker stands for the tags in a Node's label. The official AWS manager computes the
// same, so a swap in either direction tags nothing again.
func (o *options) marker() string {
	var pairs []string
	for key, value := range o.tags {
		pairs = append(pairs, key+"="+value)
	}
	slices.Sort(pairs)
	sum := md5.Sum([]byte(strings.Join(pairs, ",")))
	return hex.EncodeToString(sum[:])
}
