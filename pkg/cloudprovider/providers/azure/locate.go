package azure

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/tropopause/tropopause/pkg/cloudprovider"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/arm"
)

// probeName need not be the name of anything.
const probeName = "tropopause-probe"

// DescribeCloud asks for one resource in the cluster's group, since no loop's role may read the
// group itself. ARM's answer tells a missing resource from a missing group.
func (p *provider) DescribeCloud(ctx context.Context, _ string) (cloudprovider.Location, error) {
	client, settings := p.connection.Current()
	location := cloudprovider.Location{Region: settings.Location, Facts: []string{"subscription " + settings.Subscription, "resource group " + settings.ResourceGroup}}
	if !strings.EqualFold(settings.Network.Subscription, settings.Subscription) {
		location.Facts = append(location.Facts, "network subscription "+settings.Network.Subscription)
	}
	location.Facts = append(location.Facts, fmt.Sprintf("sign-in with a %s", settings.Auth.Identity.Method))

	// Each loop's least role may read one of these kinds.
	group := arm.Group(settings.Subscription, settings.ResourceGroup)
	var denial error
	for _, id := range []arm.ID{group.Compute("virtualMachines", probeName), group.Network("loadBalancers", probeName), group.Compute("disks", probeName)} {
		switch _, err := arm.Find[struct{}](ctx, client, id); {
		case arm.GroupNotFound(err):
			return location, fmt.Errorf("the subscription %s has no resource group %s: check subscriptionId and resourceGroup in the cloud config", settings.Subscription, settings.ResourceGroup)
		case arm.Is(err, "SubscriptionNotFound", "InvalidSubscriptionId"):
			return location, fmt.Errorf("the manager's identity sees no subscription %s: check subscriptionId and tenantId in the cloud config", settings.Subscription)
		case !arm.Denied(err):
			return location, err
		default:
			denial = cmp.Or(denial, err)
		}
	}
	return location, fmt.Errorf("%w; if it has one, check resourceGroup in the cloud config", denial)
}
