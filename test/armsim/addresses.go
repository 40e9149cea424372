package armsim

import (
	"net/netip"
	"regexp"
	"slices"
	"strings"
)

// Public addresses come from ranges that are never routed. Prefixes have ranges of their own.
var (
	publicRanges = map[bool]netip.Prefix{false: netip.MustParsePrefix("198.18.0.0/16"), true: netip.MustParsePrefix("2001:db8:a::/48")}
	prefixRanges = map[bool]netip.Prefix{false: netip.MustParsePrefix("198.19.0.0/16"), true: netip.MustParsePrefix("2001:db8:b::/48")}
)

const internet = "internet"

func claimsOf(kind string, body Object) (claims []claim) {
	if kind == publicIPKind || kind == instanceIPKind {
		if address, err := netip.ParseAddr(Text(body, "properties.ipAddress")); err == nil {
			claims = append(claims, claim{internet, address})
		}
		if At(body, "properties.dnsSettings.fqdn") != nil {
			claims = append(claims, labelClaim(body))
		}
	}
	for _, holder := range append(Objects(body, "properties.frontendIPConfigurations"), Objects(body, "properties.ipConfigurations")...) {
		if address, err := netip.ParseAddr(Text(holder, "properties.privateIPAddress")); err == nil {
			claims = append(claims, claim{networkOf(holder), address})
		}
	}
	return claims
}

// labelClaim lets one address of each family have a label.
func labelClaim(body Object) claim {
	return claim{scope: keyOf(Text(body, "properties.dnsSettings.fqdn") + " " + Text(body, "properties.publicIPAddressVersion"))}
}

func networkOf(holder Object) string { return keyOf(parentOf(Text(holder, "properties.subnet.id"))) }

func subnetRanges(subnet Object) []string {
	return oneOrMany(subnet, "properties.addressPrefix", "properties.addressPrefixes")
}

func oneOrMany(o Object, one, many string) []string {
	if text := Text(o, one); text != "" {
		return append(texts(o, many), text)
	}
	return texts(o, many)
}

func reserved(address netip.Addr, prefix netip.Prefix) bool {
	return !prefix.Contains(address.Prev().Prev().Prev().Prev()) || !prefix.Contains(address.Next())
}

func (s *Server) rangeFor(holder Object) (netip.Prefix, error) {
	id, v6 := Text(holder, "properties.subnet.id"), says(holder, "properties.privateIPAddressVersion", "IPv6")
	_, subnet := s.find(id)
	var found netip.Prefix
	wanted, _ := netip.ParseAddr(Text(holder, "properties.privateIPAddress"))
	for _, text := range subnetRanges(subnet) {
		if prefix, err := netip.ParsePrefix(text); err == nil && prefix.Addr().Is6() == v6 && (!found.IsValid() || prefix.Contains(wanted)) {
			found = prefix
		}
	}
	if !found.IsValid() {
		return found, invalid("SubnetHasNoPrefixOfAddressVersion", "%s needs a subnet with a range of its address version, and has %q.", Text(holder, "id"), id).unconfirmed()
	}
	return found, nil
}

