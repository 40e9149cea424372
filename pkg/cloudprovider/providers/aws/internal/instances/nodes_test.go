package instances

import (
	"errors"
	"net/http"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	v1 "k8s.io/api/core/v1"
	upstream "k8s.io/cloud-provider"

	"github.com/tropopause/tropopause/internal/looptest"
	"github.com/tropopause/tropopause/pkg/cloudprovider"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/account"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/awstest"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/iam"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/providerid"
)

func TestANewNodeIsDescribedOnPlainMotoAndUnderTheOfficialPolicy(t *testing.T) {
	for name, arrange := range map[string]func(*testing.T) *scene{
		"plain moto": func(t *testing.T) *scene { return &scene{Cloud: awstest.NewPlain(t), t: t} },
		"only the official policy": func(t *testing.T) *scene {
			s := newScene(t)
			s.AllowOnly(iam.Official())
			return s
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := arrange(t)
			launched, n := s.Launch(2, ofType("p4d.24xlarge")), s.connect(nil)
			zones := looptest.Must(s.EC2.DescribeAvailabilityZones(t.Context(), &ec2.DescribeAvailabilityZonesInput{ZoneNames: s.Zones[:1]}))(t)
			for _, instance := range launched {
				got := looptest.Must(n.InstanceMetadata(t.Context(), waiting(node(instance.PrivateDNSName, ""))))(t)
				same(t, "the first address", got.NodeAddresses[0], v1.NodeAddress{Type: v1.NodeInternalIP, Address: instance.PrivateIP})
				got.NodeAddresses = nil
				labels := map[string]string{"topology.k8s.aws/zone-id": *zones.AvailabilityZones[0].ZoneId}
				if name != "plain moto" {
					for i, layer := range []string{s.Region, s.Zones[0], instance.ID[2:]} {
						labels[layerLabel(i+1)] = "nn-" + layer
					}
				}
				same(t, "metadata", got, &upstream.InstanceMetadata{
					ProviderID: "aws:///" + s.Zones[0] + "/" + instance.ID, InstanceType: "p4d.24xlarge", Zone: s.Zones[0], Region: s.Region,
					AdditionalLabels: labels,
				})
			}
			s.expectCalls("DescribeAvailabilityZones", 1)
			s.expectCalls(describeTopology, map[bool]int{true: 1, false: 2}[name == "plain moto"])
			same(t, "listed", len(looptest.Must(n.ListInstances(t.Context()))(t)), 2)
			same(t, "an unknown id", looptest.Must(n.InstanceState(t.Context(), node("a", unknownID)))(t), cloudprovider.InstanceUnknown)
		})
	}
}

func TestOnlyStoppedIsStoppedAndNoStateIsDoubt(t *testing.T) {
	s := newScene(t)
	n, subject := s.connect(nil), node("a", unknownID)
	for name, want := range map[string]cloudprovider.InstanceState{
		"pending": "running", "running": "running", "stopping": "running", "shutting-down": "running",
		"stopped": "stopped", "terminated": "terminated", "": "", "novel": "",
	} {
		s.answer(describeInstances, always(reservation("<instanceId>"+unknownID+"</instanceId><instanceState><name>"+name+"</name></instanceState>")))
		state, err := n.InstanceState(t.Context(), subject)
		exists, existsErr := n.InstanceExists(t.Context(), subject)
		off, _ := n.InstanceShutdown(t.Context(), subject)
		same(t, name, []any{state, err != nil, existsErr != nil, exists, off},
			[]any{want, want == "", want == "", want == "running" || want == "stopped", want == "stopped"})
	}
}

func TestDoubtIsNeverReportedAsAbsence(t *testing.T) {
	s := newScene(t)
	n, stranger, dead := s.connect(nil), s.Launch(1, untagged)[0], s.Launch(1)[0]
	twin, otherTwin := s.launchTwins()
	s.terminate(dead.ID)
	for pattern, subject := range map[string]*v1.Node{
		`"aws://i-0abc1234" is malformed`:                                           node("a", "aws://i-0abc1234"),
		`"aws:///a/i-0abc123" is malformed`:                                         node("a", "aws:///a/i-0abc123"),
		`is not of AWS`:                                                             node("a", "gce://p/z/"+unknownID),
		`none in .* has the private DNS name worker,.*delete the`:                   node("worker", ""),
		`private DNS name \*,`:                                                      node("*", ""),
		`no instance ` + unknownID:                                                  node(unknownID+".corp", ""),
		`none in .*` + dead.PrivateDNSName:                                          node(dead.PrivateDNSName, ""),
		`without the tag kubernetes.io/cluster/demo.*` + stranger.ID:                node(stranger.PrivateDNSName, ""),
		`several.*` + strings.Join(distinct([]string{twin.ID, otherTwin.ID}), ", "): node(twin.PrivateDNSName, ""),
	} {
		_, err := n.InstanceState(t.Context(), subject)
		failsWith(t, err, pattern)
		if errors.Is(err, upstream.InstanceNotFound) {
			t.Errorf("%v is an InstanceNotFound", err)
		}
	}
	s.Inject(func(awstest.Call) *awstest.Fault { return &awstest.Fault{Empty: true} })
	for _, subject := range []*v1.Node{twin.Node(), node("a", "aws:///a/fargate-10.0.0.5")} {
		_, err := n.InstanceState(t.Context(), subject)
		failsWith(t, err, "no content")
	}
	_, err := n.ListInstances(t.Context())
	failsWith(t, err, "no content")
}

