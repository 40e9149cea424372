package config

import (
	"strings"
	"time"
)

// kind is the syntax of a value.
type kind string

const (
	text kind = "text"
	// name is that of something in Azure, and so one segment of a path.
	name    kind = "name"
	secret  kind = "secret"
	boolean kind = "bool"
	count   kind = "integer"
	pairs   kind = "map"
	list    kind = "list"
)

// key declares one setting. Parsing, the report and the reference all derive from it.
type key struct {
	name string
	kind kind
	// oneOf, if set, has the values that are allowed, as apply gets them.
	oneOf    []string
	required bool
	// The default is the value of the key that like names, or else fallback.
	fallback, like string
	// env names a variable that wins over the file.
	env     string
	meaning string
	// apply checks and stores the value, or the default. Keys are applied in the order of
	// their table. It is nil for a key that a later one reads.
	apply func(r *reader, v *value)
}

type section struct {
	title string
	keys  []key
}

var sections = []section{
	{"Cluster", clusterKeys},
	{"Credentials", credentialKeys},
	{"Nodes", nodeKeys},
	{"Network", networkKeys},
	{"Load balancers", balancerKeys},
	{"Tags", tagKeys},
	{"Requests", requestKeys},
}

var clusterKeys = []key{
	{name: "subscriptionId", kind: name, required: true, meaning: "The nodes' subscription.",
		apply: func(r *reader, v *value) { r.Subscription = v.text }},
	{name: "resourceGroup", kind: name, required: true, meaning: "The nodes' resource group.",
		apply: func(r *reader, v *value) { v.text = strings.ToLower(v.text); r.ResourceGroup = v.text }},
	{name: "location", kind: text, required: true, meaning: "The region, as `westeurope` or `West Europe`.", apply: (*reader).location},
	{name: "extendedLocationType", kind: text, oneOf: []string{"EdgeZone"}, meaning: "Set it together with the next key."},
	{name: "extendedLocationName", kind: name, meaning: "The edge zone in which resources are made.", apply: (*reader).edgeZone},
	{name: "resourceManagerEndpoint", kind: text, meaning: "The URL of ARM in a cloud of its own. Its metadata gives the rest.", apply: (*reader).endpoint},
	{name: "disableAzureStackCloud", kind: boolean, meaning: "Must be true with `AzureStackCloud`: the older API versions of Azure Stack Hub are not supported."},
	{name: "cloud", kind: text, apply: (*reader).cloud,
		meaning: "`AzurePublicCloud` (also `AzureCloud`, or empty), `AzureChinaCloud`, `AzureUSGovernmentCloud` (also `AzureUSGovernment`), " +
			"`AzureStackCloud`, or a name that `resourceManagerEndpoint` lists."},
	{name: "disableCloudProvider", kind: boolean, meaning: "True is refused.", apply: func(r *reader, v *value) {
		r.refuseIf(v.isTrue(), v, "stopping the loops through this file", "remove the key, and scale the manager to zero instead")
	}},
}

var credentialKeys = []key{
	{name: "tenantId", kind: name, env: "AZURE_TENANT_ID", meaning: "The identity's tenant. A managed identity needs none.",
		apply: func(r *reader, v *value) { r.Auth.Identity.Tenant = v.text }},
	{name: "aadClientId", kind: text, env: "AZURE_CLIENT_ID", meaning: "The application, for all but a managed identity.", apply: (*reader).client},
	{name: "aadFederatedTokenFile", kind: text, env: tokenFileVariable, meaning: "The token of a workload identity.",
		apply: func(r *reader, v *value) { r.Auth.Identity.TokenFile = v.text }},
	{name: "useFederatedWorkloadIdentityExtension", kind: boolean, meaning: "Sign in with a workload identity. `" + tokenFileVariable + "` sets it too.",
		apply: (*reader).workloadIdentity},
	{name: "useManagedIdentityExtension", kind: boolean, meaning: "Sign in with a managed identity of the manager's machine.",
		apply: func(r *reader, v *value) { r.offer(v.isTrue(), v, ManagedIdentity) }},
	{name: "userAssignedIdentityID", kind: text, meaning: "That identity's client id or resource id. Empty means the system-assigned one.",
		apply: func(r *reader, v *value) { r.Auth.Identity.Assigned = v.text }},
	{name: "aadClientSecret", kind: secret, env: "AZURE_CLIENT_SECRET", meaning: "The application's secret.", apply: (*reader).clientSecret},
	{name: "aadClientCertPath", kind: text, meaning: "The application's certificate and RSA key, as PEM or PKCS#12.", apply: func(r *reader, v *value) {
		r.Auth.Identity.CertificateFile = v.text
		r.offer(v.text != "", v, ClientCertificate)
	}},
	{name: "aadClientCertPassword", kind: secret, meaning: "The password of a PKCS#12 file.",
		apply: func(r *reader, v *value) { r.Auth.Identity.CertificatePassword = Secret(v.text) }},
	{name: "aadMSIDataPlaneIdentityPath", kind: text, meaning: "Refused, unless another way to sign in is set.", apply: (*reader).dataPlaneIdentity},
	{name: "networkResourceTenantID", kind: name, like: "tenantId", meaning: "Another tenant than the cluster's is refused.", apply: func(r *reader, v *value) {
		r.refuseIf(!strings.EqualFold(v.text, r.Auth.Identity.Tenant), v, "a network in a second tenant", "remove the key, or "+keepOfficial)
	}},
}

