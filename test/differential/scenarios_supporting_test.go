package differential

import (
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func supportingScenarios() []scenario {
	return slices.Concat(mirroringScenarios(), rangeScenarios(), claimScenarios(), growthScenarios(), deviceScenarios())
}

func mirroringScenarios() []scenario {
	const (
		manual = `spec: {ports: [{name: web, port: 80}]}`
		web    = `{name: web, port: 8080}`
		one    = `subsets: [{addresses: [{ip: 192.0.2.1}], ports: [` + web + `]}]`
	)
	loops := []string{"endpointslice-mirroring-controller"}
	mirror := func(name string) string { return "EndpointSlice/" + name + "-*" }
	lists := func(name, ip string) expectation { return has(mirror(name), `endpoints: [{addresses: ["`+ip+`"]}]`) }
	return []scenario{
		{name: "mirror-shapes", loops: loops, script: func(r *run) {
			for name, endpoints := range map[string]string{
				"rich": `metadata: {labels: {team: a, endpoints.kubernetes.io/managed-by: endpoint-controller}, annotations: {note: kept,
					kubectl.kubernetes.io/last-applied-configuration: "{}", endpoints.kubernetes.io/last-change-trigger-time: "2025-01-01T00:00:00Z"}},
					subsets: [{addresses: [{ip: 192.0.2.1, hostname: one, nodeName: a, targetRef: {kind: Pod, name: p}}, {ip: "2001:db8::1"}],
					notReadyAddresses: [{ip: 192.0.2.2}], ports: [{name: web, port: 8080, appProtocol: http}, {name: dns, port: 53, protocol: UDP}]}]`,
				"regrouped": `subsets: [{addresses: [{ip: 192.0.2.1}], ports: [` + web + `, {name: admin, port: 9090}]},
					{addresses: [{ip: 192.0.2.2}, {ip: 192.0.2.3}], ports: [` + web + `]}, {notReadyAddresses: [{ip: 192.0.2.3}], ports: [` + web + `]},
					{addresses: [{ip: 192.0.2.1}], ports: [{name: debug, port: 7070}]}]`,
				"portless": `subsets: [{addresses: [{ip: 192.0.2.1}]}]`,
				"odd":      `subsets: [{addresses: [{ip: 192.000.002.001}, {ip: "2001:DB8:0::1"}], ports: [` + web + `]}]`,
				"skipped":  one + `, metadata: {labels: {endpointslice.kubernetes.io/skip-mirror: "true"}}`,
				"lock":     one + `, metadata: {annotations: {control-plane.alpha.kubernetes.io/leader: "{}"}}`,
				"empty":    "",
			} {
				r.create("Service/"+name, manual)
				r.create("Endpoints/"+name, endpoints)
			}
			r.create("Service/alias", `spec: {type: ExternalName, externalName: example.com}`)
			r.create("Endpoints/alias", one)
			r.expect(are(2, mirror("rich"), ""), are(2, mirror("regrouped"), ""), lists("portless", "192.0.2.1"),
				lists("odd", "192.0.2.1"), lists("odd", "2001:db8::1"), lists("alias", "192.0.2.1"))
		}},
		{name: "mirror-life", loops: loops, script: func(r *run) {
			for _, name := range []string{"db", "skipped", "deleted"} {
				r.create("Service/"+name, manual)
				r.create("Endpoints/"+name, one)
			}
			r.expect(are(3, "EndpointSlice/*", ""))
			r.patch("Endpoints/skipped", `metadata: {labels: {endpointslice.kubernetes.io/skip-mirror: "true"}}`)
			r.delete("Endpoints/deleted")
			r.patch("Endpoints/db", `metadata: {labels: {team: b}}, subsets: [{addresses: [{ip: 192.0.2.2}], ports: [`+web+`]}]`)
			r.expect(gone(mirror("skipped")), gone(mirror("deleted")), lists("db", "192.0.2.2"))
			r.delete(mirror("db"))
			r.expect(lists("db", "192.0.2.2"))
		}, afterTakeover: func(r *run) {
			r.patch("Endpoints/db", one)
			r.expect(lists("db", "192.0.2.1"), are(1, "EndpointSlice/*", ""))
			r.expectCreated(4, "EndpointSlice")
		}},
	}
}

func rangeScenarios() []scenario {
	const protected = `metadata: {finalizers: [networking.k8s.io/service-cidr-finalizer]}`
	return []scenario{
		// Any scenario's Service may get its address from a new range, so until the epilogue
		// these lie within the cluster's own.
		{name: "service-ranges", loops: []string{"service-cidr-controller"}, beforeStart: func(r *run) {
			// Its ten seconds of grace pass while other scenarios play.
			r.create("ServiceCIDR/@old", `spec: {cidrs: [10.96.200.0/24]}`, protected)
			r.delete("ServiceCIDR/@old")
		}, script: func(r *run) {
			r.create("ServiceCIDR/@new", `spec: {cidrs: [10.96.201.0/24, "fd00:96::ff00/120"]}`)
			r.expect(gone("ServiceCIDR/@old"), has("ServiceCIDR/@new", protected+", "+ready))
		}, epilogue: func(r *run) {
			r.create("ServiceCIDR/@extra", `spec: {cidrs: [10.97.0.0/24]}`)
			r.expect(has("ServiceCIDR/@extra", ready))
			for _, c := range r.clusters {
				// The API server refuses the address until its own cache has the range.
				service := r.parse(c, `apiVersion: v1, kind: Service, metadata: {name: user}, spec: {clusterIP: 10.97.0.5, ports: [{port: 80}]}`)
				r.eventually(func() error {
					_, err := r.client(c, service).Create(r.t.Context(), wrap(service), metav1.CreateOptions{})
					return err
				})
			}
			r.delete("ServiceCIDR/@extra")
			r.expect(has("ServiceCIDR/@extra", `status: {conditions: [{type: Ready, status: "False", reason: Terminating}]}`))
		}},
		{name: "node-ttl", loops: []string{"ttl-controller"}, script: func(r *run) {
			hint := func(seconds string) string {
				return `metadata: {annotations: {node.alpha.kubernetes.io/ttl: "` + seconds + `"}}`
			}
			r.create("Node/@a", readyNode)
			r.create("Node/@b", readyNode, hint("soon"))
			r.expect(are(2, "Node/*", hint("0")+`, spec: {taints: null}`))
		}, afterTakeover: func(r *run) {
			r.patch("Node/@a", `metadata: {annotations: {node.alpha.kubernetes.io/ttl: "300"}}`)
			r.expect(are(2, "Node/*", `metadata: {annotations: {node.alpha.kubernetes.io/ttl: "0"}}`))
		}},
	}
}

func claimScenarios() []scenario {
	scratch := `spec: {volumes: [{name: scratch, ephemeral: {volumeClaimTemplate: {
		metadata: {labels: {team: a}, annotations: {note: kept}}, ` + claim(`""`) + `}}}]}`
	ownedByPod := func(name string) expectation {
		return has("PersistentVolumeClaim/"+name+"-scratch", `metadata: {ownerReferences: [{name: `+name+`, controller: true}]}`)
	}
	return []scenario{
		{name: "ephemeral-volume", loops: []string{"ephemeral-volume-controller"}, beforeStart: func(r *run) {
			r.create("PersistentVolumeClaim/late-scratch", claim(`""`))
		}, script: func(r *run) {
			r.create("Pod/web", pod("web"), scratch)
			r.create("Pod/late", pod("web"), gated, scratch)
			r.expect(ownedByPod("web"), has("Pod/web", ready), event("FailedBinding", "late"),
				event("FailedBinding", "web-scratch"), event("FailedBinding", "late-scratch"))
		}, afterTakeover: func(r *run) {
			r.delete("PersistentVolumeClaim/late-scratch")
			r.delete("Pod/web")
			r.expect(ownedByPod("late"), gone("PersistentVolumeClaim/web-scratch"))
		}},
		{name: "attributes-class", loops: []string{"volumeattributesclass-protection-controller"}, beforeStart: func(r *run) {
			r.create("PersistentVolume/@disk", volume("1Gi"), `spec: {volumeAttributesClassName: @ofvolume}`)
			r.create("PersistentVolumeClaim/data", claim(`""`), `spec: {volumeAttributesClassName: @ofclaim}`)
		}, script: func(r *run) {
			for _, name := range []string{"ofvolume", "ofclaim", "unused"} {
				r.create("VolumeAttributesClass/@"+name, `driverName: disks.example.com, parameters: {iops: "1"}`)
				r.delete("VolumeAttributesClass/@" + name)
			}
			r.expect(gone("VolumeAttributesClass/@unused"), are(2, "VolumeAttributesClass/*", ""), event("FailedBinding", "data"))
		}, afterTakeover: func(r *run) {
			r.delete("PersistentVolume/@disk")
			r.delete("PersistentVolumeClaim/data")
			r.expect(gone("VolumeAttributesClass/*"))
		}},
	}
}

func growthScenarios() []scenario {
	loops := []string{"persistentvolume-expander-controller"}
	// Stock's cache must have the volume, and admission's the class, before the claims come.
	supply := func(sources map[string]string) func(*run) {
		return func(r *run) {
			r.create("StorageClass/@growing", `provisioner: kubernetes.io/no-provisioner, allowVolumeExpansion: true`)
			for name, source := range sources {
				r.create("PersistentVolume/@"+name, `spec: {storageClassName: @growing, accessModes: [ReadWriteOnce], capacity: {storage: 1Gi}, `+source+`}`)
			}
		}
	}
	grow := func(r *run, name string, layers ...string) {
		ref := "PersistentVolumeClaim/" + name
		r.expect(has("PersistentVolume/@"+name, inPhase("Available")))
		r.create(ref, append(layers, claim("@growing"), `spec: {volumeName: @`+name+`}`)...)
		r.expect(has(ref, inPhase("Bound")))
		r.patch(ref, `spec: {resources: {requests: {storage: 2Gi}}}`)
	}
	resizer := func(name string) string {
		return fmt.Sprintf(`metadata: {annotations: {volume.kubernetes.io/storage-resizer: %s}}`, name)
	}
	const flex = `flexVolume: {driver: example.com/flex}`
	formerSize := func(size string) expectation {
		return has("PersistentVolume/@files", `metadata: {annotations: {volume.alpha.kubernetes.io/pre-resize-capacity: `+size+`}}, spec: {capacity: {storage: 2Gi}}`)
	}
	return []scenario{
		{name: "expand-external", loops: loops, beforeStart: supply(map[string]string{
			"csi": `csi: {driver: disks.example.com, volumeHandle: @csi}`, "ebs": `awsElasticBlockStore: {volumeID: vol-1}`,
		}), script: func(r *run) {
			grow(r, "csi")
			r.expect(event("ExternalExpanding", "csi"))
			grow(r, "ebs")
			r.expect(event("ExternalExpanding", "ebs"), has("PersistentVolumeClaim/ebs", resizer("ebs.csi.aws.com")))
		}},
		{name: "expand-flex", loops: loops, beforeStart: supply(map[string]string{"files": flex, "block": flex + `, volumeMode: Block`}), script: func(r *run) {
			grow(r, "block", `spec: {volumeMode: Block}`)
			r.expect(has("PersistentVolumeClaim/block", `status: {capacity: {storage: 2Gi}}`), event("VolumeResizeSuccessful", "block"))
			grow(r, "files")
			r.expect(formerSize("1Gi"), has("PersistentVolumeClaim/files", resizer("example.com/flex")+`, status: {allocatedResourceStatuses: {storage: NodeResizePending}}`))
		}, afterTakeover: func(r *run) {
			r.patch("PersistentVolumeClaim/files", `status: {capacity: {storage: 2Gi}, conditions: null, allocatedResourceStatuses: null}`, "status")
			r.expect(formerSize("null"))
		}},
	}
}

func deviceScenarios() []scenario {
	const (
		devices   = `devices: {requests: [{name: gpu, exactly: {deviceClassName: gpu.example.com}}]}`
		templated = `spec: {resourceClaims: [{name: gpu, resourceClaimTemplateName: gpu}]}`
		sharing   = `spec: {resourceClaims: [{name: gpu, resourceClaimName: shared}]}`
		shared    = "ResourceClaim/shared"
		free      = `metadata: {finalizers: null}, status: {allocation: null, reservedFor: null}`
	)
	loops := []string{"resourceclaim-controller"}
	// allocate does what the scheduler would, less the reservation.
	allocate := func(r *run, claim string) {
		r.patch(claim, `metadata: {finalizers: [resource.kubernetes.io/delete-protection]}`)
		r.patch(claim, `status: {allocation: {devices: {results: [{request: gpu, driver: gpu.example.com, pool: a, device: one}]}}}`, "status")
	}
	reserved := func(claim, pod string) expectation { return has(claim, `status: {reservedFor: [{name: `+pod+`}]}`) }
	recorded := func(pod string) expectation { return has("Pod/"+pod, `status: {resourceClaimStatuses: [{name: gpu}]}`) }
	return []scenario{
		{name: "device-template", loops: loops, beforeStart: func(r *run) {
			r.create("ResourceClaimTemplate/gpu", `spec: {metadata: {labels: {team: a}, annotations: {note: kept}}, spec: {`+devices+`}}`)
		}, script: func(r *run) {
			r.create("Pod/web", pod("web"), templated)
			r.create("Pod/waiting", pod("web"), gated, templated)
			r.create("Pod/early", pod("web"), gated, `spec: {resourceClaims: [{name: gpu, resourceClaimTemplateName: later}]}`)
			r.expect(recorded("web"), recorded("waiting"), are(2, "ResourceClaim/*", ""), event("FailedResourceClaimCreation", "early"))
			allocate(r, "ResourceClaim/web-gpu-*")
			r.expect(reserved("ResourceClaim/web-gpu-*", "web"), has("Pod/web", ready))
		}, afterTakeover: func(r *run) {
			r.expectCreated(2, "ResourceClaim")
			r.delete("Pod/web")
			r.expect(gone("ResourceClaim/web-gpu-*"))
		}},
		{name: "device-sharing", loops: loops, script: func(r *run) {
			r.create(shared, `spec: {`+devices+`}`)
			allocate(r, shared)
			for _, name := range []string{"a", "b"} {
				r.create("Pod/"+name, pod("web"), sharing)
				r.expect(reserved(shared, name), has("Pod/"+name, ready))
			}
			// For a pod that had merely finished, stock might make the reservation again.
			r.delete("Pod/a")
			r.expect(gone("Pod/a"), are(0, shared, `status: {reservedFor: [{name: a}]}`), reserved(shared, "b"))
		}, afterTakeover: func(r *run) {
			r.delete("Pod/b")
			r.expect(has(shared, free))
			allocate(r, shared)
			r.delete(shared)
			r.expect(gone(shared))
		}},
		{name: "device-finished", loops: loops, beforeStart: func(r *run) {
			r.create("ResourceClaimTemplate/gpu", `spec: {spec: {`+devices+`}}`)
		}, script: func(r *run) {
			r.create("Pod/job", pod("job"), templated)
			r.expect(recorded("job"), has("ResourceClaim/*", ""), has("Pod/job", ready))
			allocate(r, "ResourceClaim/*")
			r.expect(reserved("ResourceClaim/*", "job"))
			r.patch("Pod/job", inPhase("Succeeded"), "status")
			r.expect(gone("ResourceClaim/*"))
		}},
	}
}
