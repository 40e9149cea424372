package cloud

import (
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/cloud-provider/api"

	"github.com/tropopause/tropopause/pkg/cloudprovider"
)

// FailoverTaintValue tells the out-of-service taint that the lifecycle loop sets
// from one that an operator set.
const FailoverTaintValue = "tropopause-instance-stopped"

// Selects reports whether --node-selector picks a Node, whichever cloud it runs in.
func (c *Cloud) Selects(node *v1.Node) bool { return c.selector.Matches(labels.Set(node.Labels)) }

// Owns reports whether a Node, which may be nil, is this cloud's to manage.
func (c *Cloud) Owns(node *v1.Node) bool {
	if node == nil || !c.Selects(node) {
		return false
	}
	if filter, ok := c.provider.(cloudprovider.NodeFilter); ok && !filter.ManagesNode(node) {
		return false
	}
	id := node.Spec.ProviderID
	if ids, ok := c.provider.(cloudprovider.ProviderIDs); ok && id != "" {
		return ids.OwnsProviderID(id)
	}
	// Some providers use schemes that are not their name, so an unfamiliar one proves nothing.
	scheme := Scheme(id)
	return strings.Contains(strings.ToLower(c.Name()), scheme) || !slices.Contains([]string{
		"aws", "azure", "digitalocean", "gce", "hcloud", "ibm", "linode", "local", "oci", "openstack", "vsphere",
	}, scheme)
}

// FailsOverByDefault reports whether the provider offers cloudprovider.FailoverByDefault.
func (c *Cloud) FailsOverByDefault() bool {
	_, offered := c.provider.(cloudprovider.FailoverByDefault)
	return offered
}

// Scheme is the part of a provider ID that names the cloud. It may be empty.
func Scheme(providerID string) string {
	if scheme, _, found := strings.Cut(providerID, "://"); found {
		return strings.ToLower(scheme)
	}
	return ""
}

// Taint returns a Node's taint with this key, or nil.
func Taint(node *v1.Node, key string) *v1.Taint {
	if i := slices.IndexFunc(node.Spec.Taints, func(t v1.Taint) bool { return t.Key == key }); i >= 0 {
		return &node.Spec.Taints[i]
	}
	return nil
}

// Condition returns the zero value if the Node has none of this type.
func Condition(node *v1.Node, conditionType v1.NodeConditionType) v1.NodeCondition {
	if i := slices.IndexFunc(node.Status.Conditions, func(c v1.NodeCondition) bool { return c.Type == conditionType }); i >= 0 {
		return node.Status.Conditions[i]
	}
	return v1.NodeCondition{}
}

// Ready reports whether a Node's Ready condition is true.
func Ready(node *v1.Node) bool { return Condition(node, v1.NodeReady).Status == v1.ConditionTrue }

// Uninitialized reports whether a Node still waits for the node loop.
func Uninitialized(node *v1.Node) bool { return Taint(node, api.TaintExternalCloudProvider) != nil }

// Trim drops the parts of a Node that no cloud loop reads, if the provider does
// without them too. Such a Node must never be written back whole. The node loop does
// write one that is not initialised, so that is left as it is.
func (c *Cloud) Trim(object any) {
	node, isNode := object.(*v1.Node)
	if _, lean := c.provider.(cloudprovider.LeanNodes); !isNode || !lean || Uninitialized(node) {
		return
	}
	status := v1.NodeStatus{
		Addresses:       node.Status.Addresses,
		VolumesInUse:    node.Status.VolumesInUse,
		VolumesAttached: node.Status.VolumesAttached,
	}
	for _, condition := range node.Status.Conditions {
		if condition.Type == v1.NodeReady || condition.Type == v1.NodeNetworkUnavailable {
			status.Conditions = append(status.Conditions, condition)
		}
	}
	node.Status = status
}
