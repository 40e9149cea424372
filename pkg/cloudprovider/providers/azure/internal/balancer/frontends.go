package balancer

import (
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strings"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore/to"
	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/network/armnetwork/v8"
	v1 "k8s.io/api/core/v1"

	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/annotation"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/arm"
)

// target says where the address of one family comes from.
type target struct {
	family v1.IPFamily
	// publicIP is empty for an internal Service.
	publicIP arm.ID
	// static is the address for a new internal frontend. If it is invalid, Azure picks one.
	static netip.Addr
}

func privateFamily(f *frontend) v1.IPFamily {
	if address := privateAddressOf(f); address.IsValid() {
		return annotation.FamilyOf(address)
	} else if arm.Value(arm.Value(f.Properties).PrivateIPAddressVersion) == armnetwork.IPVersionIPv6 {
		return v1.IPv6Protocol
	}
	return v1.IPv4Protocol
}

// afterStem matches what may follow the stem of a frontend's name.
var afterStem = regexp.MustCompile(`^(-ipv6)?(\.\d+)?$`).MatchString

// frontendFor returns the frontend that serves a target, or nil. It may have another Service's name.
func (r *request) frontendFor(l layout, t target) *frontend {
	pinned := r.Pin(t.family).Address
	return find(l.FrontendIPConfigurations, func(f *frontend) bool {
		switch {
		case !r.Internal:
			return publicIPOf(f).Is(t.publicIP)
		case pinned.IsValid():
			return privateAddressOf(f) == pinned
		}
		rest, named := strings.CutPrefix(lower(f.Name), strings.ToLower(r.frontendStem()))
		return named && afterStem(rest) && privateFamily(f) == t.family &&
			(r.Subnet == "" || strings.EqualFold(arm.Of(arm.Value(arm.Value(f.Properties).Subnet).ID).Name(), r.Subnet))
	})
}

// freeName returns the official name, unless that is taken: by the Service's other family
// after it became dual-stack, or by a part that it has left to another Service.
func freeName(official string, taken func(string) bool) string {
	name := official
	for n := 2; taken(name); n++ {
		name = fmt.Sprintf("%s.%d", cut(official, 77), n)
	}
	return name
}

func (r *request) newFrontend(l layout, t target, zones []string) *frontend {
	f := &frontend{Properties: &armnetwork.FrontendIPConfigurationPropertiesFormat{}}
	f.Name = new(freeName(r.frontendStem()+r.suffix(t.family), func(name string) bool {
		return slices.ContainsFunc(l.FrontendIPConfigurations, func(other *frontend) bool { return strings.EqualFold(arm.Value(other.Name), name) })
	}))
	p := f.Properties
	if !r.Internal {
		p.PublicIPAddress = &armnetwork.PublicIPAddress{ID: t.publicIP.Field()}
		return f
	}
	p.Subnet, p.PrivateIPAllocationMethod = &armnetwork.Subnet{ID: r.subnetID().Field()}, new(armnetwork.IPAllocationMethodDynamic)
	if t.static.IsValid() {
		p.PrivateIPAddress, p.PrivateIPAllocationMethod = new(t.static.String()), new(armnetwork.IPAllocationMethodStatic)
	}
	if t.family == v1.IPv6Protocol {
		p.PrivateIPAddressVersion = new(armnetwork.IPVersionIPv6)
	}
	if len(zones) > 0 {
		f.Zones = to.SliceOfPtrs(zones...)
	}
	return f
}

func rangesOf(subnet *armnetwork.Subnet) (ranges []netip.Prefix) {
	p := arm.Value(arm.Value(subnet).Properties)
	for _, text := range append([]*string{p.AddressPrefix}, p.AddressPrefixes...) {
		if parsed, err := netip.ParsePrefix(arm.Value(text)); err == nil {
			ranges = append(ranges, parsed)
		}
	}
	return ranges
}

func hasFamily(subnet *armnetwork.Subnet, family v1.IPFamily) bool {
	return slices.ContainsFunc(rangesOf(subnet), func(r netip.Prefix) bool { return annotation.FamilyOf(r.Addr()) == family })
}

func inSubnet(subnet *armnetwork.Subnet, address netip.Addr) bool {
	return slices.ContainsFunc(rangesOf(subnet), func(r netip.Prefix) bool { return r.Contains(address) })
}

// privateTarget keeps the address in the Service's status, if a frontend must be made again.
func (d *decider) privateTarget(family v1.IPFamily) (target, error) {
	t, pin, l, subnet := target{family: family}, d.Pin(family), d.seen.layout(true), d.seen.subnet
	switch {
	case d.frontendFor(l, t) != nil:
		return t, nil
	case d.subnetID() == "":
		return t, invalid("an internal balancer needs a subnet: set vnetName and subnetName in the cloud config")
	case subnet == nil:
		return t, invalid("the virtual network %s has no subnet %s: correct %s, or subnetName in the cloud config", d.subnetID().Parent().Name(), d.subnetID().Name(), annotation.InternalSubnet)
	case !hasFamily(subnet, family):
		return t, d.lacksFamily(family)
	case pin.Address.IsValid() && !inSubnet(subnet, pin.Address):
		return t, invalid("%s is %s, which is not in the subnet %s: choose an address in %v, or name another subnet in %s", pin.Source, pin.Address, d.subnetID().Name(), rangesOf(subnet), annotation.InternalSubnet)
	case pin.Address.IsValid():
		t.static = pin.Address
		return t, nil
	}
	for _, address := range d.announced() {
		taken := slices.ContainsFunc(l.FrontendIPConfigurations, func(f *frontend) bool { return privateAddressOf(f) == address })
		if annotation.FamilyOf(address) == family && inSubnet(subnet, address) && !taken && !slices.Contains(d.AdditionalIPs, address) {
			t.static = address
			break
		}
	}
	return t, nil
}

func (d *decider) lacksFamily(family v1.IPFamily) error {
	return invalid("the subnet %s has no %s range: add one, or take %s out of spec.ipFamilies", d.subnetID().Name(), family, family)
}