// assignPrivate gives each frontend or IP configuration its address. A dynamic one keeps what it has.
func (s *Server) assignPrivate(w *write, holders []Object) error {
	const field = "properties.privateIPAddress"
	taken := map[claim]bool{}
	free := func(c claim) bool { return !taken[c] && (s.claimed[c] == nil || s.claimed[c] == w.old) }
	var waiting []Object
	for _, holder := range holders {
		fill(holder, Object{"properties": Object{"privateIPAddressVersion": "IPv4"}})
		if before := w.childBefore(holder); !says(holder, "properties.privateIPAllocationMethod", "Static") && (!w.direct || At(holder, field) == nil) {
			if Set(holder, field, nil); !same(before, holder, "properties.subnet.id") || !same(before, holder, "properties.privateIPAddressVersion") {
				waiting = append(waiting, holder)
				continue
			}
			Set(holder, field, At(before, field))
		}
		prefix, err := s.rangeFor(holder)
		if err != nil {
			return err
		}
		address, _ := netip.ParseAddr(Text(holder, field))
		c := claim{networkOf(holder), address}
		switch {
		case !prefix.Contains(address):
			return invalid("PrivateIPAddressNotInSubnet", "The address %q is not in %s.", Text(holder, field), prefix)
		case reserved(address, prefix):
			return invalid("PrivateIPAddressInReservedRange", "The address %s is one of the five that %s reserves.", address, prefix)
		case !free(c):
			return invalid("PrivateIPAddressIsAllocated", "%s asks for %s, which is already allocated.", Text(holder, "id"), address)
		}
		taken[c] = true
		Set(holder, field, address.String())
	}
	for _, holder := range waiting {
		prefix, err := s.rangeFor(holder)
		if err != nil {
			return err
		}
		c := s.firstUnclaimed(networkOf(holder), prefix)
		for taken[c] || s.claimed[c] != nil {
			c.address = c.address.Next()
		}
		if !prefix.Contains(c.address.Next()) {
			return invalid("SubnetIsFull", "The range %s has no free address.", prefix).unconfirmed()
		}
		taken[c] = true
		Set(holder, field, c.address.String())
	}
	return nil
}

func (s *store) firstUnclaimed(network string, prefix netip.Prefix) claim {
	start := claim{network, prefix.Masked().Addr().Next().Next().Next().Next()}
	c := start
	if searched, ok := s.searched[start]; ok {
		c.address = searched
	}
	for s.claimed[c] != nil {
		c.address = c.address.Next()
	}
	s.searched[start] = c.address
	return c
}

var dnsLabel = regexp.MustCompile(`^[a-z][a-z0-9-]{1,61}[a-z0-9]$`)

func (s *Server) preparePublicIP(w *write) error {
	_, prefix := s.find(Text(w.body, "properties.publicIPPrefix.id"))
	address, _ := netip.ParseAddr(Text(w.body, "properties.ipAddress"))
	holder := s.claimed[claim{internet, address}]
	switch limit := s.behaviour.Limits.PublicIPs; {
	case w.old == nil && w.kind == publicIPKind && len(s.byKind[publicIPKind]) >= limit && len(s.under(subscriptionOf(w.id), publicIPKind)) >= limit:
		return invalid("PublicIPCountLimitReached", "This subscription can have %d public IP addresses.", limit)
	case says(w.body, "sku.name", "Standard") && !says(w.body, "properties.publicIPAllocationMethod", "Static"):
		return invalid("StandardSkuPublicIPAddressesMustBeStatic", "A Standard public IP must be Static.").unconfirmed()
	case w.old != nil && !w.direct && !s.behaviour.MutableIPTags && !same(w.before(), w.body, "properties.ipTags"):
		return invalid("IpTagsCannotBeModified", "The ipTags of %s cannot change.", w.id).unconfirmed()
	case w.old != nil && !same(w.before(), w.body, "sku.name") && len(s.referringTo(w.id, "publicIPAddress")) > 0:
		return invalid("PublicIPAddressInUseCannotUpdate", "The SKU of %s cannot change while it is in use.", w.id).unconfirmed()
	case prefix != nil && !same(prefix, w.body, "properties.publicIPAddressVersion"):
		return invalid("PublicIpAndPrefixVersionMismatch", "%s and its prefix differ in address version.", w.id).unconfirmed()
	case prefix != nil && !address.IsValid() && !s.freeIn(prefix).IsValid():
		return prefixFull(prefix)
	case At(w.body, "properties.ipAddress") != nil && (!address.IsValid() || holder != nil && holder != w.old):
		return invalid("InvalidIPAddress", "The ipAddress %v is no address, or is taken.", At(w.body, "properties.ipAddress"))
	}
	if says(w.body, "sku.name", "Standard") {
		fill(w.body, properties(`{"ddosSettings":{"protectionMode":"VirtualNetworkInherited"}}`))
	}
	Set(w.body, "properties.dnsSettings.fqdn", nil)
	if At(w.body, "properties.dnsSettings.domainNameLabel") == nil {
		return nil
	}
	label := Text(w.body, "properties.dnsSettings.domainNameLabel")
	if !dnsLabel.MatchString(label) {
		return invalid("InvalidDomainNameLabel", "The label %q does not match %s.", label, dnsLabel).unconfirmed()
	}
	fqdn := label + "." + Text(w.body, "location") + ".cloudapp.azure.com"
	Set(w.body, "properties.dnsSettings.fqdn", fqdn)
	if holder := s.claimed[labelClaim(w.body)]; holder != nil && holder != w.old {
		return invalid("DnsRecordInUse", "Another public IP has the DNS record %s.", fqdn)
	}
	return nil
}

