package armsim

import (
	"maps"
	"slices"
	"strings"
)

// reference is an object in a body that has the id of something else.
type reference struct {
	// from is the id of the child or resource that refers, and field the key that the object lies under.
	from, field string
	// to is the key of the target.
	to     string
	object Object
}

const poolsField = "loadBalancerBackendAddressPools"

func referencesOf(kind string, body Object) (found []reference) {
	collect := func(from, key string, value any) {
		visit(key, value, func(field string, o Object) {
			if id, _ := o["id"].(string); id != "" {
				found = append(found, reference{from, field, keyOf(id), o})
			}
		})
	}
	fields := object(body, "properties")
	for _, key := range slices.Sorted(maps.Keys(fields)) {
		if _, isChild := childShape(kind + "/" + key); !isChild {
			collect(Text(body, "id"), key, fields[key])
			continue
		}
		for _, child := range Objects(fields, key) {
			collect(Text(child, "id"), "properties", child["properties"])
		}
	}
	return found
}

func (s *store) indexReferences(r *resource, references []reference) {
	type edge struct{ from, field, to string }
	const had, has = 1, 2
	changes := map[edge]int{}
	for _, ref := range r.references {
		delete(s.referrers[ref.to][ref.field], ref.from)
		changes[edge{ref.from, ref.field, ref.to}] |= had
	}
	for _, ref := range references {
		if s.referrers[ref.to] == nil {
			s.referrers[ref.to] = map[string]map[string]*resource{}
		}
		if s.referrers[ref.to][ref.field] == nil {
			s.referrers[ref.to][ref.field] = map[string]*resource{}
		}
		s.referrers[ref.to][ref.field][ref.from] = r
		changes[edge{ref.from, ref.field, ref.to}] |= has
	}
	r.references = references
	for e, sides := range changes {
		// Taking or dropping a public IP or a NIC, and joining or leaving a pool, changes the ETag there.
		if sides != had|has && (e.field == "publicIPAddress" || e.field == "networkInterfaces" || e.field == poolsField && isNIC(r.kind)) {
			if target, _ := s.find(e.to); target != nil {
				target.used = true
				target.touch()
			}
		}
	}
}

// referringTo returns the sorted ids of what refers to id by a field, from the network provider's side.
func (s *store) referringTo(id, field string) (ids []string) {
	for from, r := range s.referrers[keyOf(id)][field] {
		if ofNetwork(r.kind) {
			ids = append(ids, from)
		}
	}
	slices.Sort(ids)
	return ids
}

// checkReferences also spells each reference as its target is spelt.
func (s *Server) checkReferences(w *write) error {
	siblings, had := childrenOf(w.kind, w.body), map[string]bool{}
	if w.old != nil {
		for _, ref := range w.old.references {
			had[ref.to] = true
		}
	}
	for _, ref := range referencesOf(w.kind, w.body) {
		id, kind, own := Text(ref.object, "id"), kindOf(ref.to), within(ref.to, keyOf(w.id))
		owner, target := s.find(id)
		if own {
			owner, target = nil, siblings[ref.to]
		}
		switch {
		case target == nil && wellFormed(id) && (!modelled(kind) || ref.field == "managedDisk" || own && strings.HasPrefix(kind, instanceNICKind)):
			ref.object["id"] = s.spelt(id)
			continue
		case target == nil && !wellFormed(id) && !knownLinks[ref.field]:
			continue
		case target == nil, s.behaviour.ExactChildNames && id != topOf(id) && nameOf(id) != nameOf(Text(target, "id")):
			return invalid("InvalidResourceReference", "%s refers to %s, which does not exist.", ref.from, id)
		case owner == nil:
		case owner.state == deleting && !had[ref.to], kind == publicIPKind && owner.state != succeeded && !w.direct:
			return invalid("ReferencedResourceNotProvisioned", "Resource %s used by %s is in state %s, not Succeeded.", owner.id, ref.from, owner.state)
		case s.behaviour.LockReferenced && owner.operation != nil && ofNetwork(w.kind) && !had[ref.to] && !w.direct:
			return busy(owner)
		case ofNetwork(kind) && !says(owner.body, "location", Text(w.body, "location")):
			return invalid("InvalidResourceReference", "%s refers to %s, which is in another region.", ref.from, id)
		}
		ref.object["id"] = target["id"]
	}
	return nil
}

