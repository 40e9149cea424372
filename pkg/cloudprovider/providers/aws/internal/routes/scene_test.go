package routes_test

import (
	"cmp"
	"errors"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"
	upstream "k8s.io/cloud-provider"

	"github.com/tropopause/tropopause/internal/looptest"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/account"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/awstest"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/iam"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/instances"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/routes"
)

func TestMain(m *testing.M) { looptest.Main(m) }

const rangeA, rangeB, rangeC = "10.244.1.0/24", "10.244.2.0/24", "10.244.3.0/24"

// targets are by destination.
type targets = map[string]string

// scene is a cloud with tagged tables, and a provider that has just started.
type scene struct {
	*awstest.Cloud
	t      *testing.T
	tables []string
	nodes  cache.Indexer
	routes *routes.Tables
}

// newScene allows only the official IAM policy.
func newScene(t *testing.T, tables int) *scene {
	c := awstest.New(t, iam.Route)
	c.AllowOnly(iam.Official())
	return sceneIn(t, c, tables)
}

func sceneIn(t *testing.T, c *awstest.Cloud, tables int) *scene {
	s := &scene{Cloud: c, t: t, nodes: cache.NewIndexer(cache.MetaNamespaceKeyFunc, nil)}
	for range tables {
		s.tables = append(s.tables, c.AddTable(c.ClusterTags()))
	}
	s.restart()
	return s
}

func (s *scene) connect(config ...string) *routes.Tables {
	a, settings := s.Connect(config...)
	return routes.New(a, instances.NewDirectory(a), settings)
}

func (s *scene) restart(config ...string) {
	s.routes = s.connect(config...)
	s.routes.UseNodes(corelisters.NewNodeLister(s.nodes), func() bool { return true })
}

func nodeOf(i awstest.Instance, podRanges ...string) *v1.Node {
	node := i.Node()
	node.Spec.PodCIDRs = podRanges
	return node
}

func (s *scene) join(i awstest.Instance, podRanges ...string) {
	must(0, s.nodes.Update(nodeOf(i, podRanges...)))
}

func (s *scene) leave(i awstest.Instance) { must(0, s.nodes.Delete(i.Node())) }

func (s *scene) create(i awstest.Instance, podRange string) error {
	return s.routes.CreateRoute(s.t.Context(), "kubernetes", "", &upstream.Route{TargetNode: types.NodeName(i.PrivateDNSName), DestinationCIDR: podRange})
}

func (s *scene) list() []*upstream.Route {
	return must(s.routes.ListRoutes(s.t.Context(), "kubernetes"))
}

func (s *scene) listed() targets {
	listed := targets{}
	for _, route := range s.list() {
		listed[route.DestinationCIDR] += string(route.TargetNode)
		if route.Blackhole {
			listed[route.DestinationCIDR] += "blackhole"
		}
	}
	return listed
}

func (s *scene) delete(listed []*upstream.Route) {
	for _, route := range listed {
		must(0, s.routes.DeleteRoute(s.t.Context(), "kubernetes", route))
	}
}

func (s *scene) writes() []string { return awstest.Writes(s.TakeCalls()) }

// route does what the official manager does for a Node.
func (s *scene) route(i awstest.Instance, podRange string, tables ...string) {
	s.setCheck(i, false)
	for _, table := range tables {
		must(s.EC2.CreateRoute(s.t.Context(), &ec2.CreateRouteInput{RouteTableId: &table, DestinationCidrBlock: &podRange, InstanceId: &i.ID}))
	}
}

func (s *scene) setCheck(i awstest.Instance, on bool) {
	must(s.EC2.ModifyInstanceAttribute(s.t.Context(), &ec2.ModifyInstanceAttributeInput{InstanceId: &i.ID, SourceDestCheck: &ec2types.AttributeBooleanValue{Value: &on}}))
}

func (s *scene) checkIsOn(i awstest.Instance) bool {
	return *must(s.EC2.DescribeInstances(s.t.Context(), &ec2.DescribeInstancesInput{InstanceIds: []string{i.ID}})).Reservations[0].Instances[0].SourceDestCheck
}

func (s *scene) launchWithTags(tags account.Tags) awstest.Instance {
	return s.Launch(1, func(in *ec2.RunInstancesInput) { in.TagSpecifications[0].Tags = tags.EC2() })[0]
}

// in returns a table's routes to ranges, but for its local one.
func (s *scene) in(table string) targets {
	found := targets{}
	for _, r := range must(s.EC2.DescribeRouteTables(s.t.Context(), &ec2.DescribeRouteTablesInput{RouteTableIds: []string{table}})).RouteTables[0].Routes {
		target := aws.ToString(cmp.Or(r.InstanceId, r.NetworkInterfaceId, r.GatewayId, r.VpcPeeringConnectionId))
		if r.State == ec2types.RouteStateBlackhole {
			target = "blackhole"
		}
		if destination := cmp.Or(r.DestinationCidrBlock, r.DestinationIpv6CidrBlock); destination != nil && target != "local" {
			found[*destination] = target
		}
	}
	return found
}

func (s *scene) allHave(want targets) func() error {
	return func() (err error) {
		for _, table := range s.tables {
			err = errors.Join(err, differs(s.in(table), want))
		}
		return err
	}
}

func (s *scene) check(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Error(err)
	}
}

func (s *scene) fails(err error, phrases ...string) {
	s.t.Helper()
	for _, phrase := range phrases {
		if err == nil || !strings.Contains(err.Error(), phrase) {
			s.t.Errorf("got %v, want an error with %q", err, phrase)
		}
	}
}
