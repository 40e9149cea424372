package armsim

import (
	"fmt"
	"strings"
	"testing"
)

func rules(each ...string) string {
	for i, properties := range each {
		each[i] = fmt.Sprintf(`{'name':'r%d','properties':{'protocol':'Tcp','frontendIPConfiguration':{'id':'LB/frontendIPConfigurations/f'},'backendAddressPool':{'id':'LB/backendAddressPools/pool'},%s}}`, i, properties)
	}
	return `,'backendAddressPools':[{'name':'pool'}],'loadBalancingRules':[` + strings.Join(each, ",") + `]`
}

func attach(entries ...string) string {
	for i, entry := range entries {
		name, rest, _ := strings.Cut(entry, " ")
		entries[i] = `{'createOption':'Attach','managedDisk':{'id':'CMP/disks/` + name + `'},` + rest + `}`
	}
	return `{'properties':{'storageProfile':{'dataDisks':[` + strings.Join(entries, ",") + `]}}}`
}

func TestABadWriteIsRefusedAndChangesNothing(t *testing.T) {
	static := func(address string) string {
		return balancer(`{'name':'f','properties':{'subnet':{'id':'SUBNET'},'privateIPAllocationMethod':'Static','privateIPAddress':'`+address+`'}}`, "")
	}
	securityRules := func(sources ...string) string {
		for i, source := range sources {
			sources[i] = fmt.Sprintf(`{'name':'r%d','properties':{'priority':500,'direction':'Inbound','access':'Allow','protocol':'Tcp','sourcePortRange':'*',
				'destinationPortRanges':['80'],'destinationAddressPrefix':'10.0.0.9','sourceAddressPrefixes':[%s]}}`, i, source)
		}
		return `{'location':'eastus2','properties':{'securityRules':[` + strings.Join(sources, ",") + `]}}`
	}
	routes := func(n int, prefix func(int) int) string {
		var all []string
		for i := range n {
			all = append(all, fmt.Sprintf(`{'name':'r%d','properties':{'addressPrefix':'fd00:%x::/64','nextHopType':'None'}}`, i, prefix(i)))
		}
		return `{'location':'eastus2','properties':{'routes':[` + strings.Join(all, ",") + `]}}`
	}
	var many, five []string
	for i := range 301 {
		many = append(many, fmt.Sprintf(`'frontendPort':%d`, i+1))
	}
	s := newScene(t)
	for i := range 5 {
		s.seed(fmt.Sprint("CMP/disks/z", i), `{'sku':{'name':'Premium_ZRS'},'properties':{'diskSizeGB':8,'creationData':{'createOption':'Empty'}}}`)
		five = append(five, fmt.Sprintf("z%d 'lun':%d", i, i))
	}
	s.seed("CMP/virtualMachineScaleSets/set/virtualMachines/0", attach("d1 'lun':0"))
	s.seed("NET/publicIPAddresses/basic", `{'sku':{'name':'Basic'}}`)
	s.seed("NET/publicIPAddresses/broken", `{}`)
	s.want("failing an address", s.SetState(expand("NET/publicIPAddresses/broken"), "Failed"), nil)
	s.seed("NET/publicIPAddresses/second", `{}`)
	public := func(name string) string { return strings.Replace(frontend, "/ip'", "/"+name+"'", 1) }
	s.seed("LB2", balancer(public("second"), `,'backendAddressPools':[{'name':'pool'}]`))
	s.seed("CMP/virtualMachineScaleSets/set", `{'properties':{'virtualMachineProfile':{'networkProfile':`+nicModels(strings.Replace(inPool, "LB", "LB2", 1))+`}}}`)
	s.seed("LB3", static("10.0.0.99"))
	s.seed("NET/privateLinkServices/link", `{'properties':{'loadBalancerFrontendIpConfigurations':[{'id':'LB3/frontendIPConfigurations/f'}]}}`)
	before := s.Snapshot()

	for _, c := range [][3]string{
		{"400 InvalidResourceReference", "PUT LB4", balancer(public("absent"), "")},
		{"400 InvalidResourceReference", "PUT LB", balancer(frontend, rules(`'frontendPort':80,'probe':{'id':'LB/probes/absent'}`))},
		{"400 ReferencedResourceNotProvisioned", "PUT LB4", balancer(public("broken"), "")},
		{"400 PublicIPReferencedByMultipleIPConfigs", "PUT LB4", balancer(frontend, "")},
		{"400 PublicIPAndLBSkuDoNotMatch", "PUT LB4", balancer(public("basic"), "")},
		{"400 LoadBalancerWithoutFrontendIPCantHaveChildResources", "PUT LB", balancer("", `,'backendAddressPools':[{'name':'pool'}]`)},
		{"400 PrivateIPAddressIsAllocated", "PUT LB4", static("10.0.0.4")},
		{"400 PrivateIPAddressNotInSubnet", "PUT LB4", static("10.0.1.4")},
		{"400 PrivateIPAddressInReservedRange", "PUT LB4", static("10.0.0.3")},
		{"400 PrivateIPAddressInReservedRange", "PUT LB4", static("10.0.0.255")},
		{"400 RulesUseSameBackendPortProtocolAndPool", "PUT LB", balancer(frontend, rules(`'frontendPort':80`, `'frontendPort':81,'backendPort':80`))},
		{"400 RulesOfSameLoadBalancerTypeUseSameFrontendPortProtocolAndIPConfig", "PUT LB", balancer(frontend, rules(`'frontendPort':80`, `'frontendPort':80,'backendPort':81`))},
		{"400 LoadBalancingRuleMustDisableSNATSinceSameFrontendIPConfigurationIsReferencedByOutboundRule", "PUT LB",
			balancer(frontend, rules(`'frontendPort':80`)+`,'outboundRules':[{'name':'o','properties':{'frontendIPConfigurations':[{'id':'LB/frontendIPConfigurations/f'}]}}]`)},
		{"400 LoadBalancerRuleCountLimitReachedForNic", "PUT LB", balancer(frontend, rules(many...))},
		{"400 InvalidResourceName", "PUT LB/backendAddressPools/" + strings.Repeat("a", 81), `{}`},
		{"400 ModificationOfNICIpConfigBackendPoolNotSupported", "PUT LB/backendAddressPools/pool", `{}`},
		{"400 LoadBalancerBackendAddressPoolInUse", "PUT LB", balancer(frontend, "")},
		{"400 LoadBalancerBackendAddressPoolInUseByVirtualMachineScaleSet", "DELETE LB2/backendAddressPools/pool", ""},
		{"400 LoadBalancerInUseByVirtualMachineScaleSet", "DELETE LB2", ""},
		{"400 CannotDeleteLoadBalancerWithPrivateLinkService", "DELETE LB3", ""},
		{"400 VMScaleSetCannotUseMultipleLoadBalancersOfSameType", "PUT CMP/virtualMachineScaleSets/set/virtualMachines/0",
			`{'properties':{'networkProfileConfiguration':` + nicModels(strings.Replace(inPool, "]", ",{'id':'LB2/backendAddressPools/pool'}]", 1)) + `}}`},
		{"400 PublicIPAddressCannotBeDeleted", "DELETE NET/publicIPAddresses/ip", ""},
		{"400 DnsRecordInUse", "PUT NET/publicIPAddresses/new", `{'location':'eastus2','properties':{'dnsSettings':{'domainNameLabel':'taken'}}}`},
		{"400 InvalidTagValueLength", "PUT NET/publicIPAddresses/new", `{'location':'eastus2','tags':{'a':'` + strings.Repeat("a", 257) + `'}}`},
		{"400 SecurityRuleConflict", "PUT NET/networkSecurityGroups/g", securityRules(`'1.0.0.0/8'`, `'2.0.0.0/8'`)},
		{"400 OverlappingSubnetsNotPermittedInSecurityRule", "PUT NET/networkSecurityGroups/g", securityRules(`'1.2.0.0/16','2.0.0.0/8','1.0.0.0/8'`)},
		{"400 ResourceCannotContainAddressPrefixesFromDifferentAddressFamilies", "PUT NET/networkSecurityGroups/g", securityRules(`'fd00::/8'`)},
		{"400 RouteConflict", "PUT NET/routeTables/t", routes(2, func(int) int { return 1 })},
		{"400 RouteCountLimitReached", "PUT NET/routeTables/t", routes(401, func(i int) int { return i })},
		{"400 InvalidRequestFormat", "PUT NET/routeTables/t", `{'location':'eastus2','properties':{'routes':[7]}}`},
		{"400 InvalidRequestContent", "PUT NET/routeTables/t", `{'location':`},
		{"400 InvalidParameter", "PUT CMP/virtualMachineScaleSets/set/virtualMachines/7", `{}`},
		{"400 InvalidParameter", "PUT CMP/virtualMachines/vm", attach("z0 'lun':0", "z1 'lun':0")},
		{"400 BadRequest", "PUT CMP/virtualMachines/vm", attach("d2 'lun':0")},
		{"409 ConflictingUserInput", "PUT CMP/virtualMachines/vm", attach("d1 'lun':0")},
		{"409 OperationNotAllowed", "PUT CMP/virtualMachines/vm", attach(five...)},
		{"409 OperationNotAllowed", "DELETE CMP/disks/d1", ""},
		{"400 BadRequest", "PATCH CMP/disks/d2", `{'properties':{'diskSizeGB':4}}`},
		{"404 ParentResourceNotFound", "PUT LB4/backendAddressPools/pool", `{}`},
		{"404 ResourceGroupNotFound", "PUT " + group + "2/providers/Microsoft.Network/routeTables/t", `{'location':'eastus2'}`},
		{"204", "DELETE LB4", ""},
	} {
		method, address, _ := strings.Cut(c[1], " ")
		s.want(c[1], s.send(method, address, c[2]), c[0])
	}
	s.want("changes", before.Diff(s.Snapshot()), []string(nil))
}

