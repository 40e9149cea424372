package instances

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/account"
)

// Instance is the part of EC2's description that the provider uses. Whatever a reply
// leaves out is empty.
type Instance struct {
	ID, Zone, Type string
	// State is EC2's name for it, such as "running".
	State       string
	VPC, Subnet string
	// Launched is the time of the latest start.
	Launched time.Time
	Tags     account.Tags
	// Groups are the ids of the primary interface's security groups, sorted.
	Groups []string
	// Interfaces are those in use, by device index, so the primary one is first.
	Interfaces []Interface
	// SourceDestCheck is true unless EC2 says otherwise.
	SourceDestCheck bool
	// Devices maps the device names in use to volume ids.
	Devices map[string]string

	PrivateIP, PublicIP, IPv6     string
	PrivateDNSName, PublicDNSName string
}

// Interface is a network interface of an instance.
type Interface struct {
	ID              string
	SourceDestCheck bool
	// IPv4 has the primary address first, and the others sorted.
	IPv4 []string
	// IPv6 has the primary address first, if there is one, and the others in EC2's order.
	IPv6 []string
}

func newInstance(from *ec2types.Instance) *Instance {
	instance := &Instance{
		ID:              aws.ToString(from.InstanceId),
		Type:            string(from.InstanceType),
		VPC:             aws.ToString(from.VpcId),
		Subnet:          aws.ToString(from.SubnetId),
		Launched:        aws.ToTime(from.LaunchTime),
		Tags:            account.TagsOf(from.Tags),
		SourceDestCheck: from.SourceDestCheck == nil || *from.SourceDestCheck,
		Devices:         map[string]string{},
		PrivateIP:       aws.ToString(from.PrivateIpAddress),
		PublicIP:        aws.ToString(from.PublicIpAddress),
		IPv6:            aws.ToString(from.Ipv6Address),
		PrivateDNSName:  aws.ToString(from.PrivateDnsName),
		PublicDNSName:   aws.ToString(from.PublicDnsName),
	}
	if from.Placement != nil {
		instance.Zone = aws.ToString(from.Placement.AvailabilityZone)
	}
	if from.State != nil {
		instance.State = string(from.State.Name)
	}
	for _, mapping := range from.BlockDeviceMappings {
		if mapping.DeviceName != nil && mapping.Ebs != nil {
			instance.Devices[*mapping.DeviceName] = aws.ToString(mapping.Ebs.VolumeId)
		}
	}
	groups := from.SecurityGroups
	for i, nic := range interfacesInOrder(from) {
		if i == 0 && len(nic.Groups) > 0 {
			groups = nic.Groups
		}
		instance.Interfaces = append(instance.Interfaces, newInterface(nic))
	}
	for _, group := range groups {
		instance.Groups = appendNew(instance.Groups, aws.ToString(group.GroupId))
	}
	slices.Sort(instance.Groups)
	return instance
}

func interfacesInOrder(from *ec2types.Instance) []ec2types.InstanceNetworkInterface {
	inUse := slices.DeleteFunc(slices.Clone(from.NetworkInterfaces), func(nic ec2types.InstanceNetworkInterface) bool {
		return nic.Status != "" && nic.Status != ec2types.NetworkInterfaceStatusInUse
	})
	// Each network card numbers its own devices.
	position := func(nic ec2types.InstanceNetworkInterface) []int32 {
		switch {
		case nic.Attachment != nil && nic.Attachment.DeviceIndex != nil:
			return []int32{*nic.Attachment.DeviceIndex, aws.ToInt32(nic.Attachment.NetworkCardIndex)}
		case nic.PrivateIpAddress != nil && *nic.PrivateIpAddress == aws.ToString(from.PrivateIpAddress):
			return nil
		}
		return []int32{math.MaxInt32}
	}
	slices.SortFunc(inUse, func(a, b ec2types.InstanceNetworkInterface) int {
		return cmp.Or(slices.Compare(position(a), position(b)), cmp.Compare(aws.ToString(a.NetworkInterfaceId), aws.ToString(b.NetworkInterfaceId)))
	})
	return inUse
}

func newInterface(from ec2types.InstanceNetworkInterface) Interface {
	nic := Interface{ID: aws.ToString(from.NetworkInterfaceId), SourceDestCheck: from.SourceDestCheck == nil || *from.SourceDestCheck}
	nic.IPv4 = appendNew(nic.IPv4, aws.ToString(from.PrivateIpAddress))
	var secondary []string
	for _, address := range from.PrivateIpAddresses {
		if aws.ToBool(address.Primary) {
			nic.IPv4 = appendNew(nic.IPv4, aws.ToString(address.PrivateIpAddress))
		} else {
			secondary = append(secondary, aws.ToString(address.PrivateIpAddress))
		}
	}
	slices.Sort(secondary)
	nic.IPv4 = appendNew(nic.IPv4, secondary...)

	for _, address := range from.Ipv6Addresses {
		if aws.ToBool(address.IsPrimaryIpv6) {
			nic.IPv6 = appendNew(nic.IPv6, aws.ToString(address.Ipv6Address))
		}
	}
	for _, address := range from.Ipv6Addresses {
		nic.IPv6 = appendNew(nic.IPv6, aws.ToString(address.Ipv6Address))
	}
	return nic
}

// appendNew passes over empty values, and those that the list has.
func appendNew(list []string, values ...string) []string {
	for _, value := range values {
		if value != "" && !slices.Contains(list, value) {
			list = append(list, value)
		}
	}
	return list
}
