package aws

import (
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing"
	elbv2 "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/cloud-provider/api"

	"github.com/tropopause/tropopause/internal/cloudlooptest"
	"github.com/tropopause/tropopause/internal/looptest"
	"github.com/tropopause/tropopause/internal/volumetest"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/account"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/awstest"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/iam"
)

func (s *stage) routes() (routes []string) {
	tables := looptest.Must(s.cloud.EC2.DescribeRouteTables(s.T.Context(), &ec2.DescribeRouteTablesInput{RouteTableIds: []string{s.cloud.MainTable}}))(s.T)
	for _, route := range tables.RouteTables[0].Routes {
		if route.InstanceId != nil {
			routes = append(routes, *route.InstanceId)
		}
	}
	return routes
}

// balancers lists each listener's port and each target.
func (s *stage) balancers() (facts []string) {
	ctx := s.T.Context()
	for _, b := range looptest.Must(s.cloud.Classic.DescribeLoadBalancers(ctx, &elb.DescribeLoadBalancersInput{}))(s.T).LoadBalancerDescriptions {
		facts = append(facts, fmt.Sprintf("classic with %d listeners", len(b.ListenerDescriptions)))
		for _, i := range b.Instances {
			facts = append(facts, "classic "+*i.InstanceId)
		}
	}
	for range looptest.Must(s.cloud.Network.DescribeLoadBalancers(ctx, &elbv2.DescribeLoadBalancersInput{}))(s.T).LoadBalancers {
		facts = append(facts, "network")
	}
	for _, g := range looptest.Must(s.cloud.Network.DescribeTargetGroups(ctx, &elbv2.DescribeTargetGroupsInput{}))(s.T).TargetGroups {
		// The group may be deleted between the two calls.
		if health, err := s.cloud.Network.DescribeTargetHealth(ctx, &elbv2.DescribeTargetHealthInput{TargetGroupArn: g.TargetGroupArn}); err == nil {
			for _, t := range health.TargetHealthDescriptions {
				facts = append(facts, "network "+*t.Target.Id)
			}
		}
	}
	return facts
}

func (s *stage) groups() (groups []string) {
	input := &ec2.DescribeSecurityGroupsInput{Filters: []ec2types.Filter{account.Filter("vpc-id", s.cloud.VPC)}}
	for _, g := range looptest.Must(s.cloud.EC2.DescribeSecurityGroups(s.T.Context(), input))(s.T).SecurityGroups {
		if *g.GroupName != "default" {
			groups = append(groups, fmt.Sprintf("%s with %d rules", *g.GroupName, len(g.IpPermissions)))
		}
	}
	return groups
}

func (s *stage) disks() (disks []string) {
	input := &ec2.DescribeVolumesInput{Filters: []ec2types.Filter{account.Filter("tag-key", "tropopause.dev/claim-uid")}}
	for _, v := range looptest.Must(s.cloud.EC2.DescribeVolumes(s.T.Context(), input))(s.T).Volumes {
		disk := fmt.Sprintf("%d GiB of %s in %s", *v.Size, v.VolumeType, *v.AvailabilityZone)
		for _, attachment := range v.Attachments {
			disk += " on " + *attachment.InstanceId
		}
		disks = append(disks, disk)
	}
	return disks
}

