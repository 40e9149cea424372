package armsim

import (
	"cmp"
	"maps"
	"net/http"
	"net/netip"
	"slices"
	"strings"
)

const (
	poolAddresses = "properties.loadBalancerBackendAddresses"
	nicOfAddress  = "properties.networkInterfaceIPConfiguration.id"
)

// nicMembers are the IP configurations that have joined a pool.
func (s *store) nicMembers(pool string) []string { return s.referringTo(pool, poolsField) }

func (s *Server) showMembers(pool Object) {
	var configurations []any
	addresses := array(pool, poolAddresses)
	for _, member := range s.nicMembers(Text(pool, "id")) {
		nic := s.referrers[keyOf(Text(pool, "id"))][poolsField][member]
		configurations = append(configurations, link(member))
		addresses = append(addresses, Object{
			"name":       Text(nic.body, "properties.resourceGuid") + "_" + nameOf(member),
			"properties": Object{"networkInterfaceIPConfiguration": link(member)},
		})
	}
	if configurations != nil {
		Set(pool, "properties.backendIPConfigurations", configurations)
		Set(pool, poolAddresses, addresses)
	}
}

// prepareMembers leaves only the IP members in each pool. The others are stored on their NICs.
func (s *Server) prepareMembers(w *write) error {
	if w.kind != balancerKind {
		return nil
	}
	for _, pool := range w.children("backendAddressPools") {
		id, addresses := Text(pool, "id"), []any{}
		var sentNICs []string
		for _, entry := range Objects(pool, poolAddresses) {
			if nic := Text(entry, nicOfAddress); nic != "" && Text(entry, "properties.ipAddress") == "" {
				sentNICs = append(sentNICs, keyOf(nic))
			} else {
				addresses = append(addresses, entry)
			}
		}
		if w.child == "" && !w.direct && s.behaviour.BalancerPutKeepsAddresses {
			addresses = cloneValue(append([]any{}, array(w.childBefore(pool), poolAddresses)...)).([]any)
			fill(pool, Object{"properties": Object{"virtualNetwork": At(w.childBefore(pool), "properties.virtualNetwork")}})
		}
		Set(pool, poolAddresses, addresses)
		members := s.nicMembers(id)
		for i, member := range members {
			members[i] = keyOf(member)
		}
		slices.Sort(members)
		slices.Sort(sentNICs)
		if len(members) > 0 && len(addresses) > 0 || w.child == keyOf(id) && !w.direct && !slices.Equal(members, sentNICs) {
			return invalid("ModificationOfNICIpConfigBackendPoolNotSupported", "Pool %s has members that are NICs. They change only on the NIC, and cannot be mixed with addresses.", id)
		}
		if err := s.checkAddresses(pool); err != nil {
			return err
		}
	}
	return nil
}

func (s *Server) checkAddresses(pool Object) error {
	entries, seen := Objects(pool, poolAddresses), map[string]bool{}
	if limit := s.behaviour.Limits.PoolMembers; len(entries) > limit {
		return poolFull(Text(pool, "id"), limit)
	}
	for _, entry := range entries {
		name := Text(entry, "name")
		address, err := netip.ParseAddr(Text(entry, "properties.ipAddress"))
		switch {
		case err != nil, name == "":
			return invalid("InvalidBackendAddress", "Member %q of pool %s needs a name and an ipAddress.", name, Text(pool, "name")).unconfirmed()
		case seen["name "+keyOf(name)], seen[address.String()]:
			return invalid("DuplicateBackendAddress", "Pool %s has the name %s or the address %s twice.", Text(pool, "name"), name, address).unconfirmed()
		case cmp.Or(Text(pool, "properties.virtualNetwork.id"), Text(entry, "properties.virtualNetwork.id"), Text(entry, "properties.subnet.id")) == "":
			return invalid("BackendAddressNeedsVirtualNetwork", "Pool %s, or its member %s, must name a virtual network.", Text(pool, "name"), name).unconfirmed()
		}
		seen["name "+keyOf(name)], seen[address.String()] = true, true
	}
	return nil
}

func poolFull(id string, limit int) error {
	return invalid("BackendAddressPoolMemberLimitReached", "Pool %s can have %d members.", id, limit).unconfirmed()
}

// poolsOf returns the keys of the pools that a NIC, an instance or a set's model has joined.
func poolsOf(references []reference) (pools []string) {
	for _, ref := range references {
		if ref.field == poolsField && !slices.Contains(pools, ref.to) {
			pools = append(pools, ref.to)
		}
	}
	return pools
}

func (s *Server) tooManyRules(id string) error {
	return invalid("LoadBalancerRuleCountLimitReachedForNic", "%s would be behind more than %d rules.", id, s.behaviour.Limits.RulesPerNIC)
}

