package dashboard

import (
	"cmp"
	"strings"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	volumehelpers "k8s.io/component-helpers/storage/volume"
)

// maxMessageBytes keeps a snapshot small when every Node has the same long error.
const maxMessageBytes = 1000

// trimmer copies from each object the fields that describe reads, and says whether
// the object concerns the manager at all.
type trimmer struct {
	driver string
	loops  map[string]string
}

func newTrimmer(s Subject) trimmer { return trimmer{driver: s.Driver, loops: s.loopsBySource()} }

func (s Subject) loopsBySource() map[string]string {
	loops := map[string]string{s.Manager: s.Manager}
	for _, loop := range s.Loops {
		loops[loop.EventSource] = loop.Name
	}
	delete(loops, "")
	return loops
}

func (trimmer) node(n *v1.Node) (*v1.Node, bool) {
	kept := &v1.Node{
		ObjectMeta: identity(n.ObjectMeta),
		Spec:       v1.NodeSpec{ProviderID: n.Spec.ProviderID, PodCIDRs: n.Spec.PodCIDRs, Taints: n.Spec.Taints, Unschedulable: n.Spec.Unschedulable},
		Status:     v1.NodeStatus{Addresses: n.Status.Addresses},
	}
	kept.Labels = pick(n.Labels, v1.LabelTopologyZone, v1.LabelInstanceTypeStable)
	for _, c := range n.Status.Conditions {
		if c.Type == v1.NodeReady || c.Type == v1.NodeNetworkUnavailable {
			kept.Status.Conditions = append(kept.Status.Conditions, v1.NodeCondition{
				Type: c.Type, Status: c.Status, Message: shorten(c.Message), LastTransitionTime: c.LastTransitionTime,
			})
		}
	}
	return kept, true
}

func (trimmer) service(s *v1.Service) (*v1.Service, bool) {
	kept := &v1.Service{
		ObjectMeta: identity(s.ObjectMeta),
		Spec:       v1.ServiceSpec{Type: s.Spec.Type, Ports: s.Spec.Ports, LoadBalancerClass: s.Spec.LoadBalancerClass},
		Status:     v1.ServiceStatus{LoadBalancer: s.Status.LoadBalancer},
	}
	if c := meta.FindStatusCondition(s.Status.Conditions, conditionBalancerReady); c != nil {
		kept.Status.Conditions = []metav1.Condition{*c}
		kept.Status.Conditions[0].Message = shorten(c.Message)
	}
	// One that was retyped has the condition until its balancer is gone.
	return kept, s.Spec.Type == v1.ServiceTypeLoadBalancer || len(kept.Status.Conditions) > 0
}

func (t trimmer) claim(c *v1.PersistentVolumeClaim) (*v1.PersistentVolumeClaim, bool) {
	kept := &v1.PersistentVolumeClaim{
		ObjectMeta: identity(c.ObjectMeta),
		Spec:       v1.PersistentVolumeClaimSpec{VolumeName: c.Spec.VolumeName, Resources: c.Spec.Resources},
		Status:     v1.PersistentVolumeClaimStatus{Phase: c.Status.Phase},
	}
	kept.Annotations = pick(c.Annotations, volumehelpers.AnnStorageProvisioner, volumehelpers.AnnBetaStorageProvisioner)
	for _, condition := range c.Status.Conditions {
		condition.Message = shorten(condition.Message)
		kept.Status.Conditions = append(kept.Status.Conditions, condition)
	}
	// A claim that was bound by hand names no provisioner, and only its volume tells.
	by := provisioner(c)
	return kept, t.driver != "" && (by == t.driver || by == "" && c.Spec.VolumeName != "")
}

func provisioner(c *v1.PersistentVolumeClaim) string {
	return cmp.Or(c.Annotations[volumehelpers.AnnStorageProvisioner], c.Annotations[volumehelpers.AnnBetaStorageProvisioner])
}

func (t trimmer) volume(v *v1.PersistentVolume) (*v1.PersistentVolume, bool) {
	kept := &v1.PersistentVolume{
		ObjectMeta: identity(v.ObjectMeta),
		Spec:       v1.PersistentVolumeSpec{Capacity: v.Spec.Capacity, ClaimRef: v.Spec.ClaimRef},
		Status:     v1.PersistentVolumeStatus{Phase: v.Status.Phase, Message: shorten(v.Status.Message)},
	}
	if v.Spec.CSI == nil {
		return kept, false
	}
	kept.Spec.CSI = &v1.CSIPersistentVolumeSource{Driver: v.Spec.CSI.Driver, VolumeHandle: v.Spec.CSI.VolumeHandle}
	return kept, v.Spec.CSI.Driver == t.driver
}

func (t trimmer) attachment(a *storagev1.VolumeAttachment) (*storagev1.VolumeAttachment, bool) {
	volume := storagev1.VolumeAttachmentSource{PersistentVolumeName: a.Spec.Source.PersistentVolumeName}
	return &storagev1.VolumeAttachment{
		ObjectMeta: identity(a.ObjectMeta),
		Spec:       storagev1.VolumeAttachmentSpec{Attacher: a.Spec.Attacher, NodeName: a.Spec.NodeName, Source: volume},
		Status:     storagev1.VolumeAttachmentStatus{Attached: a.Status.Attached, AttachError: a.Status.AttachError, DetachError: a.Status.DetachError},
	}, a.Spec.Attacher == t.driver && volume.PersistentVolumeName != nil
}

func (t trimmer) event(e *v1.Event) (*v1.Event, bool) {
	about, kept := e.InvolvedObject, &v1.Event{ObjectMeta: identity(e.ObjectMeta)}
	// The API server lets an event name an object in another namespace, which no loop's does.
	if _, ours := t.loops[e.Source.Component]; !ours || about.Namespace != "" && about.Namespace != e.Namespace {
		return kept, false
	}
	kept.InvolvedObject = v1.ObjectReference{
		Kind: shorten(about.Kind), Namespace: about.Namespace, Name: shorten(about.Name), UID: types.UID(shorten(string(about.UID))),
	}
	kept.Source.Component, kept.Type, kept.Reason, kept.Message = e.Source.Component, shorten(e.Type), shorten(e.Reason), shorten(e.Message)
	kept.Count, kept.FirstTimestamp, kept.LastTimestamp = e.Count, e.FirstTimestamp, e.LastTimestamp
	return kept, true
}

func identity(m metav1.ObjectMeta) metav1.ObjectMeta {
	return metav1.ObjectMeta{
		Namespace: m.Namespace, Name: m.Name, UID: m.UID, ResourceVersion: m.ResourceVersion,
		CreationTimestamp: m.CreationTimestamp, DeletionTimestamp: m.DeletionTimestamp,
	}
}

func pick(from map[string]string, keys ...string) map[string]string {
	picked := map[string]string{}
	for _, key := range keys {
		if value, ok := from[key]; ok {
			picked[key] = value
		}
	}
	return picked
}

func shorten(message string) string {
	const ellipsis = "…"
	if len(message) <= maxMessageBytes {
		return message
	}
	return strings.ToValidUTF8(message[:maxMessageBytes-len(ellipsis)], "") + ellipsis
}