// Every loop runs under its own account and its least IAM policy.
func TestTheStoryOnMoto(t *testing.T) {
	s := newStage(t, iam.Node, iam.Tagging, iam.Route, iam.Service, iam.Volume, iam.Orphan)
	ctx := t.Context()
	s.StartCoreVolumes("--controllers=nodeipam", "--allocate-node-cidrs", "--cluster-cidr=10.244.0.0/16")
	flags := append(s.flags(s.cloud.Config("RouteTableID = "+s.cloud.MainTable)),
		"--controllers=*,volume,tagging", "--tags=env=test", "--resources=instance", "--delete-orphans", "--orphan-grace-period=1s",
		"--use-service-account-credentials", "--service-account-prefix=aws-")
	s.Grant(flags...)
	stop := s.Manage("aws-cloud-controller-manager", flags...)

	machines := s.cloud.Launch(2)
	kept, lost := machines[0], machines[1]
	for _, machine := range machines {
		s.Join(machine.PrivateDNSName)
	}
	s.WaitFor("the Node is initialised and tagged", func() []string {
		node := s.Nodes.Get(kept.PrivateDNSName)
		return []string{
			node.Spec.ProviderID, node.Labels[v1.LabelTopologyZone], fmt.Sprint(len(node.Labels["k8s.io/cloud-provider-aws"])), fmt.Sprint(node.Status.Addresses[:min(1, len(node.Status.Addresses))]),
			fmt.Sprint(slices.ContainsFunc(node.Spec.Taints, func(t v1.Taint) bool { return t.Key == api.TaintExternalCloudProvider })),
		}
	}, kept.ProviderID, kept.Zone, "32", "[{InternalIP "+kept.PrivateIP+"}]", "false")
	s.WaitFor("both Nodes are routed", s.routes, kept.ID, lost.ID)

	web := s.AddService("web")
	s.AddService("fast", "type", "nlb", "healthcheck-intervall", "10")
	s.AddService("secret", "internl", "true")
	s.WaitForCondition("web", "Ready", "")
	s.WaitForCondition("fast", "ReadyWithWarnings", "did you mean "+annotationPrefix+"healthcheck-interval?")
	s.WaitForEvent("fast", "LoadBalancerWarning")
	s.WaitForCondition("secret", "Failed", "for a private balancer")
	serving := []string{"classic with 1 listeners", "classic " + kept.ID, "network", "network " + kept.ID}
	s.WaitFor("the balancers serve", s.balancers, append(serving, "classic "+lost.ID, "network "+lost.ID)...)

	looptest.Must(s.cloud.Classic.DeleteLoadBalancerListeners(ctx, &elb.DeleteLoadBalancerListenersInput{LoadBalancerName: new(balancerName(web)), LoadBalancerPorts: []int32{80}}))(t)
	if event := s.WaitForEvent("web", "Repaired"); !strings.Contains(event.Message, "add the listeners TCP/80") {
		t.Errorf("the event says %q", event.Message)
	}

	s.Classes.Create(&storagev1.StorageClass{ObjectMeta: metav1.ObjectMeta{Name: "ebs"}, Provisioner: "ebs.tropopause.dev", AllowVolumeExpansion: new(true)})
	s.Claims.Create(volumetest.Claim("data", func(c *v1.PersistentVolumeClaim) { c.Spec.StorageClassName = new("ebs") }))
	s.Pods.Create(volumetest.Pod("db", kept.PrivateDNSName, volumetest.Using("data")))
	s.WaitFor("the disk is attached", s.disks, "1 GiB of gp3 in "+kept.Zone+" on "+kept.ID)
	s.Claims.Edit("data", func(c *v1.PersistentVolumeClaim) { c.Spec.Resources.Requests = volumetest.Size("3Gi") })
	s.WaitFor("the disk has grown", s.disks, "3 GiB of gp3 in "+kept.Zone+" on "+kept.ID)

	looptest.Must(s.cloud.EC2.TerminateInstances(ctx, &ec2.TerminateInstancesInput{InstanceIds: []string{lost.ID}}))(t)
	s.SetReady(lost.PrivateDNSName, v1.ConditionUnknown)
	s.Eventually("the terminated instance's Node is deleted", s.Nodes.Gone(lost.PrivateDNSName))
	s.WaitFor("its route is deleted", s.routes, kept.ID)
	s.WaitFor("it is no backend", s.balancers, serving...)

	// A finalizer that is forced off while no manager runs leaves an orphan.
	log := stop()
	s.Services.Edit("web", func(service *v1.Service) { service.Finalizers = nil })
	s.Services.Delete("web")
	s.Services.Edit("fast", func(service *v1.Service) { service.Annotations, service.Spec.Type = nil, v1.ServiceTypeClusterIP })
	s.Pods.Delete("db")
	s.Claims.Delete("data")
	s.Manage("aws-cloud-controller-manager", flags...)
	s.WaitForEvent(balancerName(web), "OrphanFound")
	s.WaitFor("nothing is left", func() []string { return slices.Concat(s.balancers(), s.groups(), s.disks()) }, "nodes with 0 rules")
	if strings.Contains(log, "forbidden") {
		t.Errorf("a request was forbidden:\n%s", log)
	}
}