func TestOnlyUnconfirmedCodesCanBeReplaced(t *testing.T) {
	s := newScene(t)
	s.Tune(func(b *Behaviour) { b.OtherCodes = true })
	s.want("unconfirmed", s.send("DELETE", "LB", ""), "400 SomeOtherCode")
	s.want("confirmed", s.send("DELETE", "NET/publicIPAddresses/ip", ""), "400 PublicIPAddressCannotBeDeleted")
}

func TestARoleNeedsTheActionsOfWhatABodyLinksTo(t *testing.T) {
	s := newScene(t)
	put := func() answer { return s.send("PUT", "NET/networkInterfaces/nic", nic(inPool)) }
	s.Allow("*/read")
	s.want("a read", s.send("GET", "LB", ""), "200")
	s.want("a write", put(), "403 AuthorizationFailed")
	s.Allow("Microsoft.Network/networkInterfaces/write", "Microsoft.Network/virtualNetworks/*")
	s.want("without the pool's join", put(), "403 LinkedAuthorizationFailed")
	s.Allow("Microsoft.Network/networkInterfaces/write", "Microsoft.Network/virtualNetworks/*", "Microsoft.Network/loadBalancers/backendAddressPools/join/action")
	s.want("with it", put(), "200")
	s.RevokeTokens("client")
	s.want("with a revoked token", put(), "401 InvalidAuthenticationToken")
}
