package balancer

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing"
	elbv2 "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	gocmp "github.com/google/go-cmp/cmp"
)

// picture is the account as an admin sees it, a fact to a line. It uses none of the code
// under test, and leaves out the empty groups that the scene began with.
func (s *scene) picture() (lines []string) {
	s.t.Helper()
	say := func(format string, args ...any) {
		lines = append(lines, strings.TrimSpace(fmt.Sprintf(format, args...)))
	}
	s.pictureGroups(say)
	s.pictureClassic(say)
	s.pictureNetwork(say)
	slices.Sort(lines)
	return lines
}

func (s *scene) named(ids ...string) string {
	var names []string
	for _, id := range ids {
		names = append(names, cmp.Or(s.aliases[id], id))
	}
	slices.Sort(names)
	return strings.Join(names, ",")
}

func (s *scene) securityGroups() []ec2types.SecurityGroup {
	s.t.Helper()
	return must(s.EC2.DescribeSecurityGroups(s.t.Context(), &ec2.DescribeSecurityGroupsInput{Filters: s.inVPC()}))(s).SecurityGroups
}

func (s *scene) groupNamed(name string) ec2types.SecurityGroup {
	s.t.Helper()
	groups := s.securityGroups()
	i := slices.IndexFunc(groups, func(g ec2types.SecurityGroup) bool { return *g.GroupName == name })
	if i < 0 {
		s.t.Fatalf("there is no group %s", name)
	}
	return groups[i]
}

func (s *scene) pictureGroups(say func(string, ...any)) {
	groups := s.securityGroups()
	for _, g := range groups {
		s.aliases[*g.GroupId] = *g.GroupName
		if strings.HasPrefix(*g.GroupName, "k8s-balancers-") {
			s.aliases[*g.GroupId] = "shared"
		}
	}
	for _, g := range groups {
		name := s.named(*g.GroupId)
		if name != "default" && name != "nodes" {
			say("group %s", name)
		}
		for _, p := range g.IpPermissions {
			what := fmt.Sprintf("%s/%d", *p.IpProtocol, aws.ToInt32(p.FromPort))
			if *p.IpProtocol == "-1" {
				what = "all"
			}
			for _, r := range p.IpRanges {
				say("%s admits %s from %s %s", name, what, *r.CidrIp, aws.ToString(r.Description))
			}
			for _, r := range p.Ipv6Ranges {
				say("%s admits %s from %s %s", name, what, *r.CidrIpv6, aws.ToString(r.Description))
			}
			for _, r := range p.UserIdGroupPairs {
				if name != "default" {
					say("%s admits %s from %s", name, what, s.named(*r.GroupId))
				}
			}
		}
	}
}

func (s *scene) pictureClassic(say func(string, ...any)) {
	for _, b := range must(s.Classic.DescribeLoadBalancers(s.t.Context(), &elb.DescribeLoadBalancersInput{}))(s).LoadBalancerDescriptions {
		say("classic %s %s in %s with %s", *b.LoadBalancerName, cmp.Or(aws.ToString(b.Scheme), "internet-facing"), s.named(b.Subnets...), s.named(b.SecurityGroups...))
		for _, d := range b.ListenerDescriptions {
			l := d.Listener
			say("listener %s/%d to %s/%d %s%s", *l.Protocol, l.LoadBalancerPort, *l.InstanceProtocol, *l.InstancePort, lastPart(l.SSLCertificateId), strings.Join(append([]string{""}, d.PolicyNames...), " "))
		}
		if h := b.HealthCheck; h != nil && h.Target != nil {
			say("probe %s every %d within %d, %d up, %d down", *h.Target, *h.Interval, *h.Timeout, *h.HealthyThreshold, *h.UnhealthyThreshold)
		}
		for _, backend := range b.BackendServerDescriptions {
			for _, policy := range backend.PolicyNames {
				say("node port %d has %s", *backend.InstancePort, policy)
			}
		}
		for _, i := range b.Instances {
			say("target %s", s.named(*i.InstanceId))
		}
	}
}

func lastPart(arn *string) string {
	text := aws.ToString(arn)
	return text[strings.LastIndex(text, "/")+1:]
}

