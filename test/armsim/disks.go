package armsim

import (
	"cmp"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

const (
	dataDisks = "properties.storageProfile.dataDisks"
	diskSize  = "properties.diskSizeGB"
)

var (
	diskSKUs     = []string{"Standard_LRS", "StandardSSD_LRS", "Premium_LRS", "PremiumV2_LRS", "UltraSSD_LRS", "StandardSSD_ZRS", "Premium_ZRS"}
	diskDefaults = literal(`{"sku":{"name":"Standard_LRS"},"properties":{"encryption":{"type":"EncryptionAtRestWithPlatformKey"},"networkAccessPolicy":"AllowAll","publicNetworkAccess":"Enabled"}}`)
	processors   = regexp.MustCompile(`\d+`)
)

func tunable(disk Object) bool { return oneOf(disk, "sku.name", "PremiumV2_LRS", "UltraSSD_LRS") }

func shares(disk Object) int { return max(whole(disk, "properties.maxShares"), 1) }

// diskLimit is two for each processor that the size's name tells of, as in the D series.
func diskLimit(size string) int {
	n, _ := strconv.Atoi(processors.FindString(size))
	return min(max(2*n, 4), 32)
}

func (s *Server) prepareDisk(w *write) error {
	delete(w.body, "managedBy")
	delete(w.body, "managedByExtended")
	if source := Text(w.body, "properties.creationData.sourceResourceId"); source != "" && w.old == nil {
		_, original := s.find(source)
		if original == nil {
			return fail(http.StatusNotFound, "NotFound", "There is no source %s.", source)
		}
		fill(w.body, Object{"properties": Object{"diskSizeGB": At(original, diskSize), "creationData": Object{"sourceUniqueId": At(original, "properties.uniqueId")}}})
		if whole(w.body, diskSize) < whole(original, diskSize) {
			return invalid("InvalidParameter", "A copy cannot be smaller than its source.").about("diskSizeGB")
		}
	}
	sku, size, was, largest := cmp.Or(Text(w.body, "sku.name"), diskSKUs[0]), whole(w.body, diskSize), whole(w.before(), diskSize), 32767
	if tunable(w.body) {
		largest = 65536
	}
	const online = 4096
	switch zones := len(array(w.body, "zones")); {
	case !slices.Contains(diskSKUs, sku):
		return invalid("InvalidParameter", "The sku.name %q is none of %s.", sku, strings.Join(diskSKUs, ", ")).about("sku.name")
	case Text(w.body, "properties.creationData.createOption") == "":
		return invalid("InvalidParameter", "A disk needs properties.creationData.createOption.").about("creationData")
	case size < 1, size > largest:
		return invalid("InvalidParameter", "The diskSizeGB must be from 1 to %d.", largest).about("diskSizeGB")
	case zones > 1, zones > 0 && strings.HasSuffix(sku, "_ZRS"):
		return invalid("InvalidParameter", "A disk can have one zone, and a ZRS disk none.").about("zones")
	case strings.HasSuffix(sku, "_ZRS") && len(s.options.Regions[Text(w.body, "location")]) == 0:
		return invalid("InvalidParameter", "ZRS needs a region with zones.").about("sku.name")
	case w.old == nil && !tunable(w.body) && cmp.Or(At(w.body, "properties.diskIOPSReadWrite"), At(w.body, "properties.diskMBpsReadWrite")) != nil:
		return invalid("InvalidParameter", "Only UltraSSD_LRS and PremiumV2_LRS take diskIOPSReadWrite and diskMBpsReadWrite.").about("diskIOPSReadWrite")
	case size < was:
		return invalid("BadRequest", "A disk cannot shrink from %d to %d GB.", was, size).unconfirmed()
	case size > was && s.diskState(w.old) == "Attached" && (shares(w.body) > 1 || was <= online && size > online && !tunable(w.body)):
		return conflict("OperationNotAllowed", "Disk %s cannot grow to %d GB while it is attached to a running VM.", nameOf(w.id), size).unconfirmed()
	}
	return nil
}

func (s *Server) concludeDisk(r *resource) {
	s.amend(r, func(body Object) {
		fill(body, diskDefaults)
		tier, _, _ := strings.Cut(Text(body, "sku.name"), "_")
		Set(body, "sku.tier", strings.TrimSuffix(strings.TrimSuffix(tier, "SSD"), "V2"))
		Set(body, "properties.diskSizeBytes", number(whole(body, diskSize)<<30))
		if r.kind == diskKind {
			fill(body, Object{"properties": Object{"diskIOPSReadWrite": number(500), "diskMBpsReadWrite": number(60)}})
		} else {
			fill(body, properties(`{"incremental":false,"snapshotAccessState":"Available"}`))
		}
	})
}

// trimDiskReply leaves little but what was sent, as in the first reply to a disk's write.
func trimDiskReply(body, sent Object) {
	maps.DeleteFunc(object(body, "properties"), func(key string, _ any) bool {
		return object(sent, "properties")[key] == nil && key != "provisioningState" && key != "diskSizeBytes"
	})
	Set(body, "properties.creationData.sourceUniqueId", nil)
}

// holders are the machines that a disk is attached to.
func (s *Server) holders(disk *resource) []*resource {
	if disk == nil {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(disk.attached), func(machine *resource) bool { return machine.gone && !s.behaviour.SlowDiskRelease })
}

func (s *Server) diskState(disk *resource) string {
	switch holders := s.holders(disk); {
	case len(holders) == 0:
		return "Unattached"
	case slices.ContainsFunc(holders, func(machine *resource) bool { return machine.power != "deallocated" }):
		return "Attached"
	}
	return "Reserved"
}

func (s *Server) showHolders(disk *resource, body Object) {
	if At(body, "properties.diskSizeBytes") == nil {
		return // It has yet to be made.
	}
	Set(body, "properties.diskState", s.diskState(disk))
	for _, machine := range s.holders(disk) {
		// An instance goes by its name here, not by its number.
		id := above(machine.id) + "/" + Text(machine.body, "name")
		fill(body, Object{"managedBy": id})
		if shares(body) > 1 {
			push(body, "managedByExtended", id)
		}
	}
}

func (s *Server) prepareDataDisks(w *write) error {
	before, luns, ids := map[string]Object{}, map[int]bool{}, map[string]bool{}
	for _, entry := range Objects(w.before(), dataDisks) {
		before[keyOf(Text(entry, "managedDisk.id"))] = entry
	}
	staying := 0
	for _, entry := range Objects(w.body, dataDisks) {
		fill(entry, Object{"caching": "None", "toBeDetached": false, "deleteOption": "Detach"})
		key, lun, leaving := keyOf(Text(entry, "managedDisk.id")), whole(entry, "lun"), isTrue(entry, "toBeDetached")
		switch old := before[key]; {
		case entry["lun"] == nil, lun < 0, lun > 63, luns[lun]:
			return invalid("InvalidParameter", "Each data disk needs a LUN of its own, from 0 to 63, and %v is not.", entry["lun"]).about("dataDisk.lun")
		case key == "" && !says(entry, "createOption", "Attach"):
			// A disk that comes with the machine has no resource here.
		case ids[key]:
			return invalid("InvalidParameter", "Disk %s is listed twice.", nameOf(key)).about("dataDisk.managedDisk.id")
		case old != nil && isTrue(old, "toBeDetached") && !leaving:
			return conflict("AttachDiskWhileBeingDetached", "Disk %s is being detached, or its last detach has failed.", nameOf(key))
		case old != nil && whole(old, "lun") != lun:
			return conflict("PropertyChangeNotAllowed", "The LUN of disk %s cannot change.", nameOf(key)).unconfirmed()
		case !leaving:
			if err := s.prepareAttachment(w, entry); err != nil {
				return err
			}
		}
		luns[lun], ids[key] = true, true
		if !leaving {
			staying++
		}
	}
	if limit := diskLimit(Text(w.body, "properties.hardwareProfile.vmSize")); staying > limit {
		return conflict("OperationNotAllowed", "The most data disks that can be attached to a VM of this size is %d.", limit).about("dataDisks").unconfirmed()
	}
	return nil
}

func (s *Server) prepareAttachment(w *write, entry Object) error {
	id := Text(entry, "managedDisk.id")
	disk := s.resources[keyOf(id)]
	if disk == nil || disk.kind != diskKind {
		return fail(http.StatusNotFound, "NotFound", "There is no disk %s.", id)
	}
	fill(entry, Object{"name": nameOf(disk.id), "diskSizeGB": At(disk.body, diskSize), "managedDisk": Object{"storageAccountType": At(disk.body, "sku.name")}})
	if w.old != nil && slices.Contains(w.old.attached, disk) {
		return nil
	}
	others := map[*resource]bool{}
	for _, machine := range slices.AppendSeq(s.holders(disk), maps.Values(s.referrers[disk.key]["managedDisk"])) {
		others[machine] = true
	}
	delete(others, w.old)
	switch {
	case !says(entry, "createOption", "Attach"), !says(entry, "name", nameOf(disk.id)):
		return invalid("InvalidParameter", "Disk %s needs the createOption Attach, and its own name.", nameOf(id)).about("dataDisk")
	case disk.state == deleting, At(disk.body, "properties.diskSizeBytes") == nil:
		return conflict("OperationNotAllowed", "Disk %s is in state %s.", nameOf(id), disk.state).unconfirmed()
	case len(others) >= shares(disk.body):
		return conflict("ConflictingUserInput", "Disk %s cannot be attached, as another VM has it.", id)
	case !same(disk.body, w.body, "location"), !strings.HasSuffix(Text(disk.body, "sku.name"), "_ZRS") && !same(disk.body, w.body, "zones"):
		return invalid("BadRequest", "Disk %s is not in the region and zone of the VM.", nameOf(id)).unconfirmed()
	case !says(entry, "caching", "None") && (tunable(disk.body) || whole(disk.body, diskSize) >= 4096):
		return invalid("InvalidParameter", "Disk %s allows only the caching None.", nameOf(id)).about("dataDisk.caching")
	}
	return nil
}

// concludeAttachments makes the disks follow a machine's model.
func (s *Server) concludeAttachments(machine *resource) {
	leaving := func(entry any) bool { return At(entry, "toBeDetached") == true }
	if slices.ContainsFunc(array(machine.body, dataDisks), leaving) {
		s.amend(machine, func(body Object) { Set(body, dataDisks, slices.DeleteFunc(array(body, dataDisks), leaving)) })
	}
	for _, disk := range machine.attached {
		disk.attached = slices.DeleteFunc(disk.attached, func(holder *resource) bool { return holder == machine })
	}
	machine.attached = nil
	for _, entry := range Objects(machine.body, dataDisks) {
		if disk := s.resources[keyOf(Text(entry, "managedDisk.id"))]; disk != nil {
			machine.attached, disk.attached = append(machine.attached, disk), append(disk.attached, machine)
		}
	}
}