// The program meets the official manager's role, IAM policy, flags and cloud.
func TestASwapWritesNothingToAWS(t *testing.T) {
	s := newStage(t)
	ctx, machine := t.Context(), s.cloud.Launch(1)[0]
	node := machine.Node()
	node.Spec.PodCIDR = "10.244.1.0/24"
	node.Status.Addresses = []v1.NodeAddress{
		{Type: v1.NodeInternalIP, Address: machine.PrivateIP}, {Type: v1.NodeInternalDNS, Address: node.Name}, {Type: v1.NodeHostName, Address: node.Name},
	}
	s.SetReady(s.Nodes.Create(node).Name, v1.ConditionTrue)
	looptest.Must(s.cloud.EC2.CreateTags(ctx, &ec2.CreateTagsInput{Resources: []string{s.cloud.MainTable}, Tags: account.Tags(s.cloud.ClusterTags()).EC2()}))(t)
	looptest.Must(s.cloud.EC2.ModifyInstanceAttribute(ctx, &ec2.ModifyInstanceAttributeInput{InstanceId: &machine.ID, SourceDestCheck: &ec2types.AttributeBooleanValue{Value: new(false)}}))(t)
	looptest.Must(s.cloud.EC2.CreateRoute(ctx, &ec2.CreateRouteInput{RouteTableId: &s.cloud.MainTable, DestinationCidrBlock: &node.Spec.PodCIDR, InstanceId: &machine.ID}))(t)

	addresses := map[string]string{}
	for _, service := range []*v1.Service{
		s.AddService("classic", "scheme", "internal", "type", "NLB"),
		s.AddService("network", "type", "nlb", "healthcheck-timeout", "4", "proxy-protocol", "*", "subnets", s.cloud.Subnets[0]),
	} {
		official := awstest.Official{
			Cloud: s.cloud, Service: "default/" + service.Name, Name: balancerName(service), TargetGroup: "k8s-default-network-0123456789",
			Port: 80, NodePort: service.Spec.Ports[0].NodePort, Instances: []string{machine.ID},
		}
		addresses[service.Name] = map[string]func() string{"classic": official.MakeClassic, "network": official.MakeNetwork}[service.Name]()
		s.Services.EditStatus(service.Name, func(service *v1.Service) {
			service.Finalizers = []string{"service.kubernetes.io/load-balancer-cleanup"}
			service.Status.LoadBalancer.Ingress = []v1.LoadBalancerIngress{{Hostname: addresses[service.Name]}}
		})
	}

	s.cloud.AllowOnly(iam.Official())
	s.Install("cloud-controller-manager", cloudlooptest.AWSRole()...)
	s.MarkRouted(node.Name)
	flags := append(s.flags(s.cloud.Config()), "--use-service-account-credentials", "--v=2")
	if planned := s.inspector("cloud-controller-manager", flags...).Plan(0); len(planned.Warnings) == 0 {
		t.Errorf("the plan does not tell of the settings that stay ignored: %+v", planned)
	}
	s.Manage("cloud-controller-manager", flags...)
	s.WaitForCondition("classic", "ReadyWithWarnings", "aws-load-balancer-scheme")
	s.WaitForCondition("network", "ReadyWithWarnings", "healthcheck-timeout is not applied")
	s.Eventually("routes and balancers have been swept three times", func() error {
		counts := map[string]int{}
		for _, action := range awstest.Actions(s.cloud.Calls()) {
			counts[action]++
		}
		return cloudlooptest.Same(min(counts["ec2:DescribeRouteTables"], counts["elb:DescribeLoadBalancerAttributes"], counts["elbv2:DescribeListeners"], 4), 4)
	})
	if writes := awstest.Writes(s.cloud.Calls()); len(writes) > 0 {
		t.Errorf("the swap wrote: %v", writes)
	}
	for name, address := range addresses {
		s.Check(cloudlooptest.Same(s.Services.Get(name).Status.LoadBalancer.Ingress, []v1.LoadBalancerIngress{{Hostname: address}}))
	}

	s.Services.Delete("classic")
	s.Services.Delete("network")
	s.WaitFor("nothing is left", func() []string { return slices.Concat(s.balancers(), s.groups()) }, "nodes with 0 rules")
}

func TestABadConfigStopsTheProgramWithEveryMistake(t *testing.T) {
	s := newStage(t)
	bad := s.flags("\ufeff[global]\r\nRegoin = eu-west-1\r\nDisableSecurityGroupIngress = perhaps\r\nNLBSecurityGroupMode = Always\r\n")
	for _, args := range [][]string{append([]string{"check-config"}, bad...), append(bad, s.Kubeconfig("nobody"), "--secure-port=0")} {
		output, err := s.Output(args...)
		if _, exited := errors.AsType[*exec.ExitError](err); !exited || !strings.Contains(output, "cloud.conf") || !strings.Contains(output, "line 3") || !strings.Contains(output, "line 4") {
			t.Errorf("%s gave %v:\n%s", args[0], err, output)
		}
	}
	output, err := s.Output(append([]string{"check-config"}, s.flags(s.cloud.Config("Regoin = eu-west-1"))...)...)
	if err != nil || !strings.Contains(output, s.cloud.VPC) || !strings.Contains(output, `did you mean "Region"`) {
		t.Errorf("check-config gave %v:\n%s", err, output)
	}
	if calls := s.cloud.Calls(); len(calls) > 0 {
		t.Errorf("calls were made: %v", awstest.Actions(calls))
	}
}
