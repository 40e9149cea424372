package balancer

import "github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/role"

const (
	network = "Microsoft.Network/"
	sets    = "Microsoft.Compute/virtualMachineScaleSets/"

	withNICPools = "the pool type is nodeIPConfiguration"
	withVMs      = withNICPools + ", and there are plain VMs or flexible scale sets"
	withUniform  = withNICPools + ", and there are uniform scale sets"
)

// Needs are the actions that balancers take.
var Needs = []role.Need{
	{Action: network + "loadBalancers/read"},
	{Action: network + "loadBalancers/write"},
	{Action: network + "loadBalancers/delete"},
	{Action: network + "publicIPAddresses/read"},
	{Action: network + "publicIPAddresses/write"},
	{Action: network + "publicIPAddresses/delete"},
	{Action: network + "publicIPAddresses/join/action"},
	{Action: network + "networkSecurityGroups/read"},
	{Action: network + "networkSecurityGroups/write"},
	{Action: network + "virtualNetworks/subnets/read"},
	{Action: network + "virtualNetworks/subnets/join/action"},
	{Action: network + "publicIPPrefixes/join/action", When: "a Service names a public IP prefix"},
	{Action: network + "applicationSecurityGroups/joinNetworkSecurityRule/action", When: "a rule of the security group names an application security group"},
	{Action: network + "privateLinkServices/read", Without: "Only Azure's own check keeps a frontend that a private link service uses."},

	{Action: network + "loadBalancers/backendAddressPools/read", When: "the pool type is nodeIP, or was"},
	{Action: network + "loadBalancers/backendAddressPools/write", When: "the pool type is nodeIP, or was"},
	{Action: network + "virtualNetworks/joinLoadBalancer/action", When: "the pool type is nodeIP"},
	{Action: network + "loadBalancers/migrateToIpBased/action", When: "enableMigrateToIPBasedBackendPoolAPI is set"},

	{Action: network + "loadBalancers/backendAddressPools/join/action", When: withNICPools},
	{Action: network + "loadBalancers/inboundNatRules/join/action", When: withNICPools + ", and a NIC has a NAT rule"},
	{Action: network + "networkSecurityGroups/join/action", When: withNICPools + ", and a NIC has a security group"},
	{Action: "Microsoft.Compute/virtualMachines/read", When: withVMs},
	{Action: network + "networkInterfaces/read", When: withVMs},
	{Action: network + "networkInterfaces/write", When: withVMs},
	{Action: sets + "read", When: withNICPools},
	{Action: sets + "write", When: withUniform},
	{Action: sets + "virtualMachines/read", When: withUniform},
	{Action: sets + "virtualMachines/write", When: withUniform},
}
