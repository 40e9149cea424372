package armsim

import "strings"

// A kind is a resource type in lower case.
const (
	groupKind         = "microsoft.resources/subscriptions/resourcegroups"
	balancerKind      = "microsoft.network/loadbalancers"
	frontendKind      = balancerKind + "/frontendipconfigurations"
	poolKind          = balancerKind + "/backendaddresspools"
	publicIPKind      = "microsoft.network/publicipaddresses"
	prefixKind        = "microsoft.network/publicipprefixes"
	securityGroupKind = "microsoft.network/networksecuritygroups"
	routeTableKind    = "microsoft.network/routetables"
	networkKind       = "microsoft.network/virtualnetworks"
	subnetKind        = networkKind + "/subnets"
	nicKind           = "microsoft.network/networkinterfaces"
	privateLinkKind   = "microsoft.network/privatelinkservices"
	vmKind            = "microsoft.compute/virtualmachines"
	setKind           = "microsoft.compute/virtualmachinescalesets"
	instanceKind      = setKind + "/virtualmachines"
	instanceNICKind   = instanceKind + "/networkinterfaces"
	instanceIPKind    = instanceNICKind + "/ipconfigurations/publicipaddresses"
	diskKind          = "microsoft.compute/disks"
	snapshotKind      = "microsoft.compute/snapshots"
)

// shape is what the server does to every resource, or every child, of one kind.
type shape struct {
	// name is the type as ARM spells it. For a child it is the array that holds it.
	name     string
	defaults Object
	// shown are the properties that are worked out for each reply, and so ignored in a write.
	shown string
	// kept are the paths that the server sets, and that a client cannot change.
	kept string
	// fixed are the paths that are refused if they change.
	fixed    string
	children []shape
	// writable says that a child has PUT and DELETE of its own.
	writable bool
}

func properties(text string) Object { return Object{"properties": literal(text)} }

const ruleLinks = "loadBalancingRules outboundRules outboundRule inboundNatRules inboundNatPools"

var nicShape = shape{
	name: "Microsoft.Network/networkInterfaces", shown: "virtualMachine primary macAddress", kept: "properties.resourceGuid",
	defaults: literal(`{"kind":"Regular","properties":{"dnsSettings":{"dnsServers":[],"appliedDnsServers":[],"internalDomainNameSuffix":"simulated.internal.cloudapp.net"},
		"enableAcceleratedNetworking":false,"vnetEncryptionSupported":false,"enableIPForwarding":false,"disableTcpStateTracking":false,"hostedWorkloads":[],
		"tapConfigurations":[],"nicType":"Standard","allowPort25Out":true,"defaultOutboundConnectivityEnabled":false,"auxiliaryMode":"None","auxiliarySku":"None"}}`),
	children: []shape{{name: "ipConfigurations", defaults: properties(`{"privateIPAllocationMethod":"Dynamic","privateIPAddressVersion":"IPv4"}`)}},
}

var publicIPShape = shape{
	name: "Microsoft.Network/publicIPAddresses", shown: "ipConfiguration natGateway",
	kept: "properties.resourceGuid properties.ipAddress", fixed: "zones properties.publicIPAddressVersion properties.publicIPPrefix.id",
	defaults: literal(`{"sku":{"name":"Basic","tier":"Regional"},"properties":{"publicIPAddressVersion":"IPv4","publicIPAllocationMethod":"Dynamic","idleTimeoutInMinutes":4,"ipTags":[]}}`),
}

// usualPublicIP has the defaults of a public IP that a test, or a scale set, makes.
var usualPublicIP = literal(`{"sku":{"name":"Standard"},"properties":{"publicIPAllocationMethod":"Static"}}`)

