package awstest

import (
	"maps"
	"slices"
	"strings"
)

// fleet remembers instances by ID, since moto takes long to describe them.
type fleet map[string]*machine

type machine struct {
	zone, kind, state string
	// primary is the interface with device index 0.
	primary string
	// interfaces are by attachment ID.
	interfaces map[string]string
}

func (f fleet) layer() layer {
	return layer{
		"ec2:RunInstances":       after(f.launched),
		"ec2:StartInstances":     f.enter("running"),
		"ec2:StopInstances":      f.enter("stopped"),
		"ec2:TerminateInstances": f.enter("terminated"),
		"ec2:AttachNetworkInterface": after(func(r *request, result *element) {
			f[r.get("InstanceId")].interfaces[result.text("attachmentId")] = r.get("NetworkInterfaceId")
		}),
		"ec2:DetachNetworkInterface": after(func(r *request, _ *element) {
			for _, m := range f {
				delete(m.interfaces, r.get("AttachmentId"))
			}
		}),
		"ec2:DescribeInstanceTopology": f.describeTopology,
	}
}

func (f fleet) launched(_ *request, result *element) {
	for _, instance := range result.items("instancesSet") {
		m := &machine{
			zone: instance.text("placement", "availabilityZone"), kind: instance.text("instanceType"),
			state: "running", interfaces: map[string]string{},
		}
		for _, nic := range instance.items("networkInterfaceSet") {
			m.interfaces[nic.text("attachment", "attachmentId")] = nic.text("networkInterfaceId")
			if nic.text("attachment", "deviceIndex") == "0" {
				m.primary = nic.text("networkInterfaceId")
			}
		}
		f[instance.text("instanceId")] = m
	}
}

func (f fleet) enter(state string) step {
	return after(func(r *request, _ *element) {
		for _, id := range r.list("InstanceId.%d") {
			f[id].state = state
			if state == "terminated" {
				clear(f[id].interfaces)
			}
		}
	})
}

// holders returns the instance that each attached interface belongs to.
func (f fleet) holders() map[string]string {
	holders := map[string]string{}
	for id, m := range f {
		for _, nic := range m.interfaces {
			holders[nic] = id
		}
	}
	return holders
}

// describeTopology gives three layers for running instances of the p, hpc and trn families,
// and leaves out the rest.
func (f fleet) describeTopology(r *request, _ handler) reply {
	ids := r.list("InstanceId.%d")
	if len(ids) == 0 {
		ids = slices.Sorted(maps.Keys(f))
	}
	found := branch("instanceSet")
	for _, id := range ids {
		m, ok := f[id]
		if !ok {
			return r.fail("InvalidInstanceID.NotFound", "The instance %s does not exist.", id)
		}
		supported := slices.ContainsFunc([]string{"p", "hpc", "trn"}, func(family string) bool { return strings.HasPrefix(m.kind, family) })
		if supported && m.state == "running" {
			found.add(branch("item",
				leaf("instanceId", id), leaf("instanceType", m.kind), leaf("availabilityZone", m.zone),
				leaves("networkNodeSet", "item", []string{"nn-" + r.region, "nn-" + m.zone, "nn-" + strings.TrimPrefix(id, "i-")})))
		}
	}
	return r.succeed(found)
}
