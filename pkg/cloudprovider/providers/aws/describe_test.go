package aws

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/cloud-provider/api"

	"github.com/tropopause/tropopause/internal/looptest"
	"github.com/tropopause/tropopause/pkg/cloudprovider"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/awstest"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/iam"
)

func providerFrom(t *testing.T, config string) *provider {
	p := looptest.Must(New(strings.NewReader(config)))(t).(*provider)
	p.SetClusterUID("cluster-uid")
	return p
}

// untilDone repeats a call for as long as it asks for that, and waits as it says.
func untilDone(t *testing.T, call func() error) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	for {
		err := call()
		retry, again := errors.AsType[*api.RetryError](err)
		if err == nil {
			return
		} else if !again || ctx.Err() != nil {
			t.Fatal(err)
		}
		<-time.After(retry.RetryAfter())
	}
}

func TestTheCloudIsLocatedUnderEveryPolicyAndFaultsAreToldApart(t *testing.T) {
	cloud := awstest.New(t)
	cloud.Launch(1)
	p := providerFrom(t, cloud.Config())
	for _, policy := range [][]string{iam.Official(), iam.Actions(iam.Node), iam.Actions(iam.Route), iam.Actions(iam.Service), iam.Actions(iam.Volume), iam.Actions(iam.Orphan)} {
		cloud.AllowOnly(policy)
		location := looptest.Must(p.DescribeCloud(t.Context(), ""))(t)
		if got := fmt.Sprint(location); !strings.HasPrefix(got, "{us-west-2 [account ") || !strings.HasSuffix(got, " VPC "+cloud.VPC+" cluster ID demo]}") {
			t.Errorf("the location is %s", got)
		}
	}

	const role = "RoleARN = arn:aws:iam::123456789012:role/manager"
	elsewhere := strings.Replace(cloud.Config(), "us-west-2", "eu-west-1", 1)
	for _, c := range []struct {
		config, says string
		allowed      []string
		fault        *awstest.Fault
		credentials  bool
	}{
		{config: elsewhere, says: cloud.VPC + " in eu-west-1, though every VPC has one: check the account, and Region"},
		{config: elsewhere, allowed: iam.Actions(iam.Node), says: "no instance in " + cloud.VPC + " in eu-west-1: check"},
		{config: cloud.Config(), allowed: []string{"ec2:CreateTags"}, says: "ec2:DescribeInstances is not allowed"},
		{config: cloud.Config(), fault: &awstest.Fault{}, says: "listing instances"},
		{config: cloud.Config(), fault: &awstest.Fault{Code: "AuthFailure", Status: 401}, says: "AuthFailure", credentials: true},
		{config: cloud.Config(role), fault: &awstest.Fault{}, says: "assuming the role"},
		{config: cloud.Config(role), fault: &awstest.Fault{Code: "AccessDenied", Status: 403}, says: "sts:AssumeRole is not allowed"},
		{config: cloud.Config(role), fault: &awstest.Fault{Code: "InvalidClientTokenId", Status: 403}, says: "InvalidClientTokenId", credentials: true},
	} {
		cloud.AllowOnly(c.allowed)
		cloud.Inject(func(awstest.Call) *awstest.Fault { return c.fault })
		_, err := providerFrom(t, c.config).DescribeCloud(t.Context(), "")
		if err == nil || !strings.Contains(err.Error(), c.says) || errors.Is(err, cloudprovider.ErrCredentials) != c.credentials {
			t.Errorf("got %v; want %q, with credentials=%v", err, c.says, c.credentials)
		}
	}

	// The harness has turned instance metadata off.
	t.Setenv("AWS_ACCESS_KEY_ID", "")
	t.Setenv("AWS_SECRET_ACCESS_KEY", "")
	if _, err := providerFrom(t, cloud.Config()).DescribeCloud(t.Context(), ""); !errors.Is(err, cloudprovider.ErrCredentials) {
		t.Errorf("with no credentials, got %v", err)
	}
}

