package routes_test

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/cloud-provider/api"

	"github.com/tropopause/tropopause/pkg/cloudprovider"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/account"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/awstest"
)

func asksToWait(err error) bool {
	_, ok := errors.AsType[*api.RetryError](err)
	return ok
}

func TestTablesAreFoundByEitherTagInTheVPCOrByID(t *testing.T) {
	s := newScene(t, 0)
	a := s.Launch(1)[0]
	s.join(a, rangeA)
	elsewhere := must(s.EC2.CreateVpc(t.Context(), &ec2.CreateVpcInput{CidrBlock: new("10.1.0.0/16")})).Vpc.VpcId
	others := []string{
		s.AddTable(account.Tags{account.LegacyClusterTag: "other"}),
		*must(s.EC2.CreateRouteTable(t.Context(), &ec2.CreateRouteTableInput{VpcId: elsewhere, TagSpecifications: []ec2types.TagSpecification{
			{ResourceType: ec2types.ResourceTypeRouteTable, Tags: account.Tags(s.ClusterTags()).EC2()},
		}})).RouteTable.RouteTableId,
	}
	s.fails(s.create(a, rangeA), "no route table of "+s.VPC, "kubernetes.io/cluster/demo", "RouteTableID")

	s.tables = []string{s.AddTable(account.Tags{account.LegacyClusterTag: "demo"}), s.AddTable(account.Tags{"kubernetes.io/cluster/demo": "shared"})}
	s.PageSize(1)
	s.check(s.create(a, rangeA))
	s.check(s.allHave(targets{rangeA: a.ID})())
	same(t, []targets{s.in(others[0]), s.in(others[1])}, []targets{{}, {}})

	s.restart("RouteTableID = " + others[0])
	s.check(s.create(a, rangeB))
	s.check(s.allHave(targets{rangeA: a.ID})())
	same(t, s.in(others[0]), targets{rangeB: a.ID})
	s.restart("RouteTableID = rtb-0123456789abcdef0")
	s.fails(s.create(a, rangeA), "no route table rtb-0123456789abcdef0", "RouteTableID")
}

func TestABurstOfCreatesSharesItsReads(t *testing.T) {
	s := newScene(t, 1)
	machines := s.Launch(30)
	same(t, s.listed(), targets{})
	var creates sync.WaitGroup
	for i, machine := range machines {
		s.join(machine, numbered(i))
		creates.Go(func() { s.check(s.create(machine, numbered(i))) })
	}
	creates.Wait()
	counts := map[string]int{}
	for _, action := range awstest.Actions(s.TakeCalls()) {
		counts[action]++
	}
	if counts["ec2:DescribeRouteTables"] != 1 || counts["ec2:DescribeInstances"] > 10 || counts["ec2:CreateRoute"] != 30 {
		t.Errorf("30 routes cost %v", counts)
	}
	same(t, len(s.list()), 30)
	s.TakeCalls()
	s.list()
	same(t, awstest.Actions(s.TakeCalls()), []string{"ec2:DescribeRouteTables"})
}

func numbered(i int) string { return fmt.Sprintf("10.244.%d.0/24", i) }

func TestAnInstanceWithSeveralInterfacesIsRoutedThroughItsPrimary(t *testing.T) {
	s := newScene(t, 1)
	machines := s.Launch(2)
	a, b := machines[0], machines[1]
	s.join(a, rangeA, "fd00:244:0:1::/64")
	s.route(a, rangeA, s.tables...)
	s.list()
	// The provider has already read a, with one interface.
	second := s.AddInterface(a.ID, 1)
	s.check(s.create(a, "fd00:244:0:1::/64"))
	calls := s.TakeCalls()
	if nic := calls[len(calls)-1].Params.Get("NetworkInterfaceId"); nic == "" || nic == second {
		t.Errorf("the route leads to the interface %q", nic)
	}

	s.AddInterface(b.ID, 1)
	s.join(b, rangeB)
	s.fails(s.create(b, rangeB), "several interfaces", "ec2:ModifyNetworkInterfaceAttribute")
	s.AllowOnly(nil)
	s.restart()
	s.check(s.create(b, rangeB))
	s.check(s.allHave(targets{rangeA: a.ID, "fd00:244:0:1::/64": a.ID, rangeB: b.ID})())
	same(t, s.checkIsOn(b), false)
}

