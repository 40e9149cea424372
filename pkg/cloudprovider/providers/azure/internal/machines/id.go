package machines

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"

	v1 "k8s.io/api/core/v1"

	"github.com/tropopause/tropopause/pkg/cloudprovider"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/arm"
)

const (
	scheme       = "azure://"
	managedLabel = "kubernetes.azure.com/managed"
	groupLabel   = "kubernetes.azure.com/resource-group"

	kindVMs  = "virtualMachines"
	kindSets = "virtualMachineScaleSets"
)

var computeID = regexp.MustCompile(`(?i)^azure:///subscriptions/([^/]+)/resourceGroups/([^/]+)/providers/Microsoft\.Compute/(.+)$`)

// Managed reports whether a Node stands for a machine in Azure. One that does not is left alone.
func Managed(node *v1.Node) bool {
	return !strings.EqualFold(node.Labels[managedLabel], "false") && (node.Spec.ProviderID == "" || computeID.MatchString(node.Spec.ProviderID))
}

// ParseProviderID returns the ID of a VM or of a uniform set's instance. It takes any letter
// case, and an instance by its number or as <set>_<number>.
func ParseProviderID(providerID string) (arm.ID, bool) {
	match := computeID.FindStringSubmatch(providerID)
	if match == nil {
		return "", false
	}
	group, path := arm.Group(match[1], strings.ToLower(match[2])), strings.Split(match[3], "/")
	switch {
	case len(path) == 2 && strings.EqualFold(path[0], kindVMs) && path[1] != "":
		return group.Compute(kindVMs, path[1]), true
	case len(path) == 4 && strings.EqualFold(path[0], kindSets) && path[1] != "" && strings.EqualFold(path[2], kindVMs):
		digits := strings.TrimPrefix(strings.ToLower(path[3]), strings.ToLower(path[1])+"_")
		if number, err := strconv.ParseUint(digits, 10, 64); err == nil {
			return group.Compute(kindSets, path[1], kindVMs, strconv.FormatUint(number, 10)), true
		}
	}
	return "", false
}

// idOf is for a Node that has a provider ID.
func idOf(node *v1.Node) (arm.ID, error) {
	id, ok := ParseProviderID(node.Spec.ProviderID)
	if !ok {
		return "", fmt.Errorf("%w: the provider ID %q does not end in virtualMachines/<name> or virtualMachineScaleSets/<set>/virtualMachines/<number>: correct the kubelet's --provider-id and delete the Node",
			cloudprovider.ErrInvalidRequest, node.Spec.ProviderID)
	}
	return id, nil
}

func groupOf(id arm.ID) arm.ID {
	return arm.Group(id.NameOf("subscriptions"), id.NameOf("resourceGroups"))
}

func inUniformSet(id arm.ID) bool { return id.NameOf(kindSets) != "" }

// collectionOf is the list that has a machine: its uniform set's, or its group's.
func collectionOf(id arm.ID) arm.ID {
	if inUniformSet(id) {
		return id.Parent().Child(kindVMs)
	}
	return groupOf(id).Compute(kindVMs)
}
