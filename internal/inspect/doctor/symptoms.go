package doctor

import (
	"cmp"
	"time"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/component-helpers/storage/volume"
	"k8s.io/utils/ptr"

	"github.com/tropopause/tropopause/internal/cloud"
	"github.com/tropopause/tropopause/internal/inspect"
)

const balancerCondition = "tropopause.dev/LoadBalancerReady"

// symptom is what an object itself shows to be wrong. The zero value is for a healthy one.
type symptom struct {
	message string
	since   time.Time
	// recorded is the cause that a manager has left in a condition or an event, if any has.
	recorded string
	// mild says that the object works.
	mild bool
}

// symptoms are by the name of the object.
func (d *doctor) symptoms() map[string]symptom {
	all := map[string]symptom{}
	note := func(object v1.ObjectReference, judge func(name string) symptom) {
		if s := judge(inspect.NameOf(object)); s.message != "" {
			all[inspect.NameOf(object)] = s
		}
	}
	for _, node := range d.objects.nodes {
		if !d.opened || d.Cloud.Owns(node) {
			note(nodeReference(node), func(name string) symptom { return d.objects.ofNode(name, node) })
		}
	}
	for _, service := range d.objects.services {
		note(serviceReference(service), func(name string) symptom { return d.objects.ofService(name, service, d.class) })
	}
	if !d.opened {
		return all
	}
	if disks, ok := d.Cloud.Volumes(); ok {
		for _, claim := range d.objects.claims {
			note(claimReference(claim), func(name string) symptom { return d.objects.ofClaim(name, claim, disks.Driver) })
		}
	}
	return all
}

func (o objects) ofNode(name string, node *v1.Node) symptom {
	if cloud.Uninitialized(node) {
		return symptom{message: "it is not initialised", since: node.CreationTimestamp.Time, recorded: o.lastWarning(name, "InitializeNodeFailed", "NodeNotInitialized")}
	}
	if network := cloud.Condition(node, v1.NodeNetworkUnavailable); network.Status == v1.ConditionTrue && network.Reason == "NoRouteCreated" {
		// The stock loop has the cloud's error only in its event.
		return symptom{message: "it has no route", since: network.LastTransitionTime.Time, recorded: cmp.Or(o.lastWarning(name, "FailedToCreateRoute"), network.Message)}
	}
	return symptom{}
}

func (o objects) ofService(name string, service *v1.Service, class string) symptom {
	var recorded string
	ready := meta.FindStatusCondition(service.Status.Conditions, balancerCondition)
	// A Service loses its class with its type, and then only the condition tells of a balancer.
	if balanced := service.Spec.Type == v1.ServiceTypeLoadBalancer; balanced && ptr.Deref(service.Spec.LoadBalancerClass, "") != class || !balanced && ready == nil {
		return symptom{}
	} else if ready == nil {
		recorded = o.lastWarning(name, "SyncLoadBalancerFailed")
	} else if ready.Reason == "Failed" || ready.Reason == "ReadyWithWarnings" {
		recorded = ready.Message
	}
	switch {
	case service.DeletionTimestamp != nil:
		return symptom{message: "it is not deleted", since: service.DeletionTimestamp.Time, recorded: recorded}
	case len(service.Status.LoadBalancer.Ingress) == 0:
		return symptom{message: "it has no address", since: service.CreationTimestamp.Time, recorded: recorded}
	case ready != nil && ready.Reason == "Failed":
		return symptom{message: "its load balancer is not what it asks for", since: ready.LastTransitionTime.Time, recorded: recorded}
	case ready != nil && recorded != "":
		return symptom{message: "its load balancer works, with warnings", recorded: recorded, mild: true}
	}
	return symptom{}
}

func (o objects) ofClaim(name string, claim *v1.PersistentVolumeClaim, driver string) symptom {
	if claim.Spec.VolumeName == "" && cmp.Or(claim.Annotations[volume.AnnStorageProvisioner], claim.Annotations[volume.AnnBetaStorageProvisioner]) == driver {
		return symptom{message: "it has no disk", since: claim.CreationTimestamp.Time, recorded: o.lastWarning(name, "ProvisioningFailed")}
	}
	bound := o.volumeOf(claim)
	if bound == nil || bound.Spec.CSI.Driver != driver {
		return symptom{}
	}
	for _, a := range o.attachmentsOf(bound) {
		if failure := a.Status.DetachError; a.DeletionTimestamp != nil {
			return symptom{message: "its disk is not detached from node/" + a.Spec.NodeName, since: a.DeletionTimestamp.Time, recorded: ptr.Deref(failure, storagev1.VolumeError{}).Message}
		} else if failure = a.Status.AttachError; !a.Status.Attached {
			return symptom{message: "its disk is not attached to node/" + a.Spec.NodeName, since: a.CreationTimestamp.Time, recorded: ptr.Deref(failure, storagev1.VolumeError{}).Message}
		}
	}
	for _, c := range claim.Status.Conditions {
		if c.Type == v1.PersistentVolumeClaimControllerResizeError {
			return symptom{message: "its disk has not grown", since: c.LastTransitionTime.Time, recorded: c.Message}
		}
	}
	return symptom{}
}
