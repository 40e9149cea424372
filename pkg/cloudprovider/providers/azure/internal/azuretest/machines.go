package azuretest

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/arm"
	"github.com/tropopause/tropopause/test/armsim"
)

// Spec says how machines differ from the usual: running, in Cloud.Group, with no zone, and
// with one NIC that has an IPv4 address.
type Spec struct {
	Group arm.ID
	// Size is Standard_D2s_v3, which takes 4 data disks, by default.
	Size string
	// Zones are such as "1". The machines of a set take them in turn.
	Zones []string
	// FaultDomain is for VMs. An instance's is its number modulo 5.
	FaultDomain int
	// IPv6 adds a second IP configuration. PublicIP gives each one a public address.
	IPv6, PublicIP bool
	// ComputerName is a VM's, or the prefix of those of a set. The default is the resource's name.
	ComputerName string
	// Tags go on the VM or the set.
	Tags map[string]string
}

// Machine is a VM or an instance.
type Machine struct {
	// Name is its Node's.
	Name string
	// Set is empty for a plain VM.
	ID, NIC, Set arm.ID
	// Zone is such as "1". It and each address is empty if there is none.
	Zone, IPv4, IPv6, PublicIPv4, PublicIPv6 string
	size                                     string
	faultDomain                              int
}

// ProviderID is as the official manager writes it.
func (m Machine) ProviderID() string {
	group := "/resourceGroups/" + m.ID.NameOf("resourceGroups") + "/"
	return "azure://" + strings.Replace(string(m.ID), group, "/resourceGroups/"+strings.ToLower(m.ID.NameOf("resourceGroups"))+"/", 1)
}

// NewNode returns a Node that has only its name, as before it is initialised.
func (m Machine) NewNode() *v1.Node { return &v1.Node{ObjectMeta: metav1.ObjectMeta{Name: m.Name}} }

// Node returns a Ready Node as the official node manager leaves it.
func (m Machine) Node() *v1.Node {
	node, zone := m.NewNode(), strconv.Itoa(m.faultDomain)
	if m.Zone != "" {
		zone = Location + "-" + m.Zone
	}
	node.Labels = map[string]string{v1.LabelInstanceTypeStable: m.size, v1.LabelTopologyRegion: Location, v1.LabelTopologyZone: zone}
	node.Spec.ProviderID = m.ProviderID()
	node.Status.Conditions = []v1.NodeCondition{{Type: v1.NodeReady, Status: v1.ConditionTrue}}
	for _, address := range []v1.NodeAddress{
		{Type: v1.NodeHostName, Address: m.Name},
		{Type: v1.NodeInternalIP, Address: m.IPv4}, {Type: v1.NodeExternalIP, Address: m.PublicIPv4},
		{Type: v1.NodeInternalIP, Address: m.IPv6}, {Type: v1.NodeExternalIP, Address: m.PublicIPv6},
	} {
		if address.Address != "" {
			node.Status.Addresses = append(node.Status.Addresses, address)
		}
	}
	return node
}

// Nodes returns the Node of each machine.
func Nodes(machines ...Machine) (nodes []*v1.Node) {
	for _, m := range machines {
		nodes = append(nodes, m.Node())
	}
	return nodes
}

// Set is a scale set, and the machines that it was made with.
type Set struct {
	ID       arm.ID
	Machines []Machine
}

// Nodes returns the Node of each machine.
func (s Set) Nodes() []*v1.Node { return Nodes(s.Machines...) }

type object = armsim.Object

func link(id arm.ID) object { return object{"id": id} }

func (c *Cloud) complete(name string, specs []Spec) (spec Spec) {
	if len(specs) > 0 {
		spec = specs[0]
	}
	spec.Group, spec.Size, spec.ComputerName = cmp.Or(spec.Group, c.Group), cmp.Or(spec.Size, "Standard_D2s_v3"), cmp.Or(spec.ComputerName, name)
	return spec
}

// ipConfigurations calls back for each that needs a public IP.
func (c *Cloud) ipConfigurations(spec Spec, addPublicIP func(properties object, version string)) (all []object) {
	for i, version := range []string{"IPv4", "IPv6"} {
		if i == 0 || spec.IPv6 {
			properties := object{"primary": i == 0, "privateIPAddressVersion": version, "subnet": link(c.Subnet)}
			if spec.PublicIP {
				addPublicIP(properties, version)
			}
			all = append(all, object{"name": "ipconfig" + strconv.Itoa(i+1), "properties": properties})
		}
	}
	return all
}

// AddVM makes a plain VM, with the NIC <name>-nic. It takes at most one Spec.
func (c *Cloud) AddVM(name string, spec ...Spec) Machine {
	c.t.Helper()
	return c.addVM(name, c.complete(name, spec), "")
}

func (c *Cloud) addVM(name string, spec Spec, set arm.ID) Machine {
	c.t.Helper()
	configurations := c.ipConfigurations(spec, func(properties object, version string) {
		address := c.Seed(spec.Group.Network("publicIPAddresses", name+"-"+version), object{"properties": object{"publicIPAddressVersion": version}})
		properties["publicIPAddress"] = link(address)
	})
	nic := c.Seed(spec.Group.Network("networkInterfaces", name+"-nic"), object{"properties": object{"enableIPForwarding": true, "ipConfigurations": configurations}})
	properties := object{
		"hardwareProfile": object{"vmSize": spec.Size}, "osProfile": object{"computerName": spec.ComputerName},
		"networkProfile": object{"networkInterfaces": []object{link(nic)}},
		"storageProfile": object{"osDisk": object{"name": name + "-os", "osType": "Linux", "createOption": "FromImage"}},
		"instanceView":   object{"platformFaultDomain": spec.FaultDomain},
	}
	if set != "" {
		properties["virtualMachineScaleSet"] = link(set)
	}
	id := c.Seed(spec.Group.Compute("virtualMachines", name), object{"zones": spec.Zones[:min(len(spec.Zones), 1)], "tags": spec.Tags, "properties": properties})
	m := c.describe(id, spec.FaultDomain)
	if m.Set = set; set == "" {
		m.Name = strings.ToLower(name)
	}
	return m
}

