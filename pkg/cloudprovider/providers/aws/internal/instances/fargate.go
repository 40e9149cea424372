package instances

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	upstream "k8s.io/cloud-provider"

	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/account"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/providerid"
)

// All that EC2 shows of a Fargate Node is its network interface. That is presented here as
// an Instance with no type, which runs for as long as the interface is attached.
func newFargate(from *ec2types.NetworkInterface) *Instance {
	nic := Interface{ID: aws.ToString(from.NetworkInterfaceId)}
	for _, address := range from.Ipv6Addresses {
		nic.IPv6 = appendNew(nic.IPv6, aws.ToString(address.Ipv6Address))
	}
	ip := aws.ToString(from.PrivateIpAddress)
	return &Instance{
		ID:             providerid.FargatePrefix + ip,
		Zone:           aws.ToString(from.AvailabilityZone),
		State:          string(ec2types.InstanceStateNameRunning),
		Interfaces:     []Interface{nic},
		PrivateIP:      ip,
		PrivateDNSName: aws.ToString(from.PrivateDnsName),
	}
}

func isFargate(instance *Instance) bool {
	return strings.HasPrefix(instance.ID, providerid.FargatePrefix)
}

func (n *Nodes) fargateAt(ctx context.Context, ip string) (*Instance, error) {
	found, err := n.fargate.Ask(ctx, []string{ip})
	if err == nil && found[ip] == nil {
		err = fmt.Errorf("%w: no attached network interface in %s has the address %s", upstream.InstanceNotFound, n.account.VPC, ip)
	}
	return found[ip], err
}

func (n *Nodes) serveFargate(ctx context.Context, ips [][]string) (map[string]*Instance, error) {
	found := map[string]*Instance{}
	err := n.account.Optional(ctx, "ec2:DescribeNetworkInterfaces", func(ctx context.Context) error {
		// The VPC counts towards the cap on values.
		for chunk := range slices.Chunk(distinct(ips...), account.MaxFilterValues-1) {
			pages := ec2.NewDescribeNetworkInterfacesPaginator(n.account.EC2, &ec2.DescribeNetworkInterfacesInput{
				Filters:    []ec2types.Filter{account.Filter("vpc-id", n.account.VPC), account.Filter("private-ip-address", chunk...)},
				MaxResults: new(int32(pageSize)),
			})
			nics, err := account.All(ctx, pages, func(page *ec2.DescribeNetworkInterfacesOutput) []ec2types.NetworkInterface {
				return page.NetworkInterfaces
			})
			if err != nil {
				return err
			}
			for _, nic := range nics {
				if attached(&nic) {
					found[aws.ToString(nic.PrivateIpAddress)] = newFargate(&nic)
				}
			}
		}
		return nil
	})
	if err != nil {
		return nil, fmt.Errorf("reading the network interfaces of Fargate Nodes: %w", err)
	}
	return found, nil
}

// attached gives a sparse reply the benefit of the doubt.
func attached(nic *ec2types.NetworkInterface) bool {
	if nic.Attachment != nil && nic.Attachment.Status != "" {
		return nic.Attachment.Status != ec2types.AttachmentStatusDetached
	}
	return nic.Status != ec2types.NetworkInterfaceStatusAvailable
}
