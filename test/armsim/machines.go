package armsim

import (
	"cmp"
	"reflect"
	"slices"
	"strconv"
	"strings"
)

const (
	modelNICs    = "properties.virtualMachineProfile.networkProfile.networkInterfaceConfigurations"
	instanceNICs = "properties.networkProfileConfiguration.networkInterfaceConfigurations"
)

var powerStates = []string{"starting", "running", "stopping", "stopped", "deallocating", "deallocated", ""}

func isDecimal(text string) bool {
	n, err := strconv.Atoi(text)
	return err == nil && n >= 0 && strconv.Itoa(n) == text
}

func flexible(set Object) bool { return says(set, "properties.orchestrationMode", "Flexible") }

func (s *Server) prepareMachine(w *write) error {
	if w.kind == instanceKind {
		links := []any{}
		for _, nic := range Objects(w.body, instanceNICs) {
			links = append(links, link(w.id+"/networkInterfaces/"+Text(nic, "name")))
		}
		Set(w.body, "properties.networkProfile.networkInterfaces", links)
		return cmp.Or(prepareNICModels(w, instanceNICs), s.checkJoins(w), s.prepareDataDisks(w))
	}
	nics := Objects(w.body, "properties.networkProfile.networkInterfaces")
	if len(nics) == 0 || Text(w.body, "properties.hardwareProfile.vmSize") == "" {
		return invalid("InvalidParameter", "A VM needs properties.hardwareProfile.vmSize and properties.networkProfile.networkInterfaces.")
	}
	for _, nic := range nics {
		for _, other := range s.referrers[keyOf(Text(nic, "id"))]["networkInterfaces"] {
			if other != w.old {
				return invalid("NicInUse", "%s is in use by %s.", Text(nic, "id"), other.id).unconfirmed()
			}
		}
	}
	if says(w.body, "identity.type", "None") {
		delete(w.body, "identity")
	}
	prepareProfile(object(w.body, "properties"))
	fill(w.body, properties(`{"storageProfile":{"osDisk":{"deleteOption":"Detach"}}}`))
	return s.prepareDataDisks(w)
}

var (
	osDefaults       = literal(`{"secrets":[],"allowExtensionOperations":true,"requireGuestProvisionSignal":true}`)
	nicModelDefaults = properties(`{"enableAcceleratedNetworking":false,"disableTcpStateTracking":false,"dnsSettings":{"dnsServers":[]},"enableIPForwarding":false}`)
	uniformDefaults  = literal(`{"sku":{"tier":"Standard"},"properties":{"singlePlacementGroup":true,"upgradePolicy":{"mode":"Manual"},
		"overprovision":false,"doNotRunExtensionsOnOverprovisionedVMs":false,"platformFaultDomainCount":5}}`)
	instanceDefaults = properties(`{"latestModelApplied":true,"modelDefinitionApplied":"VirtualMachineScaleSet","resilientVMDeletionStatus":"Disabled","storageProfile":{"dataDisks":[]}}`)
)

func prepareProfile(profile Object) {
	if system := object(profile, "osProfile"); system != nil {
		delete(system, "adminPassword")
		delete(system, "customData")
		fill(system, osDefaults)
	}
}

func prepareNICModels(w *write, path string) error {
	nics := Objects(w.body, path)
	valid := len(nics) > 0
	for _, nic := range nics {
		fill(nic, nicModelDefaults)
		configurations := Objects(nic, "properties.ipConfigurations")
		valid = valid && Text(nic, "name") != "" && len(configurations) > 0
		for _, configuration := range configurations {
			fill(configuration, Object{"properties": Object{"privateIPAddressVersion": "IPv4"}})
			valid = valid && Text(configuration, "name") != "" && Text(configuration, "properties.subnet.id") != ""
		}
	}
	if !valid {
		return invalid("InvalidParameter", "The field %s needs NICs with a name and ipConfigurations, each with a name and a subnet.", path).about(path)
	}
	return nil
}

func (s *Server) prepareSet(w *write) error {
	if flexible(w.body) && At(w.body, modelNICs) == nil {
		return nil
	}
	if !flexible(w.body) {
		const most = 1000
		fill(w.body, uniformDefaults)
		fill(w.body, properties(`{"virtualMachineProfile":{"storageProfile":{"osDisk":{"createOption":"FromImage","caching":"None"}}}}`))
		if Text(w.body, "sku.name") == "" || !between(w.body, "sku.capacity", 0, most) {
			return invalid("InvalidParameter", "A uniform scale set needs sku.name, and a sku.capacity up to %d.", most).about("sku")
		}
	}
	prepareProfile(object(w.body, "properties.virtualMachineProfile"))
	return cmp.Or(prepareNICModels(w, modelNICs), s.checkJoins(w))
}

// instanceOf is the body of a new instance.
func instanceOf(set *resource, id string) Object {
	n, _ := strconv.Atoi(id)
	profile, digits := object(set.body, "properties.virtualMachineProfile"), strconv.FormatInt(int64(n), 36)
	body := clone(Object{
		"location": set.body["location"], "instanceId": id, "tags": set.body["tags"],
		"sku": Object{"name": At(set.body, "sku.name"), "tier": At(set.body, "sku.tier")},
		"properties": Object{
			"hardwareProfile": Object{"vmSize": At(set.body, "sku.name")}, "storageProfile": profile["storageProfile"], "osProfile": profile["osProfile"],
			"networkProfileConfiguration": Object{"networkInterfaceConfigurations": At(set.body, modelNICs)},
		},
	})
	fill(body, instanceDefaults)
	prefix := cmp.Or(Text(profile, "osProfile.computerNamePrefix"), nameOf(set.id))
	Set(body, "properties.osProfile.computerNamePrefix", nil)
	Set(body, "properties.osProfile.computerName", prefix+strings.Repeat("0", max(6-len(digits), 0))+strings.ToUpper(digits))
	if zones := array(set.body, "zones"); len(zones) > 0 {
		body["zones"] = []any{zones[n%len(zones)]}
	}
	return body
}

