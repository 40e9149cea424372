package doctor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"

	"github.com/tropopause/tropopause/internal/cloud"
	"github.com/tropopause/tropopause/internal/phrase"
	"github.com/tropopause/tropopause/pkg/cloudprovider"
)

// witnesses is how many Ready Nodes the cloud is asked about.
const witnesses = 3

func (d *doctor) reportCredentials(err error) {
	d.add(Finding{
		Check: checkCredentials, Status: Problem, Message: "they are missing, or the cloud rejects them", Cause: err.Error(),
		Fix: "give the manager valid credentials, and run this command with the same ones",
	})
}

func (d *doctor) checkCloud(ctx context.Context) {
	d.out.Doing("Asking the cloud")
	location, err := d.Cloud.Describe(ctx)
	switch {
	case errors.Is(err, cloudprovider.ErrCredentials):
		d.reportCredentials(err)
		return
	case err != nil:
		d.add(Finding{Check: checkCloud, Status: Problem, Message: "it cannot be reached, or does not have what the configuration names", Cause: err.Error()})
	case d.Cloud.CanDescribe():
		d.say(checkCredentials, OK, "", "the cloud accepts them")
		d.say(checkCloud, OK, "", "it answers: %s", strings.Join(append([]string{"region " + cmp.Or(location.Region, "none")}, location.Facts...), ", "))
	default:
		d.say(checkCredentials, Skipped, "", "the provider %s has no check of its own, so only the lookups below try them", d.Cloud.Name())
	}
	ready := slices.DeleteFunc(slices.Clone(d.objects.nodes), func(node *v1.Node) bool {
		return !d.Cloud.Owns(node) || node.Spec.ProviderID == "" || !cloud.Ready(node)
	})
	d.answers = d.checkRegion(location.Region, ready) && err == nil && d.checkWitnesses(ctx, ready)
}

// checkRegion passes if any Node is in the provider's region.
func (d *doctor) checkRegion(region string, ready []*v1.Node) bool {
	regions := map[string]bool{}
	for _, node := range ready {
		if label := node.Labels[v1.LabelTopologyRegion]; label != "" {
			regions[strings.ToLower(label)] = true
		}
	}
	if region == "" || len(regions) == 0 || regions[strings.ToLower(region)] {
		return true
	}
	theirs := strings.Join(slices.Sorted(maps.Keys(regions)), " or ")
	d.add(Finding{
		Check: checkIdentity, Status: Problem, Message: "the region is wrong",
		Cause: fmt.Sprintf("the provider works in %s, but the Ready Nodes are in %s", region, theirs),
		Fix:   "set the region to " + theirs + " in the cloud config",
	})
	return false
}

// checkWitnesses rests on this: a Node that is Ready has an instance.
func (d *doctor) checkWitnesses(ctx context.Context, ready []*v1.Node) bool {
	instances, ok := d.Cloud.Instances()
	if ready = ready[:min(len(ready), witnesses)]; !ok || len(ready) == 0 {
		d.say(checkIdentity, Skipped, "", "no Ready Node has an instance to ask about%s", d.clusterUID())
		return true
	}
	var failure error
	for _, node := range ready {
		state, err := instances.State(ctx, node)
		if failure = cmp.Or(failure, err); err == nil && (state == cloudprovider.InstanceRunning || state == cloudprovider.InstanceStopped) {
			d.say(checkIdentity, OK, "", "the cloud knows the instance of node/%s%s", node.Name, d.clusterUID())
			return true
		}
	}
	if failure != nil && !cloud.Delayed(failure) {
		d.add(Finding{Check: checkCloud, Status: Problem, Message: "it does not say whether the Nodes' instances exist", Cause: failure.Error()})
		return false
	} else if failure != nil {
		d.add(Finding{Check: checkCloud, Status: Warning, Message: "it is too busy to be asked about the Nodes", Cause: failure.Error()})
		return false
	}
	d.add(Finding{
		Check: checkIdentity, Status: Problem, Message: "the region, the account or the cluster ID is wrong",
		Cause: fmt.Sprintf("asked about %s, such as node/%s, the cloud knows none of their instances", phrase.Count(len(ready), "Ready Node"), ready[0].Name),
		Fix:   "compare the cloud config and the credentials with the provider ID " + ready[0].Spec.ProviderID,
	})
	return false
}

func (d *doctor) clusterUID() string {
	if !d.Cloud.HasInventory() {
		return ""
	}
	return "; the cluster's UID is " + string(d.Cloud.ClusterUID())
}
