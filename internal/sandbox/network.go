package sandbox

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"syscall"

	"github.com/vishvananda/netlink"
)

// machineLink is a machine's end of its cable.
const machineLink = "eth0"

// Network is a bridge in one box, the router, to which machines are cabled.
type Network struct {
	Bridge string
	// Gateway is the router's IPv4 address, with the length of the subnet.
	Gateway netip.Prefix
}

// SetUpRouter makes the bridge in this process's network namespace. There is no
// route to anywhere else.
func (n Network) SetUpRouter() error {
	if err := prepareNamespace(); err != nil {
		return err
	}
	// Without an address of its own, a bridge takes that of one of its ports.
	bridge := &netlink.Bridge{LinkAttrs: linkAttrs(n.Bridge)}
	bridge.HardwareAddr = hardwareAddress(n.Gateway.Addr())
	if err := netlink.LinkAdd(bridge); err != nil {
		return fmt.Errorf("make the bridge %s: %w", n.Bridge, err)
	}
	return n.raise(n.Bridge, n.Gateway.Addr())
}

// Plug cables the network namespace of a process to a new port of the bridge.
func (n Network) Plug(port string, pid int, address netip.Addr) error {
	bridge, err := netlink.LinkByName(n.Bridge)
	if err != nil {
		return fmt.Errorf("find the bridge %s: %w", n.Bridge, err)
	}
	cable := netlink.NewVeth(linkAttrs(port))
	cable.MasterIndex, cable.Flags = bridge.Attrs().Index, net.FlagUp
	cable.PeerName, cable.PeerNamespace, cable.PeerHardwareAddr = machineLink, netlink.NsPid(pid), hardwareAddress(address)
	if err := netlink.LinkAdd(cable); err != nil {
		return fmt.Errorf("make the link %s: %w", port, err)
	}
	return nil
}

// Unplug removes a port at once. The kernel would, but only some time after the
// machine's last process.
func (n Network) Unplug(port string) error {
	link, err := netlink.LinkByName(port)
	if err == nil {
		err = netlink.LinkDel(link)
	}
	if _, gone := errors.AsType[netlink.LinkNotFoundError](err); err == nil || gone || errors.Is(err, syscall.ENODEV) {
		return nil
	}
	return fmt.Errorf("remove the link %s: %w", port, err)
}

// Borrow gives the router an address of the subnet, until the result is called.
func (n Network) Borrow(address netip.Addr) (giveBack func() error, err error) {
	bridge := &netlink.Device{LinkAttrs: linkAttrs(n.Bridge)}
	single := &netlink.Addr{IPNet: netlink.NewIPNet(address.AsSlice())}
	if err := netlink.AddrReplace(bridge, single); err != nil {
		return nil, fmt.Errorf("give %s the address %s: %w", n.Bridge, address, err)
	}
	return func() error { return netlink.AddrDel(bridge, single) }, nil
}

// SetUpMachine configures the network namespace of this process, once it is plugged in.
func (n Network) SetUpMachine(address netip.Addr) error {
	if err := prepareNamespace("conf/" + machineLink); err != nil {
		return err
	}
	if err := n.raise(machineLink, address); err != nil {
		return err
	}
	if err := netlink.RouteAdd(&netlink.Route{Gw: n.Gateway.Addr().AsSlice()}); err != nil {
		return fmt.Errorf("add the default route: %w", err)
	}
	return nil
}

// prepareNamespace sets what a new namespace would otherwise copy from the host.
func prepareNamespace(links ...string) error {
	const ipv4 = "/proc/sys/net/ipv4/"
	err := writeSetting(ipv4+"ip_forward", "1")
	for _, link := range append(links, "conf/all", "conf/default") {
		// A redirect would keep pods in touch after their route has gone. A pod
		// reaches another node directly but is answered through the router, which
		// a reverse path filter would not allow.
		for _, setting := range []string{"send_redirects", "accept_redirects", "rp_filter"} {
			err = errors.Join(err, writeSetting(ipv4+link+"/"+setting, "0"))
		}
	}
	if err == nil {
		err = netlink.LinkSetUp(&netlink.Device{LinkAttrs: linkAttrs("lo")})
	}
	if err != nil {
		return fmt.Errorf("prepare the network namespace: %w", err)
	}
	return nil
}

func (n Network) raise(name string, address netip.Addr) error {
	link := &netlink.Device{LinkAttrs: linkAttrs(name)}
	subnet := &net.IPNet{IP: address.AsSlice(), Mask: net.CIDRMask(n.Gateway.Bits(), address.BitLen())}
	if err := errors.Join(netlink.AddrAdd(link, &netlink.Addr{IPNet: subnet}), netlink.LinkSetUp(link)); err != nil {
		return fmt.Errorf("give %s the address %s: %w", name, address, err)
	}
	return nil
}

func linkAttrs(name string) netlink.LinkAttrs {
	attrs := netlink.NewLinkAttrs()
	attrs.Name = name
	return attrs
}

// hardwareAddress follows from the IP address, so that no neighbour's cache is
// wrong after a machine restarts.
func hardwareAddress(address netip.Addr) net.HardwareAddr {
	return append(net.HardwareAddr{0x02, 0x00}, address.AsSlice()...)
}