// knownLinks are the fields whose id must be that of a resource.
var knownLinks = map[string]bool{
	"subnet": true, "publicIPAddress": true, "publicIPPrefix": true, "frontendIPConfiguration": true, "backendAddressPool": true,
	"backendAddressPools": true, "probe": true, poolsField: true, "virtualNetwork": true, "networkSecurityGroup": true,
	"routeTable": true, "networkInterfaces": true, "virtualMachineScaleSet": true,
}

// spelt gives an id the stored spelling of its group, and ARM's of its type.
func (s *store) spelt(id string) string {
	group := s.resources[keyOf(groupOf(id))]
	if group == nil {
		return id
	}
	top := topOf(id)
	if r := s.resources[keyOf(top)]; r != nil {
		return r.id + id[len(top):]
	}
	if name := shapes[kindOf(top)].name; name != "" && strings.Count(top, "/") == 8 {
		return group.id + "/providers/" + name + "/" + nameOf(top) + id[len(top):]
	}
	return group.id + id[len(groupOf(id)):]
}

// checkUnused refuses to remove r, or the child of it that has the key, while another resource refers to it.
func (s *store) checkUnused(r *resource, key string, entire bool) error {
	var user string
	var by *resource
	for _, referrers := range s.referrers[key] {
		for from, referrer := range referrers {
			if referrer != r && (by == nil || from < user) {
				user, by = from, referrer
			}
		}
	}
	if by == nil || !modelled(r.kind) || r.kind == setKind || r.kind == instanceKind {
		return nil
	}
	switch kind, ofSet := kindOf(key), strings.HasPrefix(by.kind, setKind); {
	case kind == publicIPKind:
		return invalid("PublicIPAddressCannotBeDeleted", "Public IP %s is still allocated to %s.", r.id, user)
	case kind == diskKind:
		return conflict("OperationNotAllowed", "Disk %s is attached to VM %s.", nameOf(r.id), user)
	case r.kind == balancerKind && ofSet && entire:
		return invalid("LoadBalancerInUseByVirtualMachineScaleSet", "Load balancer %s is in use by virtual machine scale set %s.", r.id, topOf(user))
	case kind == poolKind && ofSet:
		return invalid("LoadBalancerBackendAddressPoolInUseByVirtualMachineScaleSet", "Pool %s is in use by virtual machine scale set %s.", nameOf(key), topOf(user)).unconfirmed()
	default:
		code := map[string]string{
			poolKind: "LoadBalancerBackendAddressPoolInUse", frontendKind: "CannotDeleteLoadBalancerWithPrivateLinkService",
			subnetKind: "InUseSubnetCannotBeDeleted", nicKind: "NicInUse", prefixKind: "InUsePublicIpPrefixCannotBeDeleted",
			securityGroupKind: "InUseNetworkSecurityGroupCannotBeDeleted", routeTableKind: "InUseRouteTableCannotBeDeleted",
		}[kind]
		if code == "" {
			code = "InUseResourceCannotBeDeleted"
		}
		return invalid(code, "%s of %s is in use by %s.", nameOf(key), r.id, user).unconfirmed()
	}
}

func (s *Server) checkDeletable(r *resource) error {
	if holders := s.holders(r); r.kind == diskKind && len(holders) > 0 {
		return conflict("OperationNotAllowed", "Disk %s is attached to VM %s.", nameOf(r.id), holders[0].id)
	}
	for _, key := range append(slices.Sorted(maps.Keys(r.children)), r.key) {
		if err := s.checkUnused(r, key, true); err != nil {
			return err
		}
	}
	return nil
}
