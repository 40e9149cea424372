package annotation

import "github.com/tropopause/tropopause/internal/setting"

// declaration is one annotation.
type declaration struct {
	// name is the key less Prefix.
	name string
	// only is empty if both kinds of balancer have the setting.
	only Kind
	// misplaced says what it is to find the annotation on the other kind.
	misplaced setting.Severity
	value     setting.Type
	fallback  string
	meaning   string
}

// declarations binds every annotation to its field of s.
func declarations(s *Settings) []declaration {
	probeProtocols, longestTimeout := []string{"TCP", "HTTP", "HTTPS", "SSL"}, setting.Number(&s.Probe.Timeout, 2, 60)
	if s.Kind == Network {
		probeProtocols, longestTimeout = probeProtocols[:3], setting.OutOfRangeIs(setting.Doubt, setting.Number(&s.Probe.Timeout, 2, 120))
	}
	return []declaration{
		{
			name: "type", value: balancerType(), fallback: "classic",
			meaning: "`nlb` is a network balancer. `external` and `nlb-ip` leave the Service to another controller. The kind cannot change.",
		},
		{
			name: "internal", value: internal(&s.Internal), fallback: "false",
			meaning: "Any value but `false` or an empty one gives the balancer private addresses. It cannot change.",
		},
		{
			name: "subnets", value: required(setting.List(&s.Subnets, "subnet ids or names", nil)), fallback: "discovered",
			meaning: "At most one for each zone. A name is a subnet's `Name` tag.",
		},
		{
			name: "additional-resource-tags", value: tags(&s.Tags),
			meaning: "Tags for the balancer and for its security group, target groups and listeners.",
		},
		{
			name: "target-node-labels", value: setting.Pairs(&s.NodeLabels), fallback: "all Nodes",
			meaning: "Only Nodes with all these labels are backends. A key with no value matches any value.",
		},
		{
			name: "security-groups", value: setting.List(&s.Groups, "security group ids", nil), fallback: "one is made",
			meaning: "The balancer's groups, which are never edited or deleted. A network balancer heeds it with `NLBSecurityGroupMode = Managed`, or if it is dual-stack.",
		},
		{
			name: "extra-security-groups", only: Classic, misplaced: setting.Failure, value: setting.List(&s.ExtraGroups, "security group ids", prefixed("sg-")),
			meaning: "Further groups, which are never edited or deleted.",
		},
		{name: "ssl-cert", value: certificate(&s.Certificate), meaning: "An ACM or IAM certificate, with which the balancer ends TLS on its TCP ports."},
		{name: "ssl-ports", value: tlsPorts(&s.TLSPorts), fallback: "*", meaning: "The ports that use the certificate."},
		{name: "ssl-negotiation-policy", value: setting.Text(&s.TLSPolicy), fallback: "AWS's", meaning: "The TLS policy. Removing the annotation keeps the last one."},
		{
			name: "backend-protocol", value: backendProtocol(s), fallback: "tcp",
			meaning: "What the pods speak. A network balancer heeds only `ssl`, and only on its TLS ports.",
		},
		{
			name: "proxy-protocol", only: Classic, value: star(&s.ProxyProtocol), fallback: "off",
			meaning: "Sends the PROXY header. For a network balancer, set `" + ProxyProtocolV2 + "` in `target-group-attributes`.",
		},
		{name: "access-log-enabled", value: setting.Boolean(&s.AccessLog), fallback: "false", meaning: "Writes access logs to S3."},
		{name: "access-log-s3-bucket-name", value: setting.Text(&s.LogBucket), meaning: "The bucket for access logs."},
		{name: "access-log-s3-bucket-prefix", value: setting.Text(&s.LogPrefix), meaning: "The folder in that bucket."},
		{name: "access-log-emit-interval", only: Classic, value: either(&s.LogInterval, 5, 60), fallback: "AWS's", meaning: "Minutes between log files."},
		{name: "connection-draining-enabled", only: Classic, value: setting.Boolean(&s.Draining), fallback: "false", meaning: "Lets connections to a removed backend finish."},
		{name: "connection-draining-timeout", only: Classic, value: setting.Number(&s.DrainTimeout, 1, 3600), fallback: "AWS's", meaning: "Seconds for which they may."},
		{name: "connection-idle-timeout", only: Classic, value: setting.Number(&s.IdleTimeout, 1, 4000), fallback: "60", meaning: "Seconds until an idle connection is closed."},
		{name: "cross-zone-load-balancing-enabled", value: setting.Boolean(&s.CrossZone), fallback: "false", meaning: "Sends traffic to backends in other zones too."},
		{
			name: "healthcheck-protocol", value: setting.OneOf(&s.Probe.Protocol, probeProtocols...), fallback: "by traffic policy",
			meaning: "`SSL` is for classic balancers.",
		},
		{name: "healthcheck-port", value: probePort(&s.Probe.Port), fallback: "by traffic policy", meaning: "For a classic balancer, `traffic-port` is the first node port."},
		{name: "healthcheck-path", value: setting.Text(&s.Probe.Path), fallback: "by traffic policy", meaning: "For HTTP and HTTPS. It starts with `/`."},
		{name: "healthcheck-interval", value: setting.Number(&s.Probe.Interval, 5, 300), fallback: "by traffic policy", meaning: "Seconds between probes."},
		{
			name: "healthcheck-timeout", value: longestTimeout, fallback: "by kind",
			meaning: "Seconds that a probe may take, fewer than the interval. A network balancer takes up to 120.",
		},
		{name: "healthcheck-healthy-threshold", value: setting.Number(&s.Probe.Healthy, 2, 10), fallback: "by traffic policy", meaning: "Probes that must pass in a row."},
		{name: "healthcheck-unhealthy-threshold", value: setting.Number(&s.Probe.Unhealthy, 2, 10), fallback: "by traffic policy", meaning: "Probes that must fail in a row."},
		{
			name: "eip-allocations", only: Network, value: setting.OutOfRangeIs(setting.Doubt, setting.List(&s.ElasticIPs, "allocation ids", prefixed("eipalloc-"))),
			meaning: "One for each subnet, in the order of `subnets` or else of the zones' names. A subnet's address cannot change.",
		},
		{
			name: "private-ipv4-addresses", only: Network, value: setting.OutOfRangeIs(setting.Doubt, setting.List(&s.PrivateIPs, "IPv4 addresses", ipv4)),
			meaning: "The same, for an internal balancer.",
		},
		{
			name: "target-group-attributes", only: Network, misplaced: setting.Failure, value: targetGroupAttributes(&s.TargetGroupAttributes),
			meaning: "`" + PreserveClientIP + "` and `" + ProxyProtocolV2 + "`, each `true` or `false`. Removing one keeps its last value.",
		},
	}
}