func TestACheckThatIsBackOnIsRepairedAlone(t *testing.T) {
	s := newScene(t, 1)
	a := s.Launch(1)[0]
	s.join(a, rangeA)
	s.route(a, rangeA, s.tables...)
	s.setCheck(a, true)
	same(t, s.listed(), targets{})
	s.check(s.create(a, rangeA))
	same(t, s.writes(), []string{"ec2:ModifyInstanceAttribute"})
	same(t, s.listed(), targets{rangeA: a.PrivateDNSName})
}

func TestABlackholeIsReplacedUnlessItsInstanceIsOnlyStopped(t *testing.T) {
	s := newScene(t, 2)
	machines := s.Launch(3)
	gone, stopped, heir := machines[0], machines[1], machines[2]
	s.route(gone, rangeA, s.tables...)
	s.route(stopped, rangeB, s.tables...)
	s.join(stopped, rangeB)
	s.list()
	must(s.EC2.TerminateInstances(t.Context(), &ec2.TerminateInstancesInput{InstanceIds: []string{gone.ID}}))
	must(s.EC2.StopInstances(t.Context(), &ec2.StopInstancesInput{InstanceIds: []string{stopped.ID}}))
	listed := s.list()
	same(t, s.listed(), targets{rangeA: "blackhole", rangeB: stopped.PrivateDNSName})
	s.fails(s.create(stopped, rangeC), "is stopped")
	s.join(heir, rangeA)
	s.check(s.create(heir, rangeA))
	s.leave(stopped)
	same(t, s.listed(), targets{rangeA: heir.PrivateDNSName, rangeB: "blackhole"})

	// Neither route is any longer as it was listed.
	s.delete(listed)
	s.check(s.allHave(targets{rangeA: heir.ID, rangeB: "blackhole"})())
}

func TestOthersRoutesAreNeitherListedNorReplaced(t *testing.T) {
	s, ctx := newScene(t, 2), t.Context()
	a, table := s.Launch(1)[0], &s.tables[1]
	neighbours := account.Tags{"kubernetes.io/cluster/other": "owned"}
	asleep := s.launchWithTags(neighbours)
	for i, other := range []awstest.Instance{
		s.launchWithTags(account.Tags{"Name": "nat"}), s.launchWithTags(neighbours), asleep,
		s.launchWithTags(account.Tags{"kubernetes.io/cluster/demo": "owned", account.ClusterUIDTag: "a namesake's"}),
	} {
		s.route(other, numbered(10+i), *table)
	}
	must(s.EC2.StopInstances(ctx, &ec2.StopInstancesInput{InstanceIds: []string{asleep.ID}}))
	peer := must(s.EC2.CreateVpc(ctx, &ec2.CreateVpcInput{CidrBlock: new("10.1.0.0/16")})).Vpc.VpcId
	peering := must(s.EC2.CreateVpcPeeringConnection(ctx, &ec2.CreateVpcPeeringConnectionInput{VpcId: &s.VPC, PeerVpcId: peer})).VpcPeeringConnection
	prefixList := must(s.EC2.DescribeManagedPrefixLists(ctx, nil)).PrefixLists[0].PrefixListId
	must(s.EC2.CreateRoute(ctx, &ec2.CreateRouteInput{RouteTableId: table, DestinationCidrBlock: new(numbered(14)), GatewayId: &s.Gateway}))
	must(s.EC2.CreateRoute(ctx, &ec2.CreateRouteInput{RouteTableId: table, DestinationCidrBlock: new(numbered(15)), VpcPeeringConnectionId: peering.VpcPeeringConnectionId}))
	must(s.EC2.CreateRoute(ctx, &ec2.CreateRouteInput{RouteTableId: table, DestinationPrefixListId: prefixList, GatewayId: &s.Gateway}))
	// The provider is shown this route, but not its instance.
	s.route(a, numbered(16), *table)
	s.Lag(true)
	must(s.EC2.ReplaceRoute(ctx, &ec2.ReplaceRouteInput{RouteTableId: table, DestinationCidrBlock: new(numbered(16)), InstanceId: &s.Launch(1)[0].ID}))

	same(t, s.listed(), targets{})
	for i := 10; i <= 16; i++ {
		s.restart()
		s.join(a, numbered(i))
		s.fails(s.create(a, numbered(i)), *table+" already sends "+numbered(i)+" to ")
	}
	same(t, s.writes(), nil)
}

func TestAnUntaggedInstanceLosesItsRouteWithItsNode(t *testing.T) {
	s := newScene(t, 1)
	a := s.launchWithTags(account.Tags{"Name": "a"})
	s.join(a, rangeA)
	s.check(s.create(a, rangeA))
	s.leave(a)
	same(t, s.listed(), targets{rangeA: a.PrivateDNSName})
	s.delete(s.list())
	s.check(s.allHave(targets{})())
}

