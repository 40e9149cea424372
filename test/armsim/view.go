package armsim

import "fmt"

// view is a resource as a GET shows it. The caller may change it.
func (s *Server) view(r *resource) Object {
	body := clone(r.body)
	switch r.kind {
	case balancerKind:
		s.showBalancer(r, body)
	case publicIPKind, instanceIPKind:
		for _, user := range s.referringTo(r.id, "publicIPAddress") {
			Set(body, "properties.ipConfiguration", link(user))
		}
	case prefixKind:
		s.showReferrers(body, "publicIPPrefix", "publicIPAddresses")
	case securityGroupKind:
		Set(body, "properties.defaultSecurityRules", defaultSecurityRules(r))
		for _, user := range s.referringTo(r.id, "networkSecurityGroup") {
			push(body, "properties."+nameOf(above(user)), link(user))
		}
	case routeTableKind:
		s.showReferrers(body, "routeTable", "subnets")
	case networkKind:
		for _, subnet := range Objects(body, "properties.subnets") {
			s.showReferrers(subnet, "subnet", "ipConfigurations")
		}
	case nicKind, instanceNICKind:
		s.showMachine(r, body)
	case privateLinkKind:
		for _, configuration := range Objects(body, "properties.ipConfigurations") {
			if says(configuration, "properties.privateIPAllocationMethod", "Dynamic") {
				Set(configuration, "properties.privateIPAddress", nil)
			}
		}
	case diskKind, snapshotKind:
		s.showHolders(r, body)
	}
	r.stamp(body)
	for _, shape := range shapes[r.kind].children {
		for _, child := range Objects(body, "properties."+shape.name) {
			r.stamp(child)
		}
	}
	return body
}

// viewOf is view for a resource or a child that exists.
func (s *Server) viewOf(id string) Object {
	r, _ := s.find(id)
	body := s.view(r)
	if key := keyOf(id); key != r.key {
		return childrenOf(r.kind, body)[key]
	}
	return body
}

func (r *resource) stamp(o Object) {
	Set(o, "properties.provisioningState", r.state)
	if r.etag != "" {
		o["etag"] = r.etag
	}
}

func (s *Server) showReferrers(o Object, field, as string) {
	for _, user := range s.referringTo(Text(o, "id"), field) {
		push(o, "properties."+as, link(user))
	}
}

func (s *Server) showMachine(nic *resource, body Object) {
	for _, machine := range s.referrers[nic.key]["networkInterfaces"] {
		if machine.kind != vmKind && machine.kind != instanceKind {
			continue
		}
		nics := Objects(machine.body, "properties.networkProfile.networkInterfaces")
		primary := len(nics) == 1
		for i, entry := range nics {
			if says(entry, "id", nic.id) {
				primary = primary || isTrue(entry, "properties.primary") || isTrue(machine.body, fmt.Sprintf("%s.%d.properties.primary", instanceNICs, i))
			}
		}
		Set(body, "properties.virtualMachine", link(machine.id))
		Set(body, "properties.primary", primary)
		Set(body, "properties.macAddress", fmt.Sprintf("00-0D-3A-%02X-%02X-%02X", byte(nic.order>>16), byte(nic.order>>8), byte(nic.order)))
	}
}
