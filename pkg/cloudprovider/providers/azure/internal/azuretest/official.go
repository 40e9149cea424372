package azuretest

import (
	"encoding/json"
	"strings"

	v1 "k8s.io/api/core/v1"

	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/arm"
	"github.com/tropopause/tropopause/test/armsim"
)

// Official lays balancers out as the official manager is documented to, part by part and
// with none of the provider's code. A name that ends in -IPv6 is of that family.
type Official struct {
	*Cloud
	// Internal chooses the balancer that the next parts go on.
	Internal bool
	cluster  string
}

// Official is for a cluster of this name.
func (c *Cloud) Official(cluster string) *Official { return &Official{Cloud: c, cluster: cluster} }

// Prefix is what the names of a Service's parts begin with.
func Prefix(service *v1.Service) string {
	return "a" + strings.ReplaceAll(string(service.UID), "-", "")[:31]
}

func (o *Official) balancer() arm.ID {
	return o.Group.Network("loadBalancers", o.cluster+map[bool]string{true: "-internal"}[o.Internal])
}

func (o *Official) add(id arm.ID, kind string, part object) {
	o.t.Helper()
	if o.Read(id) == nil {
		o.Seed(id, object{"sku": object{"name": "Standard"}, "properties": object{kind: []object{part}}})
		return
	}
	o.Change(id, func(body object) {
		armsim.Set(body, "properties."+kind, append(armsim.Objects(body, "properties."+kind), part))
	})
}

func familySuffix(name string) string {
	return map[bool]string{true: "-IPv6"}[strings.HasSuffix(name, "-IPv6")]
}

// PublicIP makes a Service's managed one. More is JSON for further properties.
func (o *Official) PublicIP(service *v1.Service, suffix, more string) arm.ID {
	o.t.Helper()
	properties := object{"publicIPAllocationMethod": "Static", "publicIPAddressVersion": map[string]string{"": "IPv4", "-IPv6": "IPv6"}[suffix]}
	o.check(json.Unmarshal([]byte("{"+more+"}"), &properties))
	return o.Seed(o.Group.Network("publicIPAddresses", o.cluster+"-"+Prefix(service)+suffix), object{
		"sku": object{"name": "Standard"}, "zones": []string{"1", "2", "3"}, "properties": properties,
		"tags": object{"k8s-azure-service": service.Namespace + "/" + service.Name, "k8s-azure-cluster-name": o.cluster},
	})
}

// Frontend adds one, with its family's pool, and puts its address in the Service's status.
func (o *Official) Frontend(service *v1.Service, name string, publicIP arm.ID) {
	o.t.Helper()
	part := object{"name": name, "properties": object{"publicIPAddress": link(publicIP)}}
	if o.Internal {
		part = object{"name": name, "zones": []string{"1", "2", "3"}, "properties": object{"subnet": link(o.Subnet), "privateIPAllocationMethod": "Dynamic"}}
	}
	o.add(o.balancer(), "frontendIPConfigurations", part)
	if pool := o.cluster + familySuffix(name); o.Read(o.balancer().Child("backendAddressPools", pool)) == nil {
		o.add(o.balancer(), "backendAddressPools", object{"name": pool})
	}
	address := armsim.Text(o.Read(o.balancer().Child("frontendIPConfigurations", name)), "properties.privateIPAddress")
	if !o.Internal {
		address = armsim.Text(o.Read(publicIP), "properties.ipAddress")
	}
	service.Status.LoadBalancer.Ingress = append(service.Status.LoadBalancer.Ingress, v1.LoadBalancerIngress{IP: address})
}

// Probe adds one with the default pace, and returns its name.
func (o *Official) Probe(name, protocol string, port int, path string) string {
	o.t.Helper()
	properties := object{"protocol": protocol, "port": port, "intervalInSeconds": 5, "probeThreshold": 2}
	if path != "" {
		properties["requestPath"] = path
	}
	o.add(o.balancer(), "probes", object{"name": name, "properties": properties})
	return name
}

