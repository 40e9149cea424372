//go:build official

package aws

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing"
	elbv2 "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tropopause/tropopause/internal/cloudlooptest"
	"github.com/tropopause/tropopause/internal/looptest"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/account"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/awstest"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/iam"
)

const (
	managedGroups = "NLBSecurityGroupMode = Managed"
	tagsWarning   = "allow elasticloadbalancing:DescribeTags"
)

// sample is a Service such as clusters have.
type sample struct {
	name        string
	annotations map[string]string
	spec        v1.ServiceSpec
}

func (c *contest) samples() []sample {
	certificate, local := c.cloud.AddCertificate(), v1.ServiceExternalTrafficPolicyLocal
	web := []v1.ServicePort{{Name: "http", Port: 80}, {Name: "https", Port: 443}}
	return []sample{
		{"classic", nil, v1.ServiceSpec{Ports: web[:1]}},
		{"classic-tls", map[string]string{
			"ssl-cert": certificate, "ssl-ports": "https", "backend-protocol": "http", "ssl-negotiation-policy": "ELBSecurityPolicy-TLS-1-2-2017-01",
			"connection-idle-timeout": "120", "connection-draining-enabled": "true", "connection-draining-timeout": "60", "additional-resource-tags": "team=a",
		}, v1.ServiceSpec{Ports: web, LoadBalancerSourceRanges: []string{"192.0.2.0/24", "198.51.100.0/24"}}},
		{"classic-internal", map[string]string{
			"internal": "true", "proxy-protocol": "*", "cross-zone-load-balancing-enabled": "true", "extra-security-groups": c.cloud.AddGroup("extra", nil),
		}, v1.ServiceSpec{Ports: web[:1], ExternalTrafficPolicy: local}},
		{"network", map[string]string{"type": "nlb"}, v1.ServiceSpec{Ports: web[:1]}},
		{"network-local", map[string]string{
			"type": "nlb", "cross-zone-load-balancing-enabled": "true", "additional-resource-tags": "team=a",
		}, v1.ServiceSpec{Ports: web, ExternalTrafficPolicy: local, LoadBalancerSourceRanges: []string{"192.0.2.0/24"}}},
		{"network-udp", map[string]string{
			"type": "nlb", "internal": "true", "subnets": strings.Join(c.cloud.Subnets, ","),
		}, v1.ServiceSpec{Ports: []v1.ServicePort{{Port: 53, Protocol: v1.ProtocolUDP}}}},
		{"network-tls", map[string]string{"type": "nlb", "ssl-cert": certificate}, v1.ServiceSpec{Ports: web[1:]}},
	}
}

// addServices makes one of each sample, and waits for their balancers.
func (c *contest) addServices(prefix string, samples []sample) (names []string) {
	c.T.Helper()
	for _, each := range samples {
		names = append(names, prefix+each.name)
	}
	c.await(ensured, names, func() {
		for i, each := range samples {
			service := &v1.Service{ObjectMeta: metav1.ObjectMeta{Name: names[i]}, Spec: *each.spec.DeepCopy()}
			service.Spec.Type = v1.ServiceTypeLoadBalancer
			for key, value := range each.annotations {
				metav1.SetMetaDataAnnotation(&service.ObjectMeta, annotationPrefix+key, value)
			}
			c.Services.Create(service)
		}
	})
	return names
}

func (c *contest) editServices(names []string, edit func(*v1.Service)) {
	c.T.Helper()
	c.await(ensured, names, func() {
		for _, name := range names {
			c.Services.Edit(name, edit)
		}
	})
}

func (c *contest) addresses(services ...string) (addresses []string) {
	c.T.Helper()
	for _, name := range services {
		c.Eventually(name+" has an address", func() error { return cloudlooptest.Same(len(c.Services.Get(name).Status.LoadBalancer.Ingress), 1) })
		addresses = append(addresses, name+" "+c.json(c.Services.Get(name).Status.LoadBalancer))
	}
	return addresses
}

func (c *contest) json(value any) string { return string(looptest.Must(json.Marshal(value))(c.T)) }

// nodes has their versions too, so that any write shows.
func (c *contest) nodes() (nodes []string) {
	for _, node := range looptest.Must(c.Client.CoreV1().Nodes().List(c.T.Context(), metav1.ListOptions{}))(c.T).Items {
		node.ManagedFields = nil
		nodes = append(nodes, c.json(node))
	}
	return nodes
}