func (s *scene) pictureNetwork(say func(string, ...any)) {
	ctx := s.t.Context()
	for _, g := range must(s.Network.DescribeTargetGroups(ctx, &elbv2.DescribeTargetGroupsInput{}))(s).TargetGroups {
		s.aliases[*g.TargetGroupArn] = fmt.Sprintf("%s/%d", g.Protocol, *g.Port)
		path := aws.ToString(g.HealthCheckPath)
		if g.HealthCheckProtocol == "TCP" {
			path = ""
		}
		say("target group %s for %s", *g.TargetGroupName, s.named(*g.TargetGroupArn))
		say("probe %s:%s%s every %d within %d, %d up, %d down", g.HealthCheckProtocol, *g.HealthCheckPort, path,
			*g.HealthCheckIntervalSeconds, *g.HealthCheckTimeoutSeconds, *g.HealthyThresholdCount, *g.UnhealthyThresholdCount)
		for _, t := range must(s.Network.DescribeTargetHealth(ctx, &elbv2.DescribeTargetHealthInput{TargetGroupArn: g.TargetGroupArn}))(s).TargetHealthDescriptions {
			say("target %s", s.named(*t.Target.Id))
		}
	}
	for _, b := range must(s.Network.DescribeLoadBalancers(ctx, &elbv2.DescribeLoadBalancersInput{}))(s).LoadBalancers {
		var subnets []string
		for _, zone := range b.AvailabilityZones {
			subnets = append(subnets, *zone.SubnetId)
			for _, a := range zone.LoadBalancerAddresses {
				say("address %s%s in %s", aws.ToString(a.AllocationId), aws.ToString(a.PrivateIPv4Address), s.named(*zone.SubnetId))
			}
		}
		say("network %s %s %s in %s with %s", *b.LoadBalancerName, cmp.Or(b.Scheme, "internet-facing"), b.IpAddressType, s.named(subnets...), cmp.Or(s.named(b.SecurityGroups...), "no group"))
		for _, l := range must(s.Network.DescribeListeners(ctx, &elbv2.DescribeListenersInput{LoadBalancerArn: b.LoadBalancerArn}))(s).Listeners {
			tls := ""
			if l.Protocol == "TLS" {
				tls = lastPart(l.Certificates[0].CertificateArn) + " " + aws.ToString(l.SslPolicy)
			}
			say("listener %s/%d to %s %s", l.Protocol, *l.Port, s.named(*l.DefaultActions[0].TargetGroupArn), tls)
		}
	}
}

// wantExactly compares the whole account.
func (s *scene) wantExactly(lines ...string) {
	s.t.Helper()
	if diff := gocmp.Diff(slices.Sorted(slices.Values(lines)), s.picture()); diff != "" {
		s.t.Errorf("the account differs (-want +got):\n%s", diff)
	}
}

func (s *scene) wantNothingLeft() {
	s.t.Helper()
	s.wantExactly()
}

// want takes patterns that some line must match, or with a leading ! that none may.
func (s *scene) want(patterns ...string) {
	s.t.Helper()
	picture := s.picture()
	for _, pattern := range patterns {
		expression, unwanted := strings.CutPrefix(pattern, "!")
		if slices.ContainsFunc(picture, regexp.MustCompile(expression).MatchString) == unwanted {
			s.t.Errorf("%q does not hold of:\n%s", pattern, strings.Join(picture, "\n"))
		}
	}
}

func (s *scene) networkARN() string {
	s.t.Helper()
	return *must(s.Network.DescribeLoadBalancers(s.t.Context(), &elbv2.DescribeLoadBalancersInput{Names: []string{webBalancer}}))(s).LoadBalancers[0].LoadBalancerArn
}

func (s *scene) listenerARNs() (arns []string) {
	s.t.Helper()
	for _, l := range must(s.Network.DescribeListeners(s.t.Context(), &elbv2.DescribeListenersInput{LoadBalancerArn: new(s.networkARN())}))(s).Listeners {
		arns = append(arns, *l.ListenerArn)
	}
	return arns
}

// tagsByPiece returns the tags of webService's resources.
func (s *scene) tagsByPiece() map[string]map[string]string {
	s.t.Helper()
	ctx, all := s.t.Context(), map[string]map[string]string{}
	set := func(piece string, key, value *string) {
		if all[piece] == nil {
			all[piece] = map[string]string{}
		}
		all[piece][*key] = aws.ToString(value)
	}
	for _, g := range s.securityGroups() {
		for _, tag := range g.Tags {
			if *g.GroupName == webClassicSG || *g.GroupName == webNetworkSG {
				set("group", tag.Key, tag.Value)
			}
		}
	}
	groups := must(s.Network.DescribeTargetGroups(ctx, &elbv2.DescribeTargetGroupsInput{}))(s).TargetGroups
	if len(groups) == 0 {
		for _, tag := range must(s.Classic.DescribeTags(ctx, &elb.DescribeTagsInput{LoadBalancerNames: []string{webBalancer}}))(s).TagDescriptions[0].Tags {
			set("balancer", tag.Key, tag.Value)
		}
		return all
	}
	pieces := map[string]string{s.networkARN(): "balancer", *groups[0].TargetGroupArn: "target group", s.listenerARNs()[0]: "listener"}
	for arn, piece := range pieces {
		for _, tag := range must(s.Network.DescribeTags(ctx, &elbv2.DescribeTagsInput{ResourceArns: []string{arn}}))(s).TagDescriptions[0].Tags {
			set(piece, tag.Key, tag.Value)
		}
	}
	return all
}