func TestWhatAClusterMadeIsReadWithoutAWriteAndThenTornDown(t *testing.T) {
	s := newStage(t, iam.Node, iam.Route, iam.Service, iam.Volume, iam.Orphan)
	ctx, cloud, machine := t.Context(), s.cloud, s.cloud.Launch(1)[0]
	node := machine.Node()
	node.Spec.PodCIDRs = []string{"10.244.1.0/24"}
	config := cloud.Config("NLBSecurityGroupMode = Managed")
	maker := providerFrom(t, config)
	var services []*v1.Service
	for i, kind := range []string{"", "nlb"} {
		service := &v1.Service{
			ObjectMeta: metav1.ObjectMeta{
				Namespace: "default", Name: fmt.Sprint("s", i), UID: types.UID(fmt.Sprintf("%08d-0000-4000-8000-000000000000", i)),
				Annotations: map[string]string{annotationPrefix + "type": kind},
			},
			Spec: v1.ServiceSpec{Type: v1.ServiceTypeLoadBalancer, Ports: []v1.ServicePort{{Protocol: v1.ProtocolTCP, Port: 80, NodePort: int32(30000 + i)}}},
		}
		looptest.Must(maker.EnsureLoadBalancer(ctx, "kubernetes", service, []*v1.Node{node}))(t)
		services = append(services, service)
	}
	var volume *cloudprovider.Volume
	untilDone(t, func() (err error) {
		volume, err = maker.CreateVolume(ctx, "", cloudprovider.VolumeRequest{
			Name: "pvc-1", Bytes: 1 << 30, Zones: []string{machine.Zone}, Claim: types.NamespacedName{Namespace: "default", Name: "data"}, ClaimUID: "claim-uid",
		})
		return err
	})
	untilDone(t, func() error {
		_, err := maker.AttachVolume(ctx, cloudprovider.VolumeAttachment{VolumeID: volume.ID, ProviderID: machine.ProviderID})
		return err
	})
	// The route needs two repairs: its instance checks destinations, and one table lacks it.
	cloud.AddTable(cloud.ClusterTags())
	looptest.Must(cloud.EC2.CreateRoute(ctx, &ec2.CreateRouteInput{RouteTableId: new(cloud.AddTable(cloud.ClusterTags())), DestinationCidrBlock: &node.Spec.PodCIDRs[0], InstanceId: &machine.ID}))(t)

	cloud.TakeCalls()
	heir := providerFrom(t, config)
	heir.Initialize(nil, ctx.Done())
	reader := providerFrom(t, config)
	nodes, synced := cache.NewIndexer(cache.MetaNamespaceKeyFunc, nil), func() bool { return true }
	looptest.Must(0, nodes.Add(node))(t)
	reader.Initialize(nil, ctx.Done())
	reader.WatchNodes(corelisters.NewNodeLister(nodes), synced)
	reader.UseNodes(corelisters.NewNodeLister(nodes), synced)
	looptest.Must(reader.DescribeCloud(ctx, ""))(t)
	looptest.Must(reader.ListInstances(ctx))(t)
	looptest.Must(reader.InstanceMetadata(ctx, node))(t)
	looptest.Must(reader.InstanceState(ctx, node))(t)
	if routes := looptest.Must(reader.ListRoutes(ctx, ""))(t); len(routes) > 0 {
		t.Errorf("a route that needs repair is listed, so no plan would have it: %v", routes[0])
	}
	another := []*v1.Node{{Spec: v1.NodeSpec{ProviderID: "aws:///" + machine.Zone + "/i-0000000000000dead"}}}
	for _, service := range services {
		if plan := looptest.Must(reader.PlanLoadBalancer(ctx, "kubernetes", service, another))(t); len(plan) != 1 || !plan[0].Destructive {
			t.Errorf("without its Node, the plan is %+v", plan)
		}
	}
	disk := looptest.Must(reader.DescribeVolume(ctx, volume.ID))(t)
	if want := "1Gi, gp3, zone " + machine.Zone + ", in-use, on " + machine.ID; len(disk) != 1 || !strings.HasPrefix(disk[0].Detail, want) {
		t.Errorf("the disk is %v; want %s", disk, want)
	}
	owned := looptest.Must(heir.ListOwned(ctx, "kubernetes"))(t)
	if writes := awstest.Writes(cloud.Calls()); len(writes) > 0 || len(owned) != 3 {
		t.Fatalf("reading wrote %v, and found %+v", writes, owned)
	}
	// The disk is found even if its VPC is gone.
	if left := looptest.Must(providerFrom(t, strings.Replace(config, cloud.VPC, "vpc-0123abcd", 1)).ListOwned(ctx, ""))(t); len(left) != 1 || left[0].ID != volume.ID {
		t.Errorf("without the VPC, the cluster owns %+v", left)
	}

	looptest.Must(cloud.EC2.TerminateInstances(ctx, &ec2.TerminateInstancesInput{InstanceIds: []string{machine.ID}}))(t)
	for _, o := range owned {
		if o.Created.IsZero() || !strings.Contains(o.Proof, "tropopause.dev/cluster-uid") {
			t.Errorf("no age or no proof: %+v", o)
		}
		if o.Kind == cloudprovider.OwnedVolume {
			untilDone(t, func() error { return heir.DeleteVolume(ctx, "kubernetes", o.ID) })
			continue
		}
		bare := &v1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: o.Owner.Namespace, Name: o.Owner.Name, UID: o.OwnerUID}}
		if pieces := looptest.Must(heir.DescribeLoadBalancer(ctx, "kubernetes", bare))(t); len(pieces) < 5 || pieces[0].ID != o.ID {
			t.Errorf("the pieces of %s are %v", o.ID, pieces)
		}
		untilDone(t, func() error { return heir.EnsureLoadBalancerDeleted(ctx, "kubernetes", bare) })
	}
	if left := slices.Concat(s.balancers(), s.groups(), s.disks()); !slices.Equal(left, []string{"nodes with 0 rules"}) {
		t.Errorf("left: %v", left)
	}
}

func TestAKindThatMayNotBeListedIsNamed(t *testing.T) {
	cloud := awstest.New(t)
	cloud.Launch(1)
	p := providerFrom(t, cloud.Config())
	cloud.AllowOnly(slices.DeleteFunc(iam.Actions(iam.Orphan), func(action string) bool { return action == "ec2:DescribeVolumes" }))
	// The second list is made while the action is paused.
	for range 2 {
		var heard []string
		looptest.Must(p.ListOwned(cloudprovider.WithNotices(t.Context(), func(n cloudprovider.Notice) { heard = append(heard, n.Message) }), ""))(t)
		if len(heard) != 1 || !strings.Contains(heard[0], "disks could not be listed") || !strings.Contains(heard[0], "ec2:DescribeVolumes") {
			t.Errorf("heard %q", heard)
		}
	}
}
