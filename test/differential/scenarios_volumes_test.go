package differential

import "fmt"

func claim(class string) string {
	return fmt.Sprintf(`spec: {storageClassName: %s, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}`, class)
}

// volume is of a class that only this scenario's claims ask for.
func volume(size string) string {
	return fmt.Sprintf(`spec: {storageClassName: $NS, accessModes: [ReadWriteOnce], capacity: {storage: %[1]s},
		csi: {driver: disks.example.com, volumeHandle: @%[1]s}}`, size)
}

func inPhase(phase string) string { return `status: {phase: ` + phase + `}` }

func volumeScenarios() []scenario {
	const (
		binder = "persistentvolume-binder-controller"
		data   = "PersistentVolumeClaim/data"
		using  = `spec: {volumes: [{name: data, persistentVolumeClaim: {claimName: data}}]}`
	)
	return []scenario{
		{name: "volume-binding", loops: []string{binder}, script: func(r *run) {
			for name, size := range map[string]string{"small": "500Mi", "snug": "2Gi", "large": "9Gi"} {
				r.create("PersistentVolume/@"+name, volume(size))
			}
			r.expect(are(3, "PersistentVolume/*", inPhase("Available")))
			r.create(data, claim("$NS"))
			r.expect(has(data, inPhase("Bound")), has("PersistentVolume/@snug", inPhase("Bound")))
			r.delete(data)
			r.expect(gone(data), has("PersistentVolume/@snug", inPhase("Released")))
		}},
		{name: "volume-provisioning", loops: []string{binder}, beforeStart: func(r *run) {
			r.create("StorageClass/@now", `provisioner: disks.example.com`)
			r.create("StorageClass/@later", `provisioner: disks.example.com, volumeBindingMode: WaitForFirstConsumer`)
		}, script: func(r *run) {
			r.create("PersistentVolumeClaim/now", claim("@now"))
			r.create("PersistentVolumeClaim/later", claim("@later"))
			r.expect(event("ExternalProvisioning", "now"), event("WaitForFirstConsumer", "later"))
		}},
		{name: "volume-protection", loops: []string{"persistentvolume-protection-controller", "persistentvolumeclaim-protection-controller"}, script: func(r *run) {
			r.create("PersistentVolume/@disk", volume("1Gi"))
			r.expect(has("PersistentVolume/*", inPhase("Available")))
			r.create(data, claim("$NS"))
			r.create("Pod/user", pod("web"), using)
			r.expect(has(data, inPhase("Bound")), has("Pod/user", ready))
			r.delete("PersistentVolume/@disk")
			r.delete(data)
			r.expect(are(2, "PersistentVolume*", inPhase("Bound")))
			r.delete("Pod/user")
			r.expect(gone("PersistentVolume*"))
		}},
		{name: "volume-attachment", loops: []string{"persistentvolume-attach-detach-controller"}, script: func(r *run) {
			r.create("PersistentVolume/@disk", volume("1Gi"))
			for _, node := range []string{"@a", "@b"} {
				r.create("Node/"+node, readyNode, `metadata: {annotations: {volumes.kubernetes.io/controller-managed-attach-detach: "true"}}`)
			}
			r.expect(has("PersistentVolume/*", inPhase("Available")))
			r.create(data, claim("$NS"))
			r.expect(has(data, inPhase("Bound")))
			attach := func(node string) {
				r.create("Pod/user", pod("web"), using, on(node))
				r.expect(has("VolumeAttachment/*", on(node)))
				r.patch("VolumeAttachment/*", `status: {attached: true}`, "status")
				r.expect(has("Node/"+node, `status: {volumesAttached: [{}]}`), event("SuccessfulAttachVolume", "user"))
			}
			attach("@a")
			r.delete("Pod/user")
			r.expect(gone("Pod/*"), gone("VolumeAttachment/*"), are(2, "Node/*", `status: {volumesAttached: null}`))
			attach("@b")
		}},
	}
}
