package aws

import (
	"net/http"
	"os"
	"path"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing"
	elbtypes "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing/types"
	elbv2 "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	v1 "k8s.io/api/core/v1"
	upstream "k8s.io/cloud-provider"

	"github.com/tropopause/tropopause/internal/looptest"
	"github.com/tropopause/tropopause/pkg/cloudprovider"
	"github.com/tropopause/tropopause/pkg/cloudprovider/conformance"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/account"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/awstest"
)

func TestConformance(t *testing.T) { conformance.Run(t, conformingCloud) }

func TestConformanceOfNetworkBalancers(t *testing.T) {
	conformance.Run(t, func(t *testing.T) conformance.Cloud {
		cloud := conformingCloud(t)
		cloud.EditService = func(service *v1.Service) { service.Annotations[annotationPrefix+"type"] = "nlb" }
		whole := cloud.NewProvider
		cloud.NewProvider = func() (upstream.Interface, error) {
			p, err := whole()
			if err != nil {
				return nil, err
			}
			return balancersOnly{p.(balancing)}, nil
		}
		return cloud
	})
}

// balancing has the capabilities whose answers depend on the kind of balancer.
type balancing interface {
	upstream.Interface
	upstream.InformerUser
	cloudprovider.ConcurrencySafe
	cloudprovider.Describer
	cloudprovider.Inventory
	cloudprovider.LoadBalancerPlanner
}

// balancersOnly spares the second run the checks of the others.
type balancersOnly struct{ balancing }

func (balancersOnly) InstancesV2() (upstream.InstancesV2, bool) { return nil, false }
func (balancersOnly) Routes() (upstream.Routes, bool)           { return nil, false }

// harness shows the conformance kit an account on moto.
type harness struct {
	*awstest.Cloud
	t *testing.T
}

func conformingCloud(t *testing.T) conformance.Cloud {
	t.Cleanup(func() {
		if t.Skipped() {
			t.Error("this provider must skip no check")
		}
	})
	h := harness{awstest.New(t), t}
	t.Setenv("AWS_SECRET_ACCESS_KEY", "not-for-showing")
	h.addDisk()
	looptest.Must(h.Classic.CreateLoadBalancer(t.Context(), &elb.CreateLoadBalancerInput{
		LoadBalancerName: new("api-server"), Subnets: h.Subnets, SecurityGroups: []string{h.NodeGroup},
		Listeners: []elbtypes.Listener{{Protocol: new("tcp"), LoadBalancerPort: 6443, InstancePort: new(int32(6443))}},
		Tags:      []elbtypes.Tag{{Key: new(account.ClusterTagPrefix + h.ClusterID), Value: new("owned")}},
	}))(t)

	cloud := h.cluster(h.ClusterID, h.Subnets[0], h.NodeGroup)
	// The neighbour shares the VPC and its route table.
	cloud.Neighbour = func() conformance.Cloud {
		tags := map[string]string{account.ClusterTagPrefix + "neighbour": "owned"}
		return h.cluster("neighbour", h.AddSubnet(h.Zones[0], tags), h.AddGroup("neighbours", tags))
	}
	cloud.StopMachine = func(node *v1.Node) {
		looptest.Must(h.EC2.StopInstances(t.Context(), &ec2.StopInstancesInput{InstanceIds: []string{path.Base(node.Spec.ProviderID)}}))(t)
	}
	cloud.DeleteMachine = func(node *v1.Node) {
		looptest.Must(h.EC2.TerminateInstances(t.Context(), &ec2.TerminateInstancesInput{InstanceIds: []string{path.Base(node.Spec.ProviderID)}}))(t)
	}
	cloud.Contents, cloud.Intercept, cloud.Lag, cloud.Drift, cloud.AddDisk = h.Contents, h.intercept, h.Lag, h.drift, h.addDisk
	cloud.Secret = os.Getenv("AWS_SECRET_ACCESS_KEY")
	return cloud
}

