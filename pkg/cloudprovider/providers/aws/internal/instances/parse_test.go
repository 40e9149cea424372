package instances

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	v1 "k8s.io/api/core/v1"
	"pgregory.net/rapid"

	"github.com/tropopause/tropopause/internal/proptest"
)

func TestProviderIDsAreParsedForeignOrMalformed(t *testing.T) {
	for providerID, want := range map[string]string{
		"aws:///us-east-1a/i-0abc1234":                   "i-0abc1234",
		"aws:///us-east-1a/i-0abc1234/":                  "i-0abc1234",
		"aws:///a/5f3c/fargate-ip-10-0-1-2.ec2.internal": "10.0.1.2",
		"aws:///a/fargate-ip-10-0-1-2":                   "10.0.1.2",
		"aws:///a/fargate-10.0.1.2":                      "10.0.1.2",
		"aws://i-0abc1234":                               "malformed",
		"aws://i-0abc1234/":                              "malformed",
		"aws:///us-east-1a/":                             "malformed",
		"aws:///us-east-1a/i-":                           "malformed",
		"aws:///us-east-1a/i-*":                          "malformed",
		"aws:///us-east-1a/i-0abc1234\t":                 "malformed",
		"aws:///us-east-1a/vol-0abc1234":                 "malformed",
		"aws:///a/fargate-ip-10-0-1":                     "malformed",
		"aws:///a/fargate-10.0.*.2":                      "malformed",
		"aws:":                                           "malformed",
		"gce://project/zone/i-0abc1234":                  "foreign",
		"eks-hybrid:///us-east-1/demo/i-0abc1234":        "foreign",
		"awsx:///us-east-1a/i-0abc1234":                  "foreign",
		"ocid1.instance.oc1":                             "foreign",
		"":                                               "foreign",
	} {
		m, err := parseProviderID(providerID)
		got := m.id + m.fargateIP
		if !ours(providerID) {
			got += "foreign"
		} else if err != nil {
			got += "malformed"
		}
		same(t, providerID, got, want)
		id, ok := ID(providerID)
		same(t, "whether "+providerID+" has an instance id", []bool{ok, id == want}, slices.Repeat([]bool{strings.HasPrefix(want, "i-")}, 2))
	}
}

func TestEveryFormGivesTheSameIDAndNoOtherSchemeAny(t *testing.T) {
	proptest.Check(t, func(t *rapid.T) {
		id := rapid.StringMatching(`i-([0-9a-f]{8}|[0-9a-f]{17})`).Draw(t, "id")
		zone := rapid.StringMatching(`[a-z]{2}-[a-z]{4,9}-[1-3][a-f]`).Draw(t, "zone")
		scheme := rapid.StringMatching(`[a-z][a-z0-9-]{0,9}`).Filter(func(s string) bool { return s != "aws" }).Draw(t, "scheme")
		for _, form := range []string{ProviderID(zone, id), "aws:////" + id, "aws:///" + id, "aws://" + zone + "/" + id, id} {
			if got, ok := ID(form); got != id || !ok || !issuable(got) {
				t.Fatalf("%s gives %q", form, got)
			}
			foreign := scheme + "://" + strings.TrimPrefix(form, "aws://")
			if _, ok := ID(foreign); ok || ours(foreign) {
				t.Fatalf("%s counts as ours", foreign)
			}
		}
	})
}

func TestNoTextPutsAWildcardInAFilter(t *testing.T) {
	proptest.Check(t, func(t *rapid.T) {
		text := rapid.StringMatching(`(aws:/{0,4})?(a/)?(i-|fargate-|fargate-ip-)[01a.*?\\/ ,-]{0,9}`).Draw(t, "text")
		m, err := parseProviderID(text)
		if strings.ContainsAny(m.id+m.fargateIP, `*?\ ,/`) || (err == nil) == (m == machine{}) {
			t.Fatalf("%q gives %+v, %v", text, m, err)
		}
	})
}

func shown(addresses []v1.NodeAddress) (list []string) {
	for _, address := range addresses {
		list = append(list, string(address.Type)+" "+address.Address)
	}
	return list
}

