package aws

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/tropopause/tropopause/internal/cloudlooptest"
	"github.com/tropopause/tropopause/internal/inspect/doctor"
	"github.com/tropopause/tropopause/internal/inspecttest"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/awstest"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/iam"
)

const ownAccount = "aws-cloud-controller-manager"

func (s *stage) inspector(account string, flags ...string) *inspecttest.Inspector {
	return s.Inspector(account, func() int { return len(awstest.Writes(s.cloud.Calls())) }, flags...)
}

// grant returns the flags of a manager whose loops have accounts of their own.
func (s *stage) grant() []string {
	flags := append(s.flags(s.cloud.Config("RouteTableID = "+s.cloud.MainTable)), "--use-service-account-credentials", "--service-account-prefix=aws-")
	s.Grant(flags...)
	return flags
}

func (s *stage) joinWithRange(name string, n int) {
	s.Join(name)
	s.Nodes.Edit(name, func(node *v1.Node) { node.Spec.PodCIDR = fmt.Sprintf("10.244.%d.0/24", n) })
}

func TestAManagerDoesToAWSExactlyWhatWasPlanned(t *testing.T) {
	s := newStage(t, iam.Node, iam.Route, iam.Service, iam.Orphan)
	flags, machines := s.grant(), s.cloud.Launch(2)
	s.joinWithRange(machines[0].PrivateDNSName, 0)
	stop := s.Manage(ownAccount, flags...)
	s.WaitFor("the Node is routed", s.routes, machines[0].ID)
	s.AddService("edited")
	s.AddService("deleted")
	lost := balancerName(s.AddService("lost"))
	for _, name := range []string{"edited", "deleted", "lost"} {
		s.WaitForCondition(name, "Ready", "")
	}
	stop()

	s.Services.Edit("edited", func(service *v1.Service) { service.Spec.Ports[0].Port = 81 })
	s.Services.Delete("deleted")
	s.Services.Edit("lost", func(service *v1.Service) { service.Finalizers = nil })
	s.Services.Delete("lost")
	s.joinWithRange(machines[1].PrivateDNSName, 1)
	s.cloud.TakeCalls()

	i := s.inspector(ownAccount, flags...)
	inspecttest.Same(t, "orphans", i.Orphans(), lost)
	i.Names(i.Doctor(2), doctor.Warning, "objects", lost, "default/lost")
	planned := i.Plan(2)
	listed := inspecttest.InCloud(planned)
	for n := range listed {
		listed[n] = regexp.MustCompile(`sg-\w+`).ReplaceAllString(listed[n], "ID")
	}
	inspecttest.Same(t, "changes to the cloud", listed,
		"node/"+machines[1].PrivateDNSName+": create the route for 10.244.1.0/24",
		"! service/default/deleted: delete the load balancer",
		"! service/default/edited: remove the listeners TCP/80",
		"! service/default/edited: revoke tcp/80 from 0.0.0.0/0 in security group ID",
		"service/default/edited: add the listeners TCP/81",
		"service/default/edited: allow tcp/81 from 0.0.0.0/0 in security group ID",
		"service/default/edited: register "+machines[1].ID+" with the balancer")
	// A route includes the source check of its instance, and a balancer its own group.
	writes := []string{
		"ec2:AuthorizeSecurityGroupIngress", "ec2:CreateRoute", "ec2:DeleteSecurityGroup", "ec2:ModifyInstanceAttribute", "ec2:RevokeSecurityGroupIngress",
		"elb:CreateLoadBalancerListeners", "elb:DeleteLoadBalancer", "elb:DeleteLoadBalancerListeners", "elb:RegisterInstancesWithLoadBalancer",
	}
	i.Apply(planned, func() func() { stop := s.Manage(ownAccount, flags...); return func() { stop() } }, func() error {
		return cloudlooptest.Same(slices.Compact(slices.Sorted(slices.Values(awstest.Writes(s.cloud.Calls())))), writes)
	})

	if result, _ := i.Tell("yes\n", "orphans", "--delete"); result.Code != 0 {
		t.Error(result)
	}
	inspecttest.Same(t, "orphans", i.Orphans())
	i.Plan(0)
}

func TestDoctorNamesTheCauseOnAWS(t *testing.T) {
	s := newStage(t, iam.Node, iam.Route, iam.Service, iam.Orphan)
	flags, machines := s.grant(), s.cloud.Launch(2)
	s.cloud.RouteQuota(2) // The VPC's own route is one.
	s.joinWithRange(machines[0].PrivateDNSName, 0)
	s.Join("ghost")
	s.AddService("bad", "connection-idle-timeout", "forever")
	stop := s.Manage(ownAccount, flags...)
	s.WaitFor("one Node is routed", s.routes, machines[0].ID)
	s.joinWithRange(machines[1].PrivateDNSName, 1)
	s.Eventually("the other is not", func() error {
		return cloudlooptest.Same(strings.Contains(fmt.Sprint(s.Nodes.Get(machines[1].PrivateDNSName).Status), "RouteLimitExceeded"), true)
	})
	stop()

	i := s.inspector(ownAccount, flags...)
	report := i.Doctor(2)
	i.Names(report, doctor.Problem, "objects", machines[1].PrivateDNSName, "it has no route", "RouteLimitExceeded", "raise the VPC quota")
	i.Names(report, doctor.Problem, "objects", "node/ghost", "--provider-id")
	i.Names(report, doctor.Problem, "objects", "service/default/bad", "connection-idle-timeout")

	elsewhere := "--cloud-config=" + s.Write("elsewhere.conf", strings.ReplaceAll(s.cloud.Config(), s.cloud.Region, "eu-north-1"))
	i.Names(i.Doctor(2, elsewhere), doctor.Problem, "identity", "the region is wrong", "set the region to "+s.cloud.Region)
	s.cloud.Inject(func(awstest.Call) *awstest.Fault { return &awstest.Fault{Code: "AuthFailure", Status: 401} })
	i.Names(i.Doctor(2), doctor.Problem, "credentials", "AuthFailure")
}