func (c *contest) joinAndRoute(machine awstest.Instance, n int) {
	c.T.Helper()
	c.joinWithRange(machine.PrivateDNSName, n)
	c.Eventually("the Node is initialised and routed", func() error {
		node := c.Nodes.Get(machine.PrivateDNSName)
		routed := slices.ContainsFunc(node.Status.Conditions, func(condition v1.NodeCondition) bool {
			return condition.Type == v1.NodeNetworkUnavailable && condition.Status == v1.ConditionFalse
		})
		if !routed || node.Spec.ProviderID != machine.ProviderID || len(node.Status.Addresses) == 0 {
			return fmt.Errorf("it is %s", c.json(node))
		}
		return nil
	})
}

// balancerParts has a line for each part and setting of a balancer, and each security group and rule.
func (c *contest) balancerParts() []string {
	ctx, t := c.T.Context(), c.T
	parts := slices.DeleteFunc(c.cloud.Contents(), func(line string) bool {
		kind, _, _ := strings.Cut(line, " ")
		return slices.Contains([]string{"tag", "route", "volume", "attachment"}, kind)
	})
	for _, b := range looptest.Must(c.cloud.Classic.DescribeLoadBalancers(ctx, &elb.DescribeLoadBalancersInput{}))(t).LoadBalancerDescriptions {
		reply := looptest.Must(c.cloud.Classic.DescribeLoadBalancerAttributes(ctx, &elb.DescribeLoadBalancerAttributesInput{LoadBalancerName: b.LoadBalancerName}))(t)
		// Any write makes moto repeat the additional attributes, and fill in a timeout that is not in use.
		attributes := reply.LoadBalancerAttributes
		if attributes.AdditionalAttributes = nil; !attributes.ConnectionDraining.Enabled {
			attributes.ConnectionDraining = nil
		}
		parts = append(parts, c.json([]any{b.DNSName, slices.Sorted(slices.Values(b.Subnets)), b.BackendServerDescriptions, attributes}))
	}
	for _, b := range looptest.Must(c.cloud.Network.DescribeLoadBalancers(ctx, &elbv2.DescribeLoadBalancersInput{}))(t).LoadBalancers {
		for _, attribute := range looptest.Must(c.cloud.Network.DescribeLoadBalancerAttributes(ctx, &elbv2.DescribeLoadBalancerAttributesInput{LoadBalancerArn: b.LoadBalancerArn}))(t).Attributes {
			parts = append(parts, c.json([]any{b.DNSName, attribute}))
		}
	}
	slices.Sort(parts)
	return parts
}

func (c *contest) wantSame(what string, before, after []string) {
	c.T.Helper()
	if diff := cmp.Diff(before, after, cmpopts.EquateEmpty()); diff != "" {
		c.T.Errorf("%s (-before +after):\n%s", what, diff)
	}
}

func (c *contest) leader() string {
	return *looptest.Must(c.Client.CoordinationV1().Leases(metav1.NamespaceSystem).Get(c.T.Context(), "cloud-controller-manager", metav1.GetOptions{}))(c.T).Spec.HolderIdentity
}

func TestOfficialSwapAndBack(t *testing.T) {
	t.Run("with the official IAM policy", func(t *testing.T) {
		c := newContest(t)
		c.cloud.AllowOnly(iam.Official())
		c.swapAndBack(c.samples(), false)
	})
	t.Run("with every permission, managed groups and the shared probe", func(t *testing.T) {
		c := newContest(t)
		// TestOfficialSpoilsTheGroupOfATLSListener shows why one is left out.
		samples := slices.DeleteFunc(c.samples(), func(each sample) bool { return each.name == "network-tls" })
		c.swapAndBack(samples, true, managedGroups, "ClusterServiceLoadBalancerHealthProbeMode = Shared")
	})
}