// Rule adds one with the default settings.
func (o *Official) Rule(name, frontend, protocol string, port int, probe string) {
	o.t.Helper()
	id := o.balancer()
	properties := object{
		"protocol": protocol, "frontendPort": port, "backendPort": port, "enableFloatingIP": true, "loadDistribution": "Default",
		"idleTimeoutInMinutes": 4, "disableOutboundSnat": false, "probe": link(id.Child("probes", probe)),
		"frontendIPConfiguration": link(id.Child("frontendIPConfigurations", frontend)), "backendAddressPool": link(id.Child("backendAddressPools", o.cluster+familySuffix(name))),
	}
	if protocol == "Tcp" {
		properties["enableTcpReset"] = true
	}
	o.add(id, "loadBalancingRules", object{"name": name, "properties": properties})
}

// Outbound adds the frontend, pool and rule that an installer makes for egress.
func (o *Official) Outbound() {
	o.t.Helper()
	id, address := o.balancer(), o.Seed(o.Group.Network("publicIPAddresses", "outbound"), `{"sku":{"name":"Standard"},"properties":{"publicIPAllocationMethod":"Static"}}`)
	o.add(id, "frontendIPConfigurations", object{"name": "outbound", "properties": object{"publicIPAddress": link(address)}})
	o.add(id, "backendAddressPools", object{"name": "aksOutboundBackendPool"})
	o.add(id, "outboundRules", object{"name": "aksOutboundRule", "properties": object{
		"protocol": "All", "frontendIPConfigurations": []object{link(id.Child("frontendIPConfigurations", "outbound"))},
		"backendAddressPool": link(id.Child("backendAddressPools", "aksOutboundBackendPool")),
	}})
}

// Members puts machines, and their uniform sets, in the cluster's pools that exist.
func (o *Official) Members(byAddress bool, all ...Machine) {
	o.t.Helper()
	for family, suffix := range []string{"", "-IPv6"} {
		pool := o.balancer().Child("backendAddressPools", o.cluster+suffix)
		if o.Read(pool) == nil {
			continue
		}
		var entries []object
		holders := map[arm.ID]string{}
		for _, m := range all {
			entries = append(entries, object{"name": m.Name, "properties": object{"ipAddress": []string{m.IPv4, m.IPv6}[family]}})
			if m.Set != "" && m.ID.Within(m.Set) {
				holders[m.Set] = "properties.virtualMachineProfile.networkProfile.networkInterfaceConfigurations.0.properties.ipConfigurations"
				holders[m.ID] = "properties.networkProfileConfiguration.networkInterfaceConfigurations.0.properties.ipConfigurations"
			} else {
				holders[m.NIC] = "properties.ipConfigurations"
			}
		}
		if byAddress {
			o.Seed(pool, object{"properties": object{"virtualNetwork": link(o.VNet), "loadBalancerBackendAddresses": entries}})
			continue
		}
		for holder, path := range holders {
			o.Change(holder, func(body object) {
				const pools = "properties.loadBalancerBackendAddressPools"
				configuration := armsim.Objects(body, path)[family]
				armsim.Set(configuration, pools, append(armsim.Objects(configuration, pools), link(pool)))
			})
		}
	}
}

// Allow adds a managed rule, given the end of its name. Its lists have commas.
func (o *Official) Allow(priority int, familyAndHash, protocol, sources, ports string, to ...string) {
	o.t.Helper()
	o.SecurityRule("k8s-azure-lb_allow_"+familyAndHash, priority, "Allow", protocol, sources, ports, to...)
}

// SecurityRule adds an inbound rule of any name.
func (o *Official) SecurityRule(name string, priority int, access, protocol, sources, ports string, to ...string) {
	o.t.Helper()
	properties := object{"priority": priority, "direction": "Inbound", "access": access, "protocol": protocol, "sourcePortRange": "*"}
	if properties["destinationPortRanges"] = strings.Split(ports, ","); ports == "*" {
		properties["destinationPortRange"], properties["destinationPortRanges"] = ports, []string{}
	}
	for key, values := range map[string][]string{"sourceAddressPrefix": strings.Split(sources, ","), "destinationAddressPrefix": to} {
		if len(values) == 1 {
			properties[key] = values[0]
		} else {
			properties[key+"es"] = values
		}
	}
	o.add(o.SecurityGroup, "securityRules", object{"name": name, "properties": properties})
}
