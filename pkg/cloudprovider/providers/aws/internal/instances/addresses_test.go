package instances

import (
	"fmt"
	"slices"
	"testing"

	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	v1 "k8s.io/api/core/v1"
	"pgregory.net/rapid"

	"github.com/tropopause/tropopause/internal/proptest"
)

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