// checkJoins checks the pools that a NIC, an instance or a set's model is to be in.
func (s *Server) checkJoins(w *write) error {
	balancers, rules := map[bool]*resource{}, 0
	var joined []string
	if w.old != nil {
		joined = poolsOf(w.old.references)
	}
	for _, key := range poolsOf(referencesOf(w.kind, w.body)) {
		balancer, pool := s.find(key)
		internal, limit := isInternal(balancer.body), s.behaviour.Limits.PoolMembers
		switch other := balancers[internal]; {
		case other != nil && other != balancer && isNIC(w.kind):
			return invalid("NetworkInterfaceUsesMultipleLoadBalancersOfSameType", "%s cannot use both %s and %s.", w.id, other.id, balancer.id).unconfirmed()
		case other != nil && other != balancer:
			return invalid("VMScaleSetCannotUseMultipleLoadBalancersOfSameType", "%s cannot use both %s and %s.", w.id, other.id, balancer.id)
		case len(array(pool, poolAddresses)) > 0:
			return invalid("NicCannotJoinIpBasedBackendPool", "Pool %s has members that are addresses.", Text(pool, "id")).unconfirmed()
		case !slices.Contains(joined, key) && len(s.referrers[key][poolsField]) >= limit && len(s.nicMembers(key)) >= limit:
			return poolFull(Text(pool, "id"), limit)
		}
		balancers[internal], rules = balancer, rules+len(s.referrers[key]["backendAddressPools"])
	}
	if rules > s.behaviour.Limits.RulesPerNIC {
		return s.tooManyRules(w.id)
	}
	return nil
}

func (s *Server) checkRulesOfMembers(w *write) error {
	rules := map[string]int{}
	for _, rule := range w.children("loadBalancingRules") {
		rules[keyOf(Text(rule, "properties.backendAddressPool.id"))]++
	}
	for pool := range rules {
		for _, member := range s.referrers[pool][poolsField] {
			sum := 0
			for _, key := range poolsOf(member.references) {
				if within(key, keyOf(w.id)) {
					sum += rules[key]
				} else {
					sum += len(s.referrers[key]["backendAddressPools"])
				}
			}
			if sum > s.behaviour.Limits.RulesPerNIC {
				return s.tooManyRules(member.id)
			}
		}
	}
	return nil
}

// answerMigration makes the NIC members of pools into addresses.
func (s *Server) answerMigration(id string, sent Object) (*reply, error) {
	if err := s.missing(id); err != nil {
		return nil, err
	}
	balancer := s.resources[keyOf(id)]
	if balancer.operation != nil {
		return nil, busy(balancer)
	}
	names, migrated := texts(sent, "pools"), []any{}
	if len(names) == 0 {
		for _, pool := range Objects(balancer.body, "properties.backendAddressPools") {
			names = append(names, Text(pool, "name"))
		}
	}
	for _, name := range names {
		if err := s.missing(id + "/backendAddressPools/" + name); err != nil {
			return nil, err
		}
	}
	for _, name := range names {
		s.migrate(balancer, keyOf(id+"/backendAddressPools/"+name))
		migrated = append(migrated, name)
	}
	return &reply{status: http.StatusOK, body: Object{"migratedPools": migrated}}, nil
}

func (s *Server) migrate(balancer *resource, key string) {
	s.amend(balancer, func(body Object) {
		pool := childrenOf(balancerKind, body)[key]
		for _, member := range s.nicMembers(key) {
			nic, configuration := s.find(member)
			Set(pool, "properties.virtualNetwork", link(parentOf(Text(configuration, "properties.subnet.id"))))
			push(pool, poolAddresses, Object{
				"name":       Text(nic.body, "properties.resourceGuid") + "_" + nameOf(member),
				"properties": Object{"ipAddress": Text(configuration, "properties.privateIPAddress")},
			})
		}
	})
	for _, member := range slices.Collect(maps.Values(s.referrers[key][poolsField])) {
		s.amend(member, func(body Object) {
			visit("", body, func(_ string, o Object) {
				if pools, ok := o[poolsField].([]any); ok {
					o[poolsField] = slices.DeleteFunc(pools, func(pool any) bool {
						id, _ := At(pool, "id").(string)
						return keyOf(id) == key
					})
				}
			})
		})
	}
}

// Member is one member of a backend pool.
type Member struct {
	// Address is the private IP. Name is that of an IP member's entry.
	Address, Name string
	// NIC and Machine are ids, and are empty for an IP member. Machine is a VM or an instance.
	NIC, Machine string
}

// Members returns the members of a pool, of either type, in the order of their addresses. A
// pool that does not exist has none.
func (s *Server) Members(pool string) (members []Member) {
	s.mu.Lock()
	defer s.mu.Unlock()
	_, body := s.find(pool)
	for _, entry := range Objects(body, poolAddresses) {
		members = append(members, Member{Address: Text(entry, "properties.ipAddress"), Name: Text(entry, "name")})
	}
	for _, id := range s.nicMembers(pool) {
		nic, configuration := s.find(id)
		member := Member{Address: Text(configuration, "properties.privateIPAddress"), NIC: nic.id}
		for machine := range s.referrers[nic.key]["networkInterfaces"] {
			member.Machine = machine
		}
		members = append(members, member)
	}
	slices.SortFunc(members, func(a, b Member) int {
		return cmp.Or(cmp.Compare(len(a.Address), len(b.Address)), strings.Compare(a.Address, b.Address))
	})
	return members
}
