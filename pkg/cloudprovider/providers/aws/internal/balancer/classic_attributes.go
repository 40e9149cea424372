package balancer

import (
	"cmp"
	"context"
	"fmt"

	"github.com/aws/aws-sdk-go-v2/aws"
	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing"
	elbtypes "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing/types"
	"k8s.io/utils/ptr"
)

const defaultIdleTimeout = 60

// A classic balancer's attributes, as plans name them.
const (
	accessLog          = "access log"
	connectionDraining = "connection draining"
	idleTimeout        = "idle timeout"
	crossZone          = "cross-zone balancing"
)

// setClassicAttributes sends only those that differ. What AWS does not report is at its default.
func (d *decider) setClassicAttributes() {
	var (
		wanted   elbtypes.LoadBalancerAttributes
		names    []string
		seen     = d.seen.classicAttributes
		log      = ptr.Deref(seen.AccessLog, elbtypes.AccessLog{})
		draining = ptr.Deref(seen.ConnectionDraining, elbtypes.ConnectionDraining{})
		idle     = ptr.Deref(ptr.Deref(seen.ConnectionSettings, elbtypes.ConnectionSettings{}).IdleTimeout, defaultIdleTimeout)
	)
	differs := func(annotated int32, seen *int32) bool { return annotated != 0 && annotated != aws.ToInt32(seen) }
	if logging := d.AccessLog && d.LogBucket != ""; logging != log.Enabled && d.AccessLog == logging ||
		logging && (aws.ToString(log.S3BucketName) != d.LogBucket || aws.ToString(log.S3BucketPrefix) != d.LogPrefix || differs(d.LogInterval, log.EmitInterval)) {
		names, wanted.AccessLog = append(names, accessLog), &elbtypes.AccessLog{Enabled: logging}
		if logging {
			wanted.AccessLog.S3BucketName, wanted.AccessLog.S3BucketPrefix, wanted.AccessLog.EmitInterval = &d.LogBucket, &d.LogPrefix, orNil(d.LogInterval)
		}
	}
	if d.Draining != draining.Enabled || d.Draining && differs(d.DrainTimeout, draining.Timeout) {
		names, wanted.ConnectionDraining = append(names, connectionDraining), &elbtypes.ConnectionDraining{Enabled: d.Draining, Timeout: orNil(d.DrainTimeout)}
	}
	if timeout := cmp.Or(d.IdleTimeout, defaultIdleTimeout); timeout != idle {
		names, wanted.ConnectionSettings = append(names, idleTimeout), &elbtypes.ConnectionSettings{IdleTimeout: &timeout}
	}
	if d.CrossZone != ptr.Deref(seen.CrossZoneLoadBalancing, elbtypes.CrossZoneLoadBalancing{}).Enabled {
		names, wanted.CrossZoneLoadBalancing = append(names, crossZone), &elbtypes.CrossZoneLoadBalancing{Enabled: d.CrossZone}
	}
	if len(names) > 0 {
		s := step{Summary: "set the balancer's " + brief(names)}
		s.Old, s.New = classicAttributesText(seen, names), classicAttributesText(wanted, names)
		d.add(s, func(ctx context.Context, r *run) error {
			return errOf(r.Classic.ModifyLoadBalancerAttributes(ctx, &elb.ModifyLoadBalancerAttributesInput{LoadBalancerName: &d.name, LoadBalancerAttributes: &wanted}))
		})
	}
}

func classicAttributesText(a elbtypes.LoadBalancerAttributes, names []string) string {
	values := map[string]string{
		accessLog: "off", connectionDraining: "off", crossZone: "off",
		idleTimeout: fmt.Sprintf("%ds", ptr.Deref(ptr.Deref(a.ConnectionSettings, elbtypes.ConnectionSettings{}).IdleTimeout, defaultIdleTimeout)),
	}
	if log := a.AccessLog; log != nil && log.Enabled {
		values[accessLog] = fmt.Sprintf("s3://%s/%s", aws.ToString(log.S3BucketName), aws.ToString(log.S3BucketPrefix))
		if log.EmitInterval != nil {
			values[accessLog] += fmt.Sprintf(" every %dm", *log.EmitInterval)
		}
	}
	if draining := a.ConnectionDraining; draining != nil && draining.Enabled {
		values[connectionDraining] = "on"
		if draining.Timeout != nil {
			values[connectionDraining] = fmt.Sprintf("%ds", *draining.Timeout)
		}
	}
	if a.CrossZoneLoadBalancing != nil && a.CrossZoneLoadBalancing.Enabled {
		values[crossZone] = "on"
	}
	return pairsText(values, names)
}
