package awstest

import "slices"

// defaultAttachLimit is that of most Nitro instances with one interface.
const defaultAttachLimit = 26

// AttachLimit sets how many volumes an instance takes, beside its root volume.
func (c *Cloud) AttachLimit(n int) {
	c.t.Helper()
	c.adjust(func(m *model) { m.volumes.limit = n })
}

// volumes heed client tokens, and check attachments.
type volumes struct {
	moto   handler
	fleet  fleet
	limit  int
	tokens map[string]creation
}

func (v *volumes) layer() layer {
	return layer{"ec2:CreateVolume": v.create, "ec2:AttachVolume": v.attach, "ec2:DetachVolume": v.detach}
}

// find returns nil if there is no such volume.
func (v *volumes) find(r *request, id string) *element {
	return v.moto(r.another("ec2:DescribeVolumes", "VolumeId.1", id)).result().find("volumeSet", "item")
}

func (v *volumes) create(r *request, next handler) reply {
	token, settings := r.get("ClientToken"), r.settings()
	if first, repeated := v.tokens[token]; repeated {
		// A token outlives its volume.
		if volume := v.find(r, first.id); volume != nil && first.settings == settings {
			return r.succeed(volume.children...)
		}
		return r.fail("IdempotentParameterMismatch", "The client token was used for another request.")
	}
	answer := next(r)
	if answer.ok() && token != "" {
		v.tokens[token] = creation{id: answer.result().text("volumeId"), settings: settings}
	}
	return answer
}

func (v *volumes) attach(r *request, next handler) reply {
	id, instance := r.get("VolumeId"), r.get("InstanceId")
	volume, m := v.find(r, id), v.fleet[instance]
	if volume == nil || m == nil {
		return next(r)
	}
	attached := v.moto(r.another("ec2:DescribeVolumes", "Filter.1.Name", "attachment.instance-id", "Filter.1.Value.1", instance))
	devices := attached.result().find("volumeSet").texts("attachmentSet", "item", "device")
	switch {
	case m.state == "terminated":
		return r.fail("IncorrectState", "The instance %s is neither running nor stopped.", instance)
	case volume.text("availabilityZone") != m.zone:
		return r.fail("InvalidVolume.ZoneMismatch", "The volume %s is not in the zone of %s.", id, instance)
	case len(volume.items("attachmentSet")) > 0:
		return r.fail("VolumeInUse", "The volume %s is already attached to an instance.", id)
	case slices.Contains(devices, r.get("Device")):
		return r.fail("InvalidParameterValue", "Attachment point %s is already in use", r.get("Device"))
	case len(devices) > v.limit:
		return r.fail("AttachmentLimitExceeded", "The instance %s has as many volumes as it may.", instance)
	}
	return next(r)
}

func (v *volumes) detach(r *request, next handler) reply {
	id, instance := r.get("VolumeId"), r.get("InstanceId")
	volume := v.find(r, id)
	switch holder := volume.text("attachmentSet", "item", "instanceId"); {
	case volume == nil:
	case holder == "":
		return r.fail("IncorrectState", "The volume %s is in the 'available' state.", id)
	case instance != "" && instance != holder:
		return r.fail("InvalidAttachment.NotFound", "The volume %s is not attached to %s.", id, instance)
	default:
		r.Params.Set("InstanceId", holder)
	}
	return next(r)
}