var nodeKeys = []key{
	{name: "vmType", kind: text, oneOf: []string{string(ScaleSets), string(PlainVMs), string(FlexibleSets)}, fallback: string(ScaleSets),
		meaning: "The kind of machine that the cluster mainly has.", apply: func(r *reader, v *value) { r.Nodes.VMType = VMType(v.text) }},
	{name: "disableAvailabilitySetNodes", kind: boolean, meaning: "With `vmss`: no node is a plain VM.", apply: func(r *reader, v *value) {
		if r.Nodes.NoPlainVMs = v.isTrue(); r.Nodes.NoPlainVMs && r.Nodes.VMType != ScaleSets {
			r.fail(v, "needs the vmType vmss; remove one of the two")
		}
	}},
	{name: "enableVmssFlexNodes", kind: boolean, meaning: "With `vmss`: some nodes are in flexible scale sets.",
		apply: func(r *reader, v *value) { r.Nodes.Flexible = v.isTrue() }},
	{name: "nodeInstanceNotFoundGracePeriodInSeconds", kind: count, fallback: "0", meaning: "A younger Node counts as existing even if ARM lacks its machine.",
		apply: func(r *reader, v *value) { r.Nodes.NotFoundGrace = v.seconds() }},
	{name: "putVMSSVMBatchSize", kind: count, fallback: "0", meaning: "How many instances of one scale set are written at once. 0 leaves it to the manager.",
		apply: func(r *reader, v *value) { r.Nodes.WriteBatch = int(v.count()) }},
}

var networkKeys = []key{
	{name: "networkResourceSubscriptionID", kind: name, like: "subscriptionId", meaning: "The subscription of all that follows, and of balancers and public addresses.",
		apply: func(r *reader, v *value) { r.Network.Subscription = v.text }},
	{name: "vnetName", kind: name, meaning: "The virtual network, for internal balancers and pools of addresses.",
		apply: func(r *reader, v *value) { r.Network.VNet.Name = v.text }},
	{name: "vnetResourceGroup", kind: name, like: "resourceGroup", meaning: "Its resource group.",
		apply: func(r *reader, v *value) { r.Network.VNet.Group = v.text }},
	{name: "subnetName", kind: name, meaning: "The subnet of internal balancers.",
		apply: func(r *reader, v *value) { r.Network.Subnet = v.text }},
	{name: "securityGroupName", kind: name, meaning: "The security group that gets the Services' rules. It must exist.",
		apply: func(r *reader, v *value) { r.Network.SecurityGroup.Name = v.text }},
	{name: "securityGroupResourceGroup", kind: name, like: "resourceGroup", meaning: "Its resource group.",
		apply: func(r *reader, v *value) { r.Network.SecurityGroup.Group = v.text }},
	{name: "routeTableName", kind: name, meaning: "The table for pod routes.",
		apply: func(r *reader, v *value) { r.Network.RouteTable.Name = v.text }},
	{name: "routeTableResourceGroup", kind: name, like: "resourceGroup", meaning: "Its resource group.",
		apply: func(r *reader, v *value) { r.Network.RouteTable.Group = v.text }},
	{name: "routeTableLimit", kind: count, fallback: "400", meaning: "How many routes Azure lets that table hold. The official manager ignores this key.",
		apply: func(r *reader, v *value) { r.Network.RouteLimit = int(v.positive()) }},
}