func TestAListAgreesWithSingleLookups(t *testing.T) {
	s := newScene(t)
	tagged, strangers := s.Launch(6), s.Launch(3, untagged)
	legacy := s.Launch(1, withTags(account.Tags{"KubernetesCluster": s.ClusterID}))[0]
	s.Launch(1, withTags(account.Tags{"KubernetesCluster": "other", "kubernetes.io/cluster/other": "owned"}))
	s.stop(tagged[1].ID)
	nodes := []*v1.Node{
		node("bare", tagged[0].ID),
		node("same-instance", "aws:///"+tagged[0].ID),
		node("no-zone", "aws:////"+tagged[1].ID),
		node(firstLabel(tagged[2].PrivateDNSName), ""),
		node(firstLabel(tagged[3].PrivateDNSName)+".corp.example", ""),
		node(tagged[4].ID+".corp.example", ""),
		node(legacy.PrivateDNSName, ""),
		strangers[0].Node(),
		node(strangers[1].ID+".corp.example", ""),
		node("fargate", "aws:///"+s.Zones[0]+"/5f3c/fargate-"+firstLabel(strangers[2].PrivateDNSName)),
	}
	n := s.connect(append(nodes, node("foreign", "gce://p/z/"+strangers[2].ID), node(strangers[0].PrivateDNSName+"x", "")))
	s.PageSize(2)
	byKey, instances := map[string]cloudprovider.Instance{}, map[string]bool{}
	for _, entry := range looptest.Must(n.ListInstances(t.Context()))(t) {
		for _, key := range append(entry.NodeNames, entry.ProviderID) {
			byKey[key] = entry
		}
		if id, ok := providerid.Instance(entry.ProviderID); ok {
			instances[id] = true
		}
	}
	same(t, "how many instances", len(instances), len(tagged)+3)
	if _, found := byKey[strangers[0].PrivateDNSName]; found {
		t.Error("an untagged instance is listed by its private DNS name")
	}
	s.PageSize(1000)
	for _, subject := range nodes {
		entry := byKey[subject.Name]
		if subject.Spec.ProviderID != "" {
			entry = byKey[subject.Spec.ProviderID]
		}
		same(t, subject.Name, &entry.InstanceMetadata, looptest.Must(n.InstanceMetadata(t.Context(), subject))(t))
		same(t, subject.Name, entry.State, looptest.Must(n.InstanceState(t.Context(), subject))(t))
	}
	s.expectCalls(describeTopology, 0)
}

func TestAFargateNodeIsItsInterfaceAndNeverShutDown(t *testing.T) {
	s := newScene(t)
	s.Launch(1)
	subject := waiting(node("pod", "aws:///"+s.Zones[1]+"/5f3c/fargate-ip-10-0-9-9.ec2.internal"))
	n := s.connect([]*v1.Node{subject}, "NodeIPFamilies = ipv6", "NodeIPFamilies = ipv4")
	attachment := func(status string) {
		s.answer("DescribeNetworkInterfaces", always("<networkInterfaceSet><item><availabilityZone>"+s.Zones[1]+"</availabilityZone>"+
			"<privateIpAddress>10.0.9.9</privateIpAddress><privateDnsName>pod.internal</privateDnsName><attachment><status>"+status+"</status></attachment>"+
			"<ipv6AddressesSet><item><ipv6Address>fd00::9</ipv6Address></item></ipv6AddressesSet></item></networkInterfaceSet>"))
	}
	attachment("attached")
	got := looptest.Must(n.InstanceMetadata(t.Context(), subject))(t)
	same(t, "addresses", shown(got.NodeAddresses), []string{"InternalIP fd00::9", "InternalDNS pod.internal", "InternalIP 10.0.9.9"})
	same(t, "metadata", []string{got.ProviderID, got.InstanceType, got.Zone}, []string{subject.Spec.ProviderID, "", s.Zones[1]})
	same(t, "the state", looptest.Must(n.InstanceState(t.Context(), subject))(t), cloudprovider.InstanceRunning)
	s.expectCalls(describeTopology, 0)
	attachment("detached")
	same(t, "the state once detached", looptest.Must(n.InstanceState(t.Context(), subject))(t), cloudprovider.InstanceUnknown)

	s.answer("DescribeNetworkInterfaces", nil)
	s.AllowOnly(iam.Official())
	_, err := n.InstanceState(t.Context(), subject)
	failsWith(t, err, "ec2:DescribeNetworkInterfaces")
	same(t, "listed without the IAM action", len(looptest.Must(n.ListInstances(t.Context()))(t)), 1)
}

func TestWithoutTheZonesANodeWaitsAndItsStateIsStillListed(t *testing.T) {
	s := newScene(t)
	subject, n := waiting(s.Launch(1)[0].Node()), s.connect(nil)
	labelled := subject.DeepCopy()
	labelled.Labels = map[string]string{zoneIDLabel: "set"}
	looptest.Must(n.InstanceMetadata(t.Context(), labelled))(t)
	s.expectCalls("DescribeAvailabilityZones", 0)

	s.Inject(func(call awstest.Call) *awstest.Fault {
		if call.Action == "ec2:DescribeAvailabilityZones" {
			return &awstest.Fault{Code: "UnauthorizedOperation", Status: http.StatusForbidden}
		}
		return nil
	})
	_, err := n.InstanceMetadata(t.Context(), subject)
	failsWith(t, err, "zone-id.*DescribeAvailabilityZones")
	entry := looptest.Must(n.ListInstances(t.Context()))(t)[0]
	same(t, "the entry", []any{entry.State, entry.Incomplete}, []any{cloudprovider.InstanceRunning, true})
	s.Inject(nil)
	same(t, "incomplete once allowed", looptest.Must(n.ListInstances(t.Context()))(t)[0].Incomplete, false)
}
