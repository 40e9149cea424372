package role

import (
	"slices"
	"strings"
)

// Official reports whether the action is documented for the official manager or the
// official disk driver, so that a cluster which runs them is likely to allow it already.
func Official(action string) bool {
	same := func(other string) bool { return strings.EqualFold(action, other) }
	return slices.ContainsFunc(officialManager, same) || slices.ContainsFunc(officialDiskDriver, same)
}

var officialManager = []string{
	"Microsoft.Compute/virtualMachines/read",
	"Microsoft.Compute/virtualMachineScaleSets/read",
	"Microsoft.Compute/virtualMachineScaleSets/virtualMachines/instanceView/read",
	"Microsoft.Compute/virtualMachineScaleSets/virtualMachines/networkInterfaces/ipconfigurations/publicipaddresses/read",
	"Microsoft.Compute/virtualMachineScaleSets/virtualMachines/networkInterfaces/read",
	"Microsoft.Compute/virtualMachineScaleSets/virtualMachines/read",
	"Microsoft.Compute/virtualMachineScaleSets/virtualMachines/write",
	"Microsoft.Compute/virtualMachineScaleSets/write",
	"Microsoft.Network/applicationSecurityGroups/joinNetworkSecurityRule/action",
	"Microsoft.Network/loadBalancers/backendAddressPools/delete",
	"Microsoft.Network/loadBalancers/backendAddressPools/join/action",
	"Microsoft.Network/loadBalancers/backendAddressPools/read",
	"Microsoft.Network/loadBalancers/backendAddressPools/write",
	"Microsoft.Network/loadBalancers/delete",
	"Microsoft.Network/loadBalancers/inboundNatRules/join/action",
	"Microsoft.Network/loadBalancers/read",
	"Microsoft.Network/loadBalancers/write",
	"Microsoft.Network/networkInterfaces/read",
	"Microsoft.Network/networkInterfaces/write",
	"Microsoft.Network/networkSecurityGroups/join/action",
	"Microsoft.Network/networkSecurityGroups/read",
	"Microsoft.Network/networkSecurityGroups/write",
	"Microsoft.Network/privateLinkServices/delete",
	"Microsoft.Network/privateLinkServices/privateEndpointConnections/delete",
	"Microsoft.Network/privateLinkServices/read",
	"Microsoft.Network/privateLinkServices/write",
	"Microsoft.Network/publicIPAddresses/delete",
	"Microsoft.Network/publicIPAddresses/join/action",
	"Microsoft.Network/publicIPAddresses/read",
	"Microsoft.Network/publicIPAddresses/write",
	"Microsoft.Network/publicIPPrefixes/join/action",
	"Microsoft.Network/routeTables/read",
	"Microsoft.Network/routeTables/routes/delete",
	"Microsoft.Network/routeTables/routes/read",
	"Microsoft.Network/routeTables/routes/write",
	"Microsoft.Network/routeTables/write",
	"Microsoft.Network/virtualNetworks/read",
	"Microsoft.Network/virtualNetworks/subnets/join/action",
	"Microsoft.Network/virtualNetworks/subnets/read",
	"Microsoft.Network/virtualNetworks/subnets/write",
}

// officialDiskDriver has what the driver needs beyond the manager's.
var officialDiskDriver = []string{
	"Microsoft.Compute/diskEncryptionSets/read",
	"Microsoft.Compute/disks/delete",
	"Microsoft.Compute/disks/read",
	"Microsoft.Compute/disks/write",
	"Microsoft.Compute/locations/DiskOperations/read",
	"Microsoft.Compute/locations/operations/read",
	"Microsoft.Compute/snapshots/delete",
	"Microsoft.Compute/snapshots/read",
	"Microsoft.Compute/snapshots/write",
	"Microsoft.Compute/virtualMachines/write",
}
