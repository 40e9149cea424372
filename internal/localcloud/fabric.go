package localcloud

import (
	"context"
	"errors"
	"net/netip"

	"k8s.io/klog/v2"

	"github.com/tropopause/tropopause/internal/localcloud/cloudapi"
)

// network carries the packets that the cloud's records call for. Like devices, it
// is changed before the record is, under the cloud's lock, and each change can be
// repeated. Opening the cloud undoes what a kill left without a record.
type network interface {
	addAddress(netip.Addr) error
	removeAddress(netip.Addr) error
	// setRoute makes a blackhole if via is the zero address.
	setRoute(destination netip.Prefix, via netip.Addr) error
	removeRoute(destination netip.Prefix) error
	// restore leaves exactly these balancer addresses and routes.
	restore(addresses []netip.Addr, routes map[netip.Prefix]netip.Addr) error
}

// devices shows disks to the instances that they are attached to.
type devices interface {
	addGuest(instanceID string) error
	removeGuest(instanceID string) error
	plug(cloudapi.Disk) error
	// unplug refuses a disk that is in use, unless the instance is off.
	unplug(disk cloudapi.Disk, off bool) error
	resize(cloudapi.Disk) error
	// reset frees what the instance held of the disk, as a loss of power does.
	reset(cloudapi.Disk) error
	// restore leaves exactly these guests, which have no disks yet.
	restore(instanceIDs []string) error
	Close() error
}

// connectFabric gives a real cloud its network and devices, as its records say.
func (c *Cloud) connectFabric(ctx context.Context) error {
	if !c.Real {
		return nil
	}
	router, err := openRouter()
	if err != nil {
		return err
	}
	c.network, c.devices = router, newLoopDevices(c.dir)
	c.closers = append(c.closers, router, c.devices)

	var addresses []netip.Addr
	for _, balancer := range c.balancers.rows {
		addresses = append(addresses, balancer.Address)
	}
	routes := map[netip.Prefix]netip.Addr{}
	for _, route := range c.routes.rows {
		routes[route.Destination] = nextHop(c.instances.rows[route.InstanceID])
	}
	var live []string
	for _, id := range c.liveByName {
		live = append(live, id)
	}
	if err := errors.Join(c.network.restore(addresses, routes), c.devices.restore(live)); err != nil {
		return err
	}
	for _, disk := range c.disks.rows {
		if disk.AttachedTo == "" {
			continue
		}
		// One lost disk must not keep the whole cloud down.
		if err := errors.Join(c.devices.plug(disk), c.devices.reset(disk)); err != nil {
			klog.FromContext(ctx).Error(err, "An attached disk has no device", "disk", disk.ID)
		}
	}
	return nil
}

// nextHop is the zero address for a terminated instance.
func nextHop(instance cloudapi.Instance) netip.Addr {
	if instance.State == cloudapi.Terminated {
		return netip.Addr{}
	}
	return instance.Addresses[0]
}

// loopbackNetwork has nothing to do: every address is local already, and routes
// are only records.
type loopbackNetwork struct{}

func (loopbackNetwork) addAddress(netip.Addr) error                             { return nil }
func (loopbackNetwork) removeAddress(netip.Addr) error                          { return nil }
func (loopbackNetwork) setRoute(netip.Prefix, netip.Addr) error                 { return nil }
func (loopbackNetwork) removeRoute(netip.Prefix) error                          { return nil }
func (loopbackNetwork) restore([]netip.Addr, map[netip.Prefix]netip.Addr) error { return nil }

// noDevices is for simulated nodes, which mount nothing.
type noDevices struct{}

func (noDevices) addGuest(string) error            { return nil }
func (noDevices) removeGuest(string) error         { return nil }
func (noDevices) plug(cloudapi.Disk) error         { return nil }
func (noDevices) unplug(cloudapi.Disk, bool) error { return nil }
func (noDevices) resize(cloudapi.Disk) error       { return nil }
func (noDevices) reset(cloudapi.Disk) error        { return nil }
func (noDevices) restore([]string) error           { return nil }
func (noDevices) Close() error                     { return nil }