// shapes has the kinds that are modelled. Any other is stored as it is sent.
var shapes = map[string]shape{
	groupKind: {name: "Microsoft.Resources/resourceGroups"},
	balancerKind: {
		name: "Microsoft.Network/loadBalancers", kept: "properties.resourceGuid", fixed: "sku.name",
		defaults: literal(`{"sku":{"name":"Basic","tier":"Regional"}}`),
		children: []shape{
			{name: "frontendIPConfigurations", shown: ruleLinks + " privateLinkServices", defaults: properties(`{"privateIPAllocationMethod":"Dynamic"}`)},
			{name: "backendAddressPools", writable: true, shown: ruleLinks + " backendIPConfigurations", defaults: properties(`{"loadBalancerBackendAddresses":[]}`)},
			{name: "loadBalancingRules", defaults: properties(`{"enableFloatingIP":false,"idleTimeoutInMinutes":4,"enableTcpReset":false,"loadDistribution":"Default","disableOutboundSnat":false}`)},
			{name: "probes", shown: ruleLinks, defaults: properties(`{"intervalInSeconds":15,"numberOfProbes":2,"probeThreshold":1}`)},
			{name: "inboundNatRules", writable: true, shown: "backendIPConfiguration"},
			{name: "outboundRules"},
			{name: "inboundNatPools"},
		},
	},
	publicIPKind:   publicIPShape,
	instanceIPKind: publicIPShape,
	prefixKind: {
		name: "Microsoft.Network/publicIPPrefixes", shown: "publicIPAddresses", kept: "properties.resourceGuid properties.ipPrefix", fixed: "properties.prefixLength",
		defaults: literal(`{"sku":{"name":"Standard","tier":"Regional"},"properties":{"publicIPAddressVersion":"IPv4","ipTags":[]}}`),
	},
	securityGroupKind: {
		name: "Microsoft.Network/networkSecurityGroups", shown: "defaultSecurityRules subnets networkInterfaces", kept: "properties.resourceGuid",
		children: []shape{{name: "securityRules", writable: true, defaults: emptyRuleLists}},
	},
	routeTableKind: {
		name: "Microsoft.Network/routeTables", shown: "subnets", kept: "properties.resourceGuid", defaults: properties(`{"disableBgpRoutePropagation":false}`),
		children: []shape{{name: "routes", writable: true, defaults: properties(`{"hasBgpOverride":false}`)}},
	},
	networkKind: {
		name: "Microsoft.Network/virtualNetworks", kept: "properties.resourceGuid",
		defaults: properties(`{"privateEndpointVNetPolicies":"Disabled","virtualNetworkPeerings":[],"enableDdosProtection":false}`),
		children: []shape{{
			name: "subnets", writable: true, shown: "ipConfigurations",
			defaults: properties(`{"delegations":[],"privateEndpointNetworkPolicies":"Disabled","privateLinkServiceNetworkPolicies":"Enabled"}`),
		}},
	},
	nicKind:         nicShape,
	instanceNICKind: nicShape,
	privateLinkKind: {
		name: "Microsoft.Network/privateLinkServices", kept: "properties.resourceGuid properties.alias",
		defaults: properties(`{"enableProxyProtocol":false,"fqdns":[]}`),
		children: []shape{{name: "ipConfigurations", defaults: nicShape.children[0].defaults}, {name: "privateEndpointConnections", writable: true}},
	},
	vmKind: {
		name: "Microsoft.Compute/virtualMachines", shown: "instanceView", kept: "properties.vmId properties.timeCreated", fixed: "zones",
		defaults: properties(`{"storageProfile":{"dataDisks":[]}}`),
	},
	setKind: {
		name: "Microsoft.Compute/virtualMachineScaleSets", kept: "properties.uniqueId properties.timeCreated", fixed: "properties.orchestrationMode",
		defaults: properties(`{"orchestrationMode":"Uniform"}`),
	},
	instanceKind: {
		name: "Microsoft.Compute/virtualMachineScaleSets/virtualMachines", shown: "instanceView",
		kept: "instanceId sku zones tags properties.vmId properties.timeCreated properties.networkProfile properties.osProfile properties.latestModelApplied",
	},
	diskKind: {
		name: "Microsoft.Compute/disks", shown: "diskState", kept: "properties.uniqueId properties.timeCreated",
		fixed: "zones properties.creationData.createOption properties.creationData.sourceResourceId",
	},
	snapshotKind: {name: "Microsoft.Compute/snapshots", shown: "diskState", kept: "properties.uniqueId properties.timeCreated"},
}

var emptyRuleLists = properties(`{"sourcePortRanges":[],"destinationPortRanges":[],"sourceAddressPrefixes":[],"destinationAddressPrefixes":[]}`)

// childShape finds the shape of a kind that is an array in its parent.
func childShape(kind string) (shape, bool) {
	for _, child := range shapes[above(kind)].children {
		if strings.EqualFold(child.name, nameOf(kind)) {
			return child, true
		}
	}
	return shape{}, false
}

func modelled(kind string) bool {
	_, isChild := childShape(kind)
	return isChild || shapes[kind].name != ""
}

// ofNetwork reports whether the network provider serves the kind.
func ofNetwork(kind string) bool {
	return strings.HasPrefix(kind, "microsoft.network/") || strings.HasPrefix(kind, instanceNICKind)
}

func isNIC(kind string) bool { return kind == nicKind || kind == instanceNICKind }

func hasETag(kind string) bool {
	return ofNetwork(kind) || kind == vmKind || kind == setKind || kind == instanceKind
}