// AddFlexibleSet makes a set with the VMs <name>_<n>, whose Nodes are <name><n in 6 digits>.
func (c *Cloud) AddFlexibleSet(name string, count int, specs ...Spec) Set {
	c.t.Helper()
	spec := c.complete(name, specs)
	set := Set{ID: c.Seed(spec.Group.Compute("virtualMachineScaleSets", name), object{
		"zones": spec.Zones, "tags": spec.Tags, "properties": object{"orchestrationMode": "Flexible", "platformFaultDomainCount": 1},
	})}
	for i := range count {
		vm := spec
		vm.Tags, vm.ComputerName = nil, fmt.Sprintf("%s%06d", spec.ComputerName, i)
		if len(spec.Zones) > 0 {
			vm.Zones = spec.Zones[i%len(spec.Zones):]
		}
		set.Machines = append(set.Machines, c.addVM(name+"_"+strconv.Itoa(i), vm, set.ID))
	}
	return set
}

// AddUniformSet makes a set, under the Manual upgrade policy, with the instances 0 to count-1.
func (c *Cloud) AddUniformSet(name string, count int, specs ...Spec) Set {
	c.t.Helper()
	spec := c.complete(name, specs)
	configurations := c.ipConfigurations(spec, func(properties object, version string) {
		properties["publicIPAddressConfiguration"] = object{"name": "public-" + version, "properties": object{"publicIPAddressVersion": version}}
	})
	set := Set{ID: c.Seed(spec.Group.Compute("virtualMachineScaleSets", name), object{
		"zones": spec.Zones, "tags": spec.Tags, "sku": object{"name": spec.Size, "capacity": count},
		"properties": object{"virtualMachineProfile": object{
			"osProfile":      object{"computerNamePrefix": spec.ComputerName},
			"storageProfile": object{"osDisk": object{"osType": "Linux", "createOption": "FromImage"}},
			"networkProfile": object{"networkInterfaceConfigurations": []object{{
				"name": "nic", "properties": object{"primary": true, "enableIPForwarding": true, "ipConfigurations": configurations},
			}}},
		}},
	})}
	for i := range count {
		set.Machines = append(set.Machines, c.instance(set.ID, i))
	}
	return set
}

// AddInstance makes an instance of a uniform set from its present model. The number may be that
// of one that has been deleted.
func (c *Cloud) AddInstance(set arm.ID, number int) Machine {
	c.t.Helper()
	c.Seed(set.Child("virtualMachines", strconv.Itoa(number)), `{}`)
	return c.instance(set, number)
}

func (c *Cloud) instance(set arm.ID, number int) Machine {
	const faultDomains = 5
	m := c.describe(set.Child("virtualMachines", strconv.Itoa(number)), number%faultDomains)
	m.Set = set
	return m
}

func (c *Cloud) describe(id arm.ID, faultDomain int) Machine {
	body := c.Read(id)
	m := Machine{
		Name: strings.ToLower(armsim.Text(body, "properties.osProfile.computerName")), Zone: armsim.Text(body, "zones.0"),
		ID: id, NIC: arm.ID(armsim.Text(body, "properties.networkProfile.networkInterfaces.0.id")),
		size: armsim.Text(body, "properties.hardwareProfile.vmSize"), faultDomain: faultDomain,
	}
	for _, configuration := range armsim.Objects(c.Read(m.NIC), "properties.ipConfigurations") {
		private := armsim.Text(configuration, "properties.privateIPAddress")
		public := armsim.Text(c.Get(armsim.Text(configuration, "properties.publicIPAddress.id")), "properties.ipAddress")
		if strings.Contains(private, ":") {
			m.IPv6, m.PublicIPv6 = private, public
		} else {
			m.IPv4, m.PublicIPv4 = private, public
		}
	}
	return m
}

// Power sets a machine's power state, such as "deallocated". With "" it reports none.
func (c *Cloud) Power(m Machine, state string) {
	c.t.Helper()
	c.check(c.SetPower(string(m.ID), state))
}

// DeleteMachine deletes a machine with its NIC and public IPs. Its data disks stay.
func (c *Cloud) DeleteMachine(m Machine) {
	c.t.Helper()
	c.Drop(m.ID)
	c.dropNIC(m.NIC)
}

// DeleteSet deletes a set of either kind, with its machines.
func (c *Cloud) DeleteSet(set Set) {
	c.t.Helper()
	c.Drop(set.ID)
	for _, m := range set.Machines {
		c.dropNIC(m.NIC)
	}
}

func (c *Cloud) dropNIC(id arm.ID) {
	c.t.Helper()
	nic := c.Read(id)
	if nic == nil {
		return
	}
	c.Drop(id)
	for _, configuration := range armsim.Objects(nic, "properties.ipConfigurations") {
		if address := armsim.Text(configuration, "properties.publicIPAddress.id"); address != "" {
			c.Drop(arm.ID(address))
		}
	}
}
