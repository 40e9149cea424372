package instances

import (
	"context"
	"fmt"
	"slices"
	"strings"

	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	upstream "k8s.io/cloud-provider"

	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/providerid"
)

// idInName reads a resource-based host name, in any domain or none.
func idInName(nodeName string) (string, bool) {
	label := firstLabel(nodeName)
	return label, providerid.IsInstanceID(label)
}

// dnsNames returns the private DNS names that any other Node name may stand for.
// A kubelet often knows only the short host name, or has a domain from DHCP.
func dnsNames(nodeName, region string) []string {
	if _, ok := providerid.AddressInName(nodeName); !ok {
		return []string{nodeName}
	}
	domain := region + ".compute.internal"
	if region == "us-east-1" {
		domain = "ec2.internal"
	}
	standard := firstLabel(nodeName) + "." + domain
	if !strings.Contains(nodeName, ".") {
		return []string{standard}
	}
	return appendNew([]string{nodeName}, standard)
}

// instanceNamed finds the instance of a Node that has no provider ID. Addresses, and so
// private DNS names, repeat from one VPC to the next, so such a match needs the cluster's tag.
func (n *Nodes) instanceNamed(ctx context.Context, nodeName string) (*Instance, error) {
	const remedy = "start the kubelet with --provider-id"
	if id, ok := idInName(nodeName); ok {
		return n.instanceWithID(ctx, id)
	}
	names := dnsNames(nodeName, n.account.Region)
	var found []*Instance
	// The API server allows no wildcard in a name, and a filter must never see one.
	if nodeName != "" && !strings.ContainsAny(nodeName, `*?\`) {
		var err error
		if found, err = n.directory.named(ctx, names); err != nil {
			return nil, err
		}
	}
	found = slices.DeleteFunc(found, func(i *Instance) bool { return i.State == string(ec2types.InstanceStateNameTerminated) })
	tagged := slices.DeleteFunc(slices.Clone(found), func(i *Instance) bool { return !n.account.Cluster.Uses(i.Tags) })
	tried := "the private DNS name " + strings.Join(names, " or ")
	switch {
	case len(tagged) == 1:
		return tagged[0], nil
	case len(tagged) > 1:
		return nil, fmt.Errorf("several instances of the cluster have %s (%s): %s", tried, idList(tagged), remedy)
	case len(found) > 0:
		return nil, fmt.Errorf("only instances without the tag %s have %s (%s): tag the right one, or %s", n.account.Cluster.TagKey(), tried, idList(found), remedy)
	}
	return nil, fmt.Errorf("%w: none in %s has %s, and the name does not begin with an instance id: %s", upstream.InstanceNotFound, n.account.Region, tried, remedy)
}

func idList(instances []*Instance) string {
	var ids []string
	for _, instance := range instances {
		ids = append(ids, instance.ID)
	}
	return strings.Join(distinct(ids), ", ")
}

func firstLabel(name string) string {
	label, _, _ := strings.Cut(name, ".")
	return label
}