func prefixFull(prefix Object) error {
	return invalid("PublicIpPrefixOutOfIpAddressesForPublicIp", "The prefix %s has no free address.", Text(prefix, "id")).unconfirmed()
}

func (s *store) freeIn(prefix Object) netip.Addr {
	addresses, _ := netip.ParsePrefix(Text(prefix, "properties.ipPrefix"))
	for address := addresses.Addr(); addresses.Contains(address); address = address.Next() {
		if s.claimed[claim{internet, address}] == nil {
			return address
		}
	}
	return netip.Addr{}
}

func (s *store) nextPublic(from netip.Prefix) netip.Addr {
	address, ok := s.lastPublic[from]
	if !ok {
		address = from.Addr()
	}
	for address = address.Next(); s.claimed[claim{internet, address}] != nil; {
		address = address.Next()
	}
	s.lastPublic[from] = address
	return address
}

func (s *Server) concludePublicIP(r *resource) error {
	if At(r.body, "properties.ipAddress") != nil || says(r.body, "properties.publicIPAllocationMethod", "Dynamic") {
		return nil
	}
	var address netip.Addr
	if _, prefix := s.find(Text(r.body, "properties.publicIPPrefix.id")); prefix == nil {
		address = s.nextPublic(publicRanges[says(r.body, "properties.publicIPAddressVersion", "IPv6")])
	} else if address = s.freeIn(prefix); !address.IsValid() {
		return prefixFull(prefix)
	}
	s.amend(r, func(body Object) { Set(body, "properties.ipAddress", address.String()) })
	return nil
}

func (s *Server) preparePrefix(w *write) error {
	if At(w.body, "properties.ipPrefix") != nil {
		_, err := netip.ParsePrefix(Text(w.body, "properties.ipPrefix"))
		if err != nil {
			return invalid("InvalidAddressPrefixFormat", "The ipPrefix cannot be read: %v.", err)
		}
		return nil
	}
	from, length := prefixRanges[says(w.body, "properties.publicIPAddressVersion", "IPv6")], whole(w.body, "properties.prefixLength")
	if bits := from.Addr().BitLen(); length < bits-8 || length >= bits {
		return invalid("PublicIpPrefixLengthOutOfRange", "The prefixLength must be from %d to %d.", bits-8, bits-1).unconfirmed()
	}
	prefix := netip.PrefixFrom(s.nextPublic(from), length)
	for prefix != prefix.Masked() {
		prefix = netip.PrefixFrom(s.nextPublic(from), length)
	}
	for prefix.Contains(s.lastPublic[from].Next()) {
		s.nextPublic(from)
	}
	Set(w.body, "properties.ipPrefix", prefix.String())
	return nil
}

// checkPublicIPs refuses a public IP that another frontend or IP configuration has.
func (s *Server) checkPublicIPs(w *write, holders []Object) error {
	seen := map[string]bool{}
	for _, holder := range holders {
		id := Text(holder, "properties.publicIPAddress.id")
		if id == "" {
			continue
		}
		if seen[keyOf(id)] {
			return invalid("PublicIPReferencedByMultipleIPConfigs", "Public IP %s is referenced more than once in %s.", id, w.id)
		}
		seen[keyOf(id)] = true
		if slices.ContainsFunc(s.referringTo(id, "publicIPAddress"), func(user string) bool { return !strings.HasPrefix(user, w.id+"/") }) {
			return invalid("PublicIPReferencedByMultipleIPConfigs", "Public IP %s is already in use by another resource.", id)
		}
	}
	return nil
}