func TestAddressesKeepTheirOrderHoweverEC2ListsThem(t *testing.T) {
	proptest.Check(t, func(t *rapid.T) {
		from := ec2types.Instance{
			PrivateIpAddress: new("10.0.0.9"), PublicIpAddress: new("192.0.2.1"),
			PrivateDnsName: new("private"), PublicDnsName: new("public"),
			NetworkInterfaces: []ec2types.InstanceNetworkInterface{{Status: ec2types.NetworkInterfaceStatusDetaching, PrivateIpAddress: new("10.9.9.9")}},
		}
		want := map[v1.IPFamily][]string{}
		for n := range rapid.IntRange(1, 5).Draw(t, "interfaces") {
			nic := ec2types.InstanceNetworkInterface{
				NetworkInterfaceId: new(fmt.Sprint("eni-", 9-n)),
				Status:             ec2types.NetworkInterfaceStatusInUse,
				Attachment:         &ec2types.InstanceNetworkInterfaceAttachment{DeviceIndex: new(int32(n / 2)), NetworkCardIndex: new(int32(n % 2))},
			}
			for _, host := range []int{9, 1, 2}[:rapid.IntRange(1, 3).Draw(t, "addresses")] {
				v4, v6 := fmt.Sprintf("10.0.%d.%d", n, host), fmt.Sprintf("fd00::%d:%d", n+1, host)
				nic.PrivateIpAddresses = append(nic.PrivateIpAddresses, ec2types.InstancePrivateIpAddress{PrivateIpAddress: &v4, Primary: new(host == 9)})
				nic.Ipv6Addresses = append(nic.Ipv6Addresses, ec2types.InstanceIpv6Address{Ipv6Address: &v6, IsPrimaryIpv6: new(host == 9)})
				want[v1.IPv4Protocol] = append(want[v1.IPv4Protocol], "InternalIP "+v4)
			}
			want[v1.IPv6Protocol] = append(want[v1.IPv6Protocol], fmt.Sprintf("InternalIP fd00::%d:9", n+1))
			nic.PrivateIpAddresses = rapid.Permutation(nic.PrivateIpAddresses).Draw(t, "IPv4 order")
			nic.Ipv6Addresses = rapid.Permutation(nic.Ipv6Addresses).Draw(t, "IPv6 order")
			from.NetworkInterfaces = append(from.NetworkInterfaces, nic)
		}
		from.NetworkInterfaces = rapid.Permutation(from.NetworkInterfaces).Draw(t, "interface order")
		want[v1.IPv4Protocol] = append(want[v1.IPv4Protocol], "ExternalIP 192.0.2.1", "InternalDNS private", "Hostname private", "ExternalDNS public")

		families := rapid.Permutation([]v1.IPFamily{v1.IPv4Protocol, v1.IPv6Protocol}).Draw(t, "families")[:rapid.IntRange(1, 2).Draw(t, "how many")]
		var all []string
		for _, family := range families {
			all = append(all, want[family]...)
		}
		if got, err := addressesOf(newInstance(&from), families, nil); err != nil || !slices.Equal(shown(got), all) {
			t.Fatalf("got %q, %v; want %q", shown(got), err, all)
		}
	})
}

func TestANodeKeepsItsIPv6AddressAndNeverGoesWithoutAny(t *testing.T) {
	ipv6 := []v1.IPFamily{v1.IPv6Protocol}
	current := []v1.NodeAddress{{Type: v1.NodeInternalIP, Address: "fd00::2"}}
	got, err := addressesOf(&Instance{Interfaces: []Interface{{IPv6: []string{"fd00::1", "fd00::2"}}}}, ipv6, current)
	check(t, err)
	same(t, "addresses", got, current)

	_, err = addressesOf(&Instance{PrivateIP: "10.0.0.1"}, ipv6, nil)
	failsWith(t, err, "no private address.*IPv6.*NodeIPFamilies")
	_, err = addressesOf(&Instance{PrivateDNSName: "name", IPv6: "fd00::1"}, []v1.IPFamily{v1.IPv4Protocol}, nil)
	failsWith(t, err, "no private address.*IPv4")
}

func TestASparseDescriptionIsRead(t *testing.T) {
	got := newInstance(&ec2types.Instance{
		PrivateIpAddress:    new("10.0.0.1"),
		SecurityGroups:      []ec2types.GroupIdentifier{{}, {GroupId: new("sg-1")}},
		BlockDeviceMappings: []ec2types.InstanceBlockDeviceMapping{{}, {DeviceName: new("/dev/sda")}},
		NetworkInterfaces: []ec2types.InstanceNetworkInterface{
			{PrivateIpAddresses: []ec2types.InstancePrivateIpAddress{{}}, Ipv6Addresses: []ec2types.InstanceIpv6Address{{}}},
			{NetworkInterfaceId: new("eni-1"), PrivateIpAddress: new("10.0.0.1"), Attachment: &ec2types.InstanceNetworkInterfaceAttachment{}},
		},
	})
	same(t, "the instance", got, &Instance{PrivateIP: "10.0.0.1", Groups: []string{"sg-1"}, SourceDestCheck: true, Interfaces: []Interface{
		{ID: "eni-1", SourceDestCheck: true, IPv4: []string{"10.0.0.1"}}, {SourceDestCheck: true},
	}})
}

func TestShortNamesStandForTheRegionsDomain(t *testing.T) {
	same(t, "us-east-1", dnsNames("ip-10-0-1-2", "us-east-1"), []string{"ip-10-0-1-2.ec2.internal"})
	same(t, "elsewhere", dnsNames("ip-10-0-1-2.corp", "eu-west-1"), []string{"ip-10-0-1-2.corp", "ip-10-0-1-2.eu-west-1.compute.internal"})
	same(t, "another name", dnsNames("ip-phone", "eu-west-1"), []string{"ip-phone"})
}