// enrol counts a new instance in its set.
func (s *store) enrol(instance *resource) {
	set := s.resources[parentOf(instance.key)]
	n, _ := strconv.Atoi(nameOf(instance.id))
	set.nextInstance, instance.faultDomain = max(set.nextInstance, n+1), n%max(whole(set.body, "properties.platformFaultDomainCount"), 1)
	s.count(set, 1)
}

// count notes that a set has gained or lost an instance. Its capacity follows, unless it is on its way there.
func (s *store) count(set *resource, change int) {
	capacity := whole(set.body, "sku.capacity")
	if set.instances += change; change > 0 && set.instances > capacity || change < 0 && set.instances < capacity {
		s.amend(set, func(body Object) { Set(body, "sku.capacity", number(capacity+change)) })
	}
}

func (s *Server) concludeSet(set *resource) error {
	if flexible(set.body) {
		return nil
	}
	instances, capacity := s.under(set.id, instanceKind), whole(set.body, "sku.capacity")
	for ; len(instances) > capacity; instances = instances[:len(instances)-1] {
		s.erase(instances[len(instances)-1])
	}
	if s.behaviour.ModelReachesInstances || !says(set.body, "properties.upgradePolicy.mode", "Manual") {
		for _, instance := range instances {
			if !reflect.DeepEqual(At(instance.body, instanceNICs), At(set.body, modelNICs)) {
				s.amend(instance, func(body Object) { Set(body, instanceNICs, cloneValue(At(set.body, modelNICs))) })
				if err := s.concludeNICs(instance); err != nil {
					return err
				}
			}
		}
	}
	for range capacity - len(instances) {
		if _, err := s.putNow(set.id+"/virtualMachines/"+strconv.Itoa(set.nextInstance), Object{}); err != nil {
			return err
		}
	}
	return nil
}

// concludeNICs makes the NICs and public IPs of an instance follow its configuration.
func (s *Server) concludeNICs(instance *resource) error {
	derive := func(id string, body Object) error {
		body["location"] = instance.body["location"]
		w := &write{id: id, kind: kindOf(id), old: s.resources[keyOf(id)], body: body, direct: true}
		if err := s.prepare(w); err != nil || reflect.DeepEqual(w.before(), w.body) {
			return err
		}
		return s.conclude(s.accept(w))
	}
	for _, model := range Objects(instance.body, instanceNICs) {
		id, nic := instance.id+"/networkInterfaces/"+Text(model, "name"), Object{"properties": clone(object(model, "properties"))}
		for _, configuration := range Objects(nic, "properties.ipConfigurations") {
			public := object(configuration, "properties.publicIPAddressConfiguration")
			if public == nil {
				continue
			}
			address := id + "/ipConfigurations/" + Text(configuration, "name") + "/publicIPAddresses/" + Text(public, "name")
			Set(configuration, "properties.publicIPAddressConfiguration", nil)
			Set(configuration, "properties.publicIPAddress", link(address))
			if err := derive(address, Object{"properties": Object{"publicIPAddressVersion": Text(configuration, "properties.privateIPAddressVersion")}}); err != nil {
				return err
			}
		}
		if err := derive(id, nic); err != nil {
			return err
		}
	}
	return nil
}

func instanceView(machine *resource) Object {
	status := func(code, display string) Object {
		return Object{"code": code, "level": "Info", "displayStatus": display}
	}
	statuses := []any{status("ProvisioningState/"+keyOf(machine.state), "Provisioning "+keyOf(machine.state))}
	if machine.power != "" {
		statuses = append(statuses, status("PowerState/"+machine.power, "VM "+machine.power))
	}
	view := Object{"platformUpdateDomain": number(0), "platformFaultDomain": number(machine.faultDomain), "statuses": statuses}
	Set(view, "computerName", At(machine.body, "properties.osProfile.computerName"))
	for _, disk := range machine.attached {
		push(view, "disks", Object{"name": nameOf(disk.id), "statuses": []any{status("ProvisioningState/succeeded", "Provisioning succeeded")}})
	}
	return view
}

func (s *Server) viewWithStatus(machine *resource) Object {
	body := s.view(machine)
	Set(body, "properties.instanceView", instanceView(machine))
	return body
}

// statusOf is a VM as a list with status shows it.
func (s *Server) statusOf(vm *resource) Object {
	if s.behaviour.FullStatusLists {
		return s.viewWithStatus(vm)
	}
	return Object{
		"id": vm.id, "name": vm.body["name"], "type": vm.body["type"], "location": vm.body["location"],
		"properties": Object{"vmId": At(vm.body, "properties.vmId"), "instanceView": instanceView(vm)},
	}
}

// readStatus takes the power state and fault domain from an instance view that a test has written.
func (r *resource) readStatus(view Object) {
	if view["platformFaultDomain"] != nil {
		r.faultDomain = whole(view, "platformFaultDomain")
	}
	for _, status := range Objects(view, "statuses") {
		if power, ok := strings.CutPrefix(Text(status, "code"), "PowerState/"); ok && slices.Contains(powerStates, power) {
			r.power = power
		}
	}
}
