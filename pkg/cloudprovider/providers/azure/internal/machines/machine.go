package machines

import (
	"cmp"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	v1 "k8s.io/api/core/v1"

	"github.com/tropopause/tropopause/pkg/cloudprovider"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/arm"
)

// Machine is a VM or a scale set's instance. It is shared, so it is never changed.
type Machine struct {
	// ID is as ParseProviderID gives it. Set is empty for a plain VM.
	ID, Set arm.ID
	// Uniform tells a uniform set's instance from a flexible set's, which is a VM.
	Uniform bool
	// PrimaryNIC is empty if ARM names none.
	PrimaryNIC arm.ID
	// IPv4 and IPv6 are the primary NIC's private addresses. Either may be invalid.
	IPv4, IPv6 netip.Addr
	// Power is such as "running" or "deallocated", and empty if unknown. The Directory
	// knows it only for uniform instances.
	Power string

	// nodeName is that of the Node which means this machine without a provider ID.
	nodeName             string
	size, location, zone string
	provisioning         string
	// spread is true if a set of any kind chose the fault domain.
	spread      bool
	viewed      bool
	faultDomain *int
	// bindings has those of the primary NIC first, and of them the primary one.
	bindings []binding
	// unaddressed says why the addresses are unknown, if they are.
	unaddressed error
}

// binding is an IP configuration of a NIC.
type binding struct {
	private, public netip.Addr
	// hasPublic is true even while the public IP has no address.
	hasPublic bool
}

// newMachine leaves out the addresses. It returns nil for an ID that is no machine's.
func newMachine(vm *arm.Resource[vmModel]) *Machine {
	id, ok := ParseProviderID(scheme + string(vm.ID))
	if !ok {
		return nil
	}
	p := &vm.Value.Properties
	m := &Machine{
		ID: id, Set: p.VirtualMachineScaleSet.ID, Uniform: inUniformSet(id),
		nodeName:     id.Name(),
		size:         cmp.Or(vm.Value.SKU.Name, p.HardwareProfile.VMSize),
		location:     strings.ToLower(strings.ReplaceAll(vm.Value.Location, " ", "")),
		provisioning: strings.ToLower(vm.State),
	}
	if m.Uniform {
		m.Set, m.nodeName = id.Parent(), ""
	}
	if m.Set != "" {
		m.nodeName = cmp.Or(p.OSProfile.ComputerName, arm.Value(p.InstanceView).ComputerName, m.nodeName)
	}
	m.nodeName = strings.ToLower(m.nodeName)
	m.spread = m.Set != "" || p.AvailabilitySet.ID != ""
	if len(vm.Value.Zones) > 0 {
		m.zone = vm.Value.Zones[0]
	}
	return m.with(p.InstanceView)
}

// with returns a copy that has what an instance view tells, if there is one.
func (m *Machine) with(view *viewModel) *Machine {
	if view == nil {
		return m
	}
	seen := *m
	seen.viewed, seen.faultDomain, seen.Power = true, view.PlatformFaultDomain, ""
	for _, status := range view.Statuses {
		if power, ok := strings.CutPrefix(strings.ToLower(status.Code), "powerstate/"); ok {
			seen.Power = power
		}
	}
	return &seen
}

func (m *Machine) deleting() bool { return m.provisioning == "deleting" }

// state takes a machine with an operation under way as running, since that may be a start.
// But once its Node is out of service, the operation is likely the detaching of its disks.
func (m *Machine) state(node *v1.Node) cloudprovider.InstanceState {
	settled := m.provisioning == "succeeded" || slices.ContainsFunc(node.Spec.Taints, func(t v1.Taint) bool { return t.Key == v1.TaintNodeOutOfService })
	switch {
	case m.deleting():
		return cloudprovider.InstanceTerminated
	case settled && (m.Power == "stopped" || m.Power == "deallocating" || m.Power == "deallocated"):
		return cloudprovider.InstanceStopped
	}
	return cloudprovider.InstanceRunning
}

// zoneLabel is empty while the fault domain that it needs is unknown.
func (m *Machine) zoneLabel() string {
	switch {
	case m.zone != "":
		return m.location + "-" + m.zone
	case m.faultDomain != nil:
		return strconv.Itoa(*m.faultDomain)
	case m.viewed && !m.spread:
		return "0"
	}
	return ""
}