// swapAndBack follows docs/aws/migration.md.
func (c *contest) swapAndBack(samples []sample, tagsAreReadable bool, config ...string) {
	t := c.T
	looptest.Must(c.cloud.EC2.CreateTags(t.Context(), &ec2.CreateTagsInput{Resources: []string{c.cloud.MainTable}, Tags: account.Tags(c.cloud.ClusterTags()).EC2()}))(t)
	machines := slices.Concat(c.cloud.Launch(1), c.cloud.Launch(1, c.inSecondZone, withTopology), c.cloud.Launch(1))
	empty := c.balancerParts()
	periods := []string{"--route-reconciliation-period=3s", "--node-status-update-frequency=5s"}
	args := c.commandLine(config, periods...)

	stopOfficial := c.startOfficial(args...)
	c.joinAndRoute(machines[0], 0)
	c.joinAndRoute(machines[1], 1)
	kept := c.addServices("kept-", samples)
	keptParts := c.balancerParts()
	doomed := c.addServices("doomed-", samples)
	adopted := slices.Concat(kept, doomed)
	addresses, nodes, officialLeader := c.addresses(adopted...), c.nodes(), c.leader()

	t.Log("Ours takes over, and changes nothing.")
	if output, err := c.Output(append([]string{"check-config"}, args...)...); err != nil {
		t.Fatalf("check-config gave %v:\n%s", err, output)
	}
	c.inspector(officialAccount, args...).Plan(0)
	c.cloud.TakeCalls()
	stopOurs := c.startOurs(args...)
	c.WaitForLog("to acquire leader lease")
	c.wantSame("the leader", []string{officialLeader}, []string{c.leader()})
	stopOfficial()
	for _, name := range adopted {
		if _, hasTags := c.Services.Get(name).Annotations[annotationPrefix+"additional-resource-tags"]; hasTags && !tagsAreReadable {
			c.WaitForCondition(name, "ReadyWithWarnings", tagsWarning)
		} else {
			c.WaitForCondition(name, "Ready", "")
		}
	}
	if c.leader() == officialLeader {
		t.Error("ours acted without the official manager's lease")
	}
	writes := awstest.Writes(c.cloud.TakeCalls())
	c.Eventually("the routes have been checked three times", func() error {
		reads := slices.DeleteFunc(awstest.Actions(c.cloud.Calls()), func(action string) bool { return action != "ec2:DescribeRouteTables" })
		return cloudlooptest.Same(min(len(reads), 3), 3)
	})
	c.wantSame("writes to AWS", nil, append(writes, awstest.Writes(c.cloud.Calls())...))
	c.wantSame("the Nodes", nodes, c.nodes())

	t.Log("Ours edits and deletes what the official manager made, and leaks nothing.")
	c.editServices(doomed, func(service *v1.Service) {
		movePort(service)
		service.Spec.LoadBalancerSourceRanges = []string{"203.0.113.0/24"}
	})
	c.wantSame("the addresses", addresses, c.addresses(adopted...))
	c.deleteServices(doomed...)
	c.wantSame("the other balancers", keptParts, c.balancerParts())

	t.Log("Ours makes a route and balancers of its own, and edits adopted ones.")
	c.await(updated, kept, func() { c.joinAndRoute(machines[2], 2) })
	all := slices.Concat(kept, c.addServices("new-", samples))
	c.editServices(kept, movePort)
	addresses = c.addresses(all...)

	t.Log("The official manager takes over again, and changes nothing.")
	hasSharedGroup := func() bool {
		return slices.ContainsFunc(c.groups(), func(group string) bool { return strings.HasPrefix(group, "k8s-balancers-") })
	}
	c.Check(cloudlooptest.Same(hasSharedGroup(), true))
	stopOurs()
	args = c.commandLine(append(config, "[Tropopause]", "SharedNodeRule = false"), periods...)
	stopOurs = c.startOurs(args...)
	c.Eventually("the shared group is gone", func() error { return cloudlooptest.Same(hasSharedGroup(), false) })
	stopOurs()
	parts, nodes := c.balancerParts(), c.nodes()
	c.cloud.TakeCalls()
	c.await(ensured, all, func() { c.startOfficial(args...) })
	c.wantSame("writes beyond those of its every sync", nil, slices.DeleteFunc(awstest.Writes(c.cloud.Calls()), func(action string) bool {
		return slices.Contains([]string{
			"elb:AddTags", "elb:CreateLoadBalancerPolicy", "elb:ModifyLoadBalancerAttributes", "elb:SetLoadBalancerPoliciesOfListener",
			"elbv2:ModifyListener", "elbv2:ModifyTargetGroup",
		}, action)
	}))
	c.wantSame("the balancers", parts, c.balancerParts())
	c.wantSame("the addresses", addresses, c.addresses(all...))
	c.wantSame("the Nodes", nodes, c.nodes())

	t.Log("It deletes all that ours made.")
	c.deleteServices(all...)
	c.wantSame("what is left", empty, c.balancerParts())
	c.wantSame("warnings", nil, slices.DeleteFunc(c.warnings(slices.Concat(all, doomed)...), func(warning string) bool {
		return !tagsAreReadable && strings.Contains(warning, tagsWarning)
	}))
	c.WaitFor("the routes are as they were", c.routes, machines[0].ID, machines[1].ID, machines[2].ID)
	looptest.Must(c.cloud.EC2.TerminateInstances(t.Context(), &ec2.TerminateInstancesInput{InstanceIds: []string{machines[2].ID}}))(t)
	c.Nodes.Delete(machines[2].PrivateDNSName)
	c.Eventually("the route of the terminated instance is deleted", func() error {
		return cloudlooptest.Same(slices.ContainsFunc(c.cloud.Contents(), func(line string) bool { return strings.Contains(line, "10.244.2.0/24") }), false)
	})
}
