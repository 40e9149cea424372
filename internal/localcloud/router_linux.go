package localcloud

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/tropopause/tropopause/internal/localcloud/cloudapi"
)

// routeProtocol marks the cloud's routes in the kernel's table. No routing daemon
// has this number.
const routeProtocol netlink.RouteProtocol = 116

// router is the network of a real cloud. Its socket stays in the namespace where
// the bridge was found, so no later call can reach the machine's own network.
type router struct {
	kernel *netlink.Handle
	bridge netlink.Link
}

func openRouter() (*router, error) {
	kernel, err := netlink.NewHandle(unix.NETLINK_ROUTE)
	if err != nil {
		return nil, fmt.Errorf("opening a netlink socket: %w", err)
	}
	bridge, err := kernel.LinkByName(Bridge)
	if err == nil && bridge.Type() != "bridge" {
		err = fmt.Errorf("its type is %s", bridge.Type())
	}
	if err != nil {
		kernel.Close()
		return nil, fmt.Errorf("a cloud with real nodes changes routes, so it runs only in the sandbox that local-cluster up makes; this network namespace lacks the sandbox's bridge, %s: %w", Bridge, err)
	}
	return &router{kernel: kernel, bridge: bridge}, nil
}

// Close leaves the routes, so that pods talk on while the cloud is down.
func (r *router) Close() error {
	r.kernel.Close()
	return nil
}

// addAddress puts a balancer on the bridge, where instances find it as a neighbour.
func (r *router) addAddress(address netip.Addr) error {
	if err := r.kernel.AddrReplace(r.bridge, hostAddress(address)); err != nil {
		return fmt.Errorf("adding %s to %s: %w", address, Bridge, err)
	}
	return nil
}

func (r *router) removeAddress(address netip.Addr) error {
	if err := r.kernel.AddrDel(r.bridge, hostAddress(address)); err != nil && !errors.Is(err, unix.EADDRNOTAVAIL) {
		return fmt.Errorf("removing %s from %s: %w", address, Bridge, err)
	}
	return nil
}

func (r *router) setRoute(destination netip.Prefix, via netip.Addr) error {
	switch {
	case !destination.Addr().Is4():
		return cloudapi.Errorf(cloudapi.Invalid, "a cloud with real nodes cannot route %s: its instances have no IPv6; use an IPv4 range", destination)
	case instanceNetwork.Contains(destination.Addr()) && destination.Bits() >= instanceNetwork.Bits():
		return cloudapi.Errorf(cloudapi.Invalid, "%s lies in the instances' own network, %s; use a range outside it", destination, instanceNetwork)
	}
	route := &netlink.Route{Dst: ipNet(destination), Protocol: routeProtocol, Type: unix.RTN_BLACKHOLE}
	if via.IsValid() {
		route.Type, route.Gw, route.LinkIndex = unix.RTN_UNICAST, via.AsSlice(), r.bridge.Attrs().Index
	}
	if err := r.kernel.RouteReplace(route); err != nil {
		return fmt.Errorf("setting the route to %s: %w", destination, err)
	}
	return nil
}

func (r *router) removeRoute(destination netip.Prefix) error {
	err := r.kernel.RouteDel(&netlink.Route{Dst: ipNet(destination), Protocol: routeProtocol, Scope: netlink.SCOPE_NOWHERE})
	if err != nil && !errors.Is(err, unix.ESRCH) {
		return fmt.Errorf("removing the route to %s: %w", destination, err)
	}
	return nil
}

func (r *router) restore(addresses []netip.Addr, routes map[netip.Prefix]netip.Addr) error {
	oldAddresses, err := r.kernel.AddrList(r.bridge, netlink.FAMILY_V4)
	if err != nil {
		return fmt.Errorf("listing the addresses of %s: %w", Bridge, err)
	}
	oldRoutes, err := r.kernel.RouteListFiltered(netlink.FAMILY_V4, &netlink.Route{Protocol: routeProtocol}, netlink.RT_FILTER_PROTOCOL)
	if err != nil {
		return fmt.Errorf("listing routes: %w", err)
	}
	var problems []error
	for _, old := range oldAddresses {
		if p := prefixOf(old.IPNet); p.IsSingleIP() && realBlock.Contains(p.Addr()) && !slices.Contains(addresses, p.Addr()) {
			problems = append(problems, r.removeAddress(p.Addr()))
		}
	}
	for _, old := range oldRoutes {
		if _, wanted := routes[prefixOf(old.Dst)]; !wanted {
			problems = append(problems, r.removeRoute(prefixOf(old.Dst)))
		}
	}
	for _, address := range addresses {
		problems = append(problems, r.addAddress(address))
	}
	for destination, via := range routes {
		problems = append(problems, r.setRoute(destination, via))
	}
	return errors.Join(problems...)
}

func hostAddress(address netip.Addr) *netlink.Addr {
	return &netlink.Addr{IPNet: ipNet(netip.PrefixFrom(address, address.BitLen()))}
}

func ipNet(prefix netip.Prefix) *net.IPNet {
	return &net.IPNet{IP: prefix.Addr().AsSlice(), Mask: net.CIDRMask(prefix.Bits(), prefix.Addr().BitLen())}
}

func prefixOf(network *net.IPNet) netip.Prefix {
	address, _ := netip.AddrFromSlice(network.IP)
	bits, _ := network.Mask.Size()
	return netip.PrefixFrom(address.Unmap(), bits)
}