func (h harness) cluster(id, subnet, group string) conformance.Cloud {
	config := strings.Replace(h.Config("RouteTableID = "+h.MainTable), "= "+h.ClusterID+"\n", "= "+id+"\n", 1)
	return conformance.Cloud{
		NewProvider: func() (upstream.Interface, error) {
			p, err := newWith(strings.NewReader(config), account.Options{HTTPClient: h.HTTPClient()})
			if err != nil {
				return nil, err
			}
			check := path.Base(h.t.Name())
			// A disk that no read shows is doubted for a minute, and only two checks make reads lag.
			if !strings.HasPrefix(check, "Lag") {
				p.(*provider).AssumeReadLag(time.Second)
			}
			if slices.Contains([]string{"Abandoned", "Orphan", "TypeChange"}, check) {
				return settled{p.(*provider)}, nil
			}
			return p, nil
		},
		AddMachine: func(string) *v1.Node {
			machine := h.Launch(1, func(input *ec2.RunInstancesInput) {
				input.SubnetId, input.SecurityGroupIds = &subnet, []string{group}
				input.TagSpecifications[0].Tags = account.Tags{account.ClusterTagPrefix + id: "owned"}.EC2()
			})[0]
			node := machine.Node()
			node.Labels = map[string]string{v1.LabelTopologyZone: machine.Zone, v1.LabelTopologyRegion: h.Region, v1.LabelInstanceTypeStable: "m5.large"}
			node.Status.Addresses = []v1.NodeAddress{{Type: v1.NodeInternalIP, Address: machine.PrivateIP}}
			return node
		},
	}
}

// settled has led for some time. A new leader takes 15 seconds over the deletion for a Service that
// has no address, and three checks would wait for that after each of their restarts.
type settled struct{ *provider }

func (settled) Initialize(upstream.ControllerClientBuilder, <-chan struct{}) {}

func (h harness) addDisk() string {
	return *looptest.Must(h.EC2.CreateVolume(h.t.Context(), &ec2.CreateVolumeInput{
		AvailabilityZone: &h.Zones[0], Size: new(int32(1)),
		TagSpecifications: []ec2types.TagSpecification{{ResourceType: ec2types.ResourceTypeVolume, Tags: account.Tags(h.ClusterTags()).EC2()}},
	}))(h.t).VolumeId
}

func (h harness) intercept(decide func(write bool) conformance.Fault) {
	faults := map[conformance.Fault]*awstest.Fault{
		conformance.Refuse:            {},
		conformance.LoseReply:         {After: true},
		conformance.Hang:              {Hang: true},
		conformance.RejectCredentials: {Code: "AuthFailure", Status: http.StatusUnauthorized},
	}
	h.Inject(func(call awstest.Call) *awstest.Fault { return faults[decide(call.Mutates())] })
}

// drift takes a listener from each balancer, and turns on the check that drops routed packets.
func (h harness) drift() {
	ctx := h.t.Context()
	for _, balancer := range looptest.Must(h.Classic.DescribeLoadBalancers(ctx, &elb.DescribeLoadBalancersInput{}))(h.t).LoadBalancerDescriptions {
		looptest.Must(h.Classic.DeleteLoadBalancerListeners(ctx, &elb.DeleteLoadBalancerListenersInput{LoadBalancerName: balancer.LoadBalancerName, LoadBalancerPorts: []int32{80}}))(h.t)
	}
	for _, balancer := range looptest.Must(h.Network.DescribeLoadBalancers(ctx, &elbv2.DescribeLoadBalancersInput{}))(h.t).LoadBalancers {
		listeners := looptest.Must(h.Network.DescribeListeners(ctx, &elbv2.DescribeListenersInput{LoadBalancerArn: balancer.LoadBalancerArn}))(h.t).Listeners
		looptest.Must(h.Network.DeleteListener(ctx, &elbv2.DeleteListenerInput{ListenerArn: listeners[0].ListenerArn}))(h.t)
	}
	for _, reservation := range looptest.Must(h.EC2.DescribeInstances(ctx, &ec2.DescribeInstancesInput{}))(h.t).Reservations {
		looptest.Must(h.EC2.ModifyInstanceAttribute(ctx, &ec2.ModifyInstanceAttributeInput{
			InstanceId: reservation.Instances[0].InstanceId, SourceDestCheck: &ec2types.AttributeBooleanValue{Value: new(true)},
		}))(h.t)
	}
}
