package nodelifecycle

import (
	"errors"
	"fmt"
	"time"

	"github.com/spf13/pflag"
)

type options struct {
	monitorPeriod, grace, startupGrace time.Duration
	rate, secondaryRate                float32
	unhealthyShare                     float32
	largeZone                          int32
}

func (o *options) addFlags(flags *pflag.FlagSet) {
	flags.DurationVar(&o.monitorPeriod, "node-monitor-period", 5*time.Second,
		"How often the heartbeats of nodes and the health of zones are checked.")
	flags.DurationVar(&o.grace, "node-monitor-grace-period", 50*time.Second,
		"How long a node may be silent before its conditions become Unknown. Allow for several missed heartbeats.")
	flags.DurationVar(&o.startupGrace, "node-startup-grace-period", time.Minute,
		"How long a node that has never posted a Ready condition may be silent.")
	flags.Float32Var(&o.rate, "node-eviction-rate", 0.1,
		"Failed nodes per second, in each zone, that get the taint which evicts their pods. 0 means none.")
	flags.Float32Var(&o.secondaryRate, "secondary-node-eviction-rate", 0.01,
		"The eviction rate in a large zone that is unhealthy.")
	flags.Float32Var(&o.unhealthyShare, "unhealthy-zone-threshold", 0.55,
		"A zone is unhealthy when this share of its nodes, and at least 3, are not ready.")
	flags.Int32Var(&o.largeZone, "large-cluster-size-threshold", 50,
		"A zone with more nodes than this is large. In a smaller one, evictions stop while it is unhealthy.")
}

func (o *options) validate() error {
	var problems []error
	require := func(ok bool, flag string, value any, remedy string) {
		if !ok {
			problems = append(problems, fmt.Errorf("--%s is %v: use %s", flag, value, remedy))
		}
	}
	require(o.monitorPeriod > 0, "node-monitor-period", o.monitorPeriod, "a positive period, such as 5s")
	require(o.grace > 0, "node-monitor-grace-period", o.grace, "a positive period, such as 50s")
	require(o.startupGrace > 0, "node-startup-grace-period", o.startupGrace, "a positive period, such as 1m")
	require(o.rate >= 0, "node-eviction-rate", o.rate, "0 or more")
	require(o.secondaryRate >= 0, "secondary-node-eviction-rate", o.secondaryRate, "0 or more")
	require(o.unhealthyShare >= 0, "unhealthy-zone-threshold", o.unhealthyShare, "a share such as 0.55")
	require(o.largeZone >= 0, "large-cluster-size-threshold", o.largeZone, "0 or more")
	return errors.Join(problems...)
}