func TestDoubtDeletesNothing(t *testing.T) {
	s := newScene(t, 1)
	a := s.Launch(1)[0]
	s.route(a, rangeA, s.tables...)
	s.join(a, rangeA)
	s.list()
	s.leave(a)
	listed := s.list()
	same(t, s.listed(), targets{rangeA: a.PrivateDNSName})
	refuses := func(phrase string) {
		t.Helper()
		_, err := s.routes.ListRoutes(t.Context(), "kubernetes")
		s.fails(err, phrase)
		s.fails(s.routes.DeleteRoute(t.Context(), "kubernetes", listed[0]), phrase)
	}
	s.routes.UseNodes(corelisters.NewNodeLister(s.nodes), func() bool { return false })
	refuses("Nodes have not been read")
	for action, phrase := range map[string]string{"ec2:DescribeRouteTables": "no content", "ec2:DescribeInstances": "no content"} {
		s.restart()
		s.Inject(func(call awstest.Call) *awstest.Fault {
			if call.Action == action {
				return &awstest.Fault{Empty: true}
			}
			return nil
		})
		refuses(phrase)
	}
	s.Inject(nil)

	// The Node has registered again, under another name.
	a.PrivateDNSName, a.ProviderID = "renamed", ""
	s.join(a, rangeA)
	same(t, s.listed(), targets{})
	s.delete(listed)
	same(t, asksToWait(s.create(a, rangeA)), true)
	a.ProviderID = "aws:///us-west-2a/fargate-10.0.0.9"
	s.join(a, rangeA)
	same(t, errors.Is(s.create(a, rangeA), cloudprovider.ErrInvalidRequest), true)
	same(t, s.writes(), nil)
}

func TestARouteThatIsNotShownYetIsWaitedFor(t *testing.T) {
	s := newScene(t, 1)
	a := s.Launch(1)[0]
	s.join(a, rangeA)
	s.Lag(true)
	s.check(s.create(a, rangeA))
	same(t, asksToWait(s.create(a, rangeA)), true)
	s.Lag(false)
	s.check(s.create(a, rangeA))
	same(t, slices.Contains(s.writes(), "ec2:DeleteRoute"), false)
}

func TestAFailureAtAnyCallIsMendedByARepeat(t *testing.T) {
	s := newScene(t, 2)
	for failing, reached := 1, true; reached; failing++ {
		a, seen := s.Launch(1)[0], 0
		s.Inject(func(awstest.Call) *awstest.Fault {
			if seen++; seen == failing {
				return &awstest.Fault{After: true}
			}
			return nil
		})
		failures := 0
		repeat := func(step func() error) {
			if step() != nil {
				failures++
				s.restart()
				s.check(step())
			}
		}
		s.restart()
		s.join(a, rangeA)
		repeat(func() error { return s.create(a, rangeA) })
		s.check(s.allHave(targets{rangeA: a.ID})())
		same(t, s.checkIsOn(a), false)
		s.leave(a)
		must(s.EC2.TerminateInstances(t.Context(), &ec2.TerminateInstancesInput{InstanceIds: []string{a.ID}}))
		repeat(func() error {
			listed, err := s.routes.ListRoutes(t.Context(), "kubernetes")
			for _, route := range listed {
				err = errors.Join(err, s.routes.DeleteRoute(t.Context(), "kubernetes", route))
			}
			return err
		})
		s.check(s.allHave(targets{})())
		s.Inject(nil)
		reached = seen >= failing
		same(t, failures == 1, reached)
	}
}

func TestRoutesSettleOnPlainMoto(t *testing.T) {
	s := sceneIn(t, awstest.NewPlain(t), 2)
	machines := s.Launch(2)
	a, b := machines[0], machines[1]
	s.AddInterface(b.ID, 1)
	s.join(a, rangeA, "fd00:244:0:1::/64")
	s.join(b, rangeB)
	s.check(errors.Join(s.create(a, rangeA), s.create(a, "fd00:244:0:1::/64"), s.create(b, rangeB)))
	s.restart()
	want := targets{rangeA: a.PrivateDNSName, "fd00:244:0:1::/64": a.PrivateDNSName, rangeB: b.PrivateDNSName}
	same(t, s.listed(), want)
	s.leave(a)
	s.leave(b)
	s.delete(s.list())
	s.check(s.allHave(targets{})())
}