var balancerKeys = []key{
	{name: "loadBalancerSku", kind: text, oneOf: []string{"standard", "basic", "service"}, fallback: "standard",
		meaning: "With `basic`, no balancer is managed. `service` is refused.", apply: (*reader).sku},
	{name: "serviceGatewayEnabled", kind: boolean, meaning: "True is refused.",
		apply: func(r *reader, v *value) { r.refuseIf(v.isTrue(), v, serviceGateway, keepOfficial) }},
	{name: "multipleStandardLoadBalancerConfigurations", kind: list, meaning: "With any entry, no balancer is managed.", apply: func(r *reader, v *value) {
		r.leaveBalancersIf(v.text != "", v, "several standard load balancers are not supported", keepOfficial+" for Services")
	}},
	{name: "loadBalancerName", kind: name, meaning: "The balancer's name, if it is not that of `--cluster-name`.",
		apply: func(r *reader, v *value) { r.Balancers.Name = v.text }},
	{name: "loadBalancerResourceGroup", kind: name, like: "resourceGroup", meaning: "Its resource group.",
		apply: func(r *reader, v *value) { r.Balancers.Group = v.text }},
	{name: "loadBalancerBackendPoolConfigurationType", kind: text, oneOf: []string{"nodeIPConfiguration", "nodeIP", "podIP"}, fallback: "nodeIPConfiguration",
		meaning: "Whether nodes join a pool by interface or by address. `podIP` is refused.", apply: func(r *reader, v *value) {
			r.Balancers.PoolsByIP = v.text == "nodeIP"
			r.refuseIf(v.text == "podIP", v, "a pool of pods (podIP)", keepOfficial)
		}},
	{name: "enableMigrateToIPBasedBackendPoolAPI", kind: boolean, meaning: "Let Azure turn a pool of interfaces into one of addresses.",
		apply: func(r *reader, v *value) { r.Balancers.MigratePools = v.isTrue() }},
	{name: "preConfiguredBackendPoolLoadBalancerTypes", kind: text, apply: (*reader).presetPools,
		meaning: "`internal`, `external` or `all`: another tool owns that balancer's members, and it is never deleted."},
	{name: "excludeMasterFromStandardLB", kind: boolean, fallback: "true", meaning: "Keep control-plane Nodes out of the pools.",
		apply: func(r *reader, v *value) { r.Balancers.ExcludeControlPlane = v.isTrue() }},
	{name: "disableOutboundSNAT", kind: boolean, meaning: "Keep the Services' addresses from carrying the nodes' outbound traffic.",
		apply: func(r *reader, v *value) { r.Balancers.DisableOutboundSNAT = v.isTrue() }},
	{name: "clusterServiceLoadBalancerHealthProbeMode", kind: text, oneOf: []string{"servicenodeport", "shared"}, fallback: "servicenodeport",
		meaning: "What is probed under the traffic policy `Cluster`: each node port, or kube-proxy's own.",
		apply:   func(r *reader, v *value) { r.Balancers.SharedProbe = v.text == "shared" }},
	{name: "clusterServiceSharedLoadBalancerHealthProbePort", kind: count, fallback: "10256", meaning: "The port of the `shared` probe.", apply: (*reader).probePort},
	{name: "clusterServiceSharedLoadBalancerHealthProbePath", kind: text, fallback: "/healthz", meaning: "The path of the `shared` probe.",
		apply: func(r *reader, v *value) { r.Balancers.SharedProbePath = v.text }},
	{name: "enableIPTagMutationForExistingPublicIP", kind: boolean, meaning: "Change the IP tags of a public address in place.",
		apply: func(r *reader, v *value) { r.Balancers.MutableIPTags = v.isTrue() }},
	{name: "privateLinkServiceResourceGroup", kind: name, like: "resourceGroup", meaning: "Where private link services are.",
		apply: func(r *reader, v *value) { r.Balancers.PrivateLinkGroup = v.text }},
}

var tagKeys = []key{
	{name: "tags", kind: text, meaning: "Tags for the network resources that the manager writes, as `a=b,c=d`.", apply: (*reader).tags},
	{name: "tagsMap", kind: pairs, meaning: "The same as a map, for values with `,` or `=`. It wins over `tags`.", apply: (*reader).tagsMap},
	{name: "systemTags", kind: text, apply: (*reader).systemTags,
		meaning: "Prefixes, as `a,b`. If set, a tag is removed unless it is configured, has one of them, or is a manager's mark."},
}

var requestKeys = []key{
	{name: "userAgent", kind: text, meaning: "The start of the `User-Agent` header.",
		apply: func(r *reader, v *value) { r.Requests.UserAgent = v.text }},
	{name: "cloudProviderBackoff", kind: boolean, meaning: "Use the next two keys. Otherwise a failed request is sent again 3 times, the first after 0.8 s."},
	{name: "cloudProviderBackoffRetries", kind: count, fallback: "6", meaning: "How often a failed request is sent again.", apply: func(r *reader, v *value) {
		if retries := v.positive(); r.values["cloudProviderBackoff"].isTrue() {
			r.Requests.Retries = retries
		}
	}},
	{name: "cloudProviderBackoffDuration", kind: count, fallback: "5", meaning: "Seconds before the first retry. The delay about doubles each time, up to 60 s.",
		apply: func(r *reader, v *value) {
			if seconds := v.positive(); r.values["cloudProviderBackoff"].isTrue() {
				r.Requests.RetryDelay = time.Duration(seconds) * time.Second
			}
		}},
	{name: "enableMinimumRetryAfter", kind: boolean, meaning: "Raise a shorter `Retry-After` to `cloudProviderBackoffDuration`.", apply: func(r *reader, v *value) {
		if v.isTrue() {
			r.Requests.LeastRetryAfter = r.values["cloudProviderBackoffDuration"].seconds()
		}
	}},
}
