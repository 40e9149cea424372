package config

import "strings"

// inertGroup has keys that are accepted with any value, and have no effect.
type inertGroup struct {
	reason string
	names  []string
}

var inertGroups = []inertGroup{
	{"Every node is read from ARM, in bulk.", words("useInstanceMetadata listVmssVirtualMachinesWithoutInstanceView")},
	{"Changes are merged and written at once, with no timer.",
		words("routeUpdateIntervalInSeconds routeUpdateWaitingInSeconds loadBalancerBackendPoolUpdateIntervalInSeconds")},
	{"Caches need no tuning.", append(words("disableAPICallCache"), suffixed("CacheTTLInSeconds",
		"vm loadBalancer nsg routeTable publicIP pls vmss vmssVirtualMachines vmssFlex vmssFlexVM availabilitySets availabilitySetNodes nonVmssUniformNodes")...)},
	{"The curve of the retries is the SDK's.", words("cloudProviderBackoffExponent cloudProviderBackoffJitter cloudProviderBackoffMode")},
	{"All loops slow down when Azure asks for it.", append(
		words("cloudProviderRateLimit cloudProviderRateLimitQPS cloudProviderRateLimitBucket cloudProviderRateLimitQPSWrite cloudProviderRateLimitBucketWrite"),
		suffixed("RateLimit", `route routeTable subnets interface loadBalancer publicIPAddress securityGroup virtualMachine virtualMachineScaleSet
			virtualMachineSize availabilitySet disk attachDetachDisk snapshot storageAccount containerService deployment privateDNS privateDNSZoneGroup
			privateEndpoint privateLinkService virtualNetwork`)...)},
	{"They are for Basic load balancers.", words("primaryAvailabilitySetName primaryScaleSetName maximumLoadBalancerRuleCount")},
	{"It is for a second tenant.", words("auxiliaryTokenProvider")},
	{"The flags choose between a file and a Secret.", words("cloudConfigType secretName secretNamespace cloudConfigKey")},
	{"The official manager ignores them too.", words("identitySystem enableMultipleStandardLoadBalancers nodePoolsWithoutDedicatedSLB")},
	{"They belong to other programs that read the file.", words("providerVaultName providerKeyName providerKeyVersion")},
}

func words(text string) []string { return strings.Fields(text) }

func suffixed(suffix, stems string) (names []string) {
	for _, stem := range words(stems) {
		names = append(names, stem+suffix)
	}
	return names
}
