package machines

import "github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/role"

const (
	withVMs     = "there are plain VMs or flexible scale sets"
	withUniform = "there are uniform scale sets"
)

// Needs are the actions that reading machines takes.
var Needs = []role.Need{
	{Action: "Microsoft.Compute/virtualMachines/read"},
	{Action: "Microsoft.Network/networkInterfaces/read", When: withVMs},
	{Action: "Microsoft.Network/publicIPAddresses/read", When: "a VM has a public IP"},
	{Action: "Microsoft.Compute/virtualMachineScaleSets/read", When: "vmType is vmss, or node-ipam serves a scale set"},
	{Action: "Microsoft.Compute/virtualMachineScaleSets/virtualMachines/read", When: withUniform},
	{Action: "Microsoft.Compute/virtualMachineScaleSets/virtualMachines/instanceView/read", When: withUniform},
	{Action: "Microsoft.Compute/virtualMachineScaleSets/networkInterfaces/read", When: withUniform},
	{Action: "Microsoft.Compute/virtualMachineScaleSets/publicIPAddresses/read", When: "a uniform scale set gives its instances public IPs"},
}
