package dashboard

import (
	"cmp"
	"fmt"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	volumehelpers "k8s.io/component-helpers/storage/volume"

	"github.com/tropopause/tropopause/internal/extension"
	"github.com/tropopause/tropopause/internal/looptest"
	"github.com/tropopause/tropopause/internal/volumetest"
)

func TestMain(m *testing.M) { looptest.Main(m) }

var (
	noon    = time.Date(2030, time.January, 1, 12, 0, 0, 0, time.UTC)
	subject = Subject{
		Manager: "manager", Driver: volumetest.Driver,
		Replica: extension.Replica{Loops: []extension.Loop{{Name: "loop", EventSource: "source"}, {Name: "silent"}}},
	}
)

func ago(minutes int) metav1.Time {
	return metav1.NewTime(noon.Add(-time.Duration(minutes) * time.Minute))
}

func named(name string, age int) metav1.ObjectMeta {
	return metav1.ObjectMeta{Name: name, UID: types.UID(name), CreationTimestamp: ago(age)}
}

// aNode has been as it is for half an hour.
func aNode(age int, ready, unrouted v1.ConditionStatus, taints ...string) *v1.Node {
	n := &v1.Node{ObjectMeta: named("n", age), Status: v1.NodeStatus{Conditions: []v1.NodeCondition{
		{Type: v1.NodeReady, Status: ready, Message: "kubelet", LastTransitionTime: ago(30)},
		{Type: v1.NodeNetworkUnavailable, Status: unrouted, Message: "table", LastTransitionTime: ago(30)},
	}}}
	for _, key := range taints {
		n.Spec.Taints = append(n.Spec.Taints, v1.Taint{Key: key})
	}
	return n
}

// aService has no condition if the reason is empty.
func aService(age int, status metav1.ConditionStatus, reason string) *v1.Service {
	s := &v1.Service{ObjectMeta: named("s", age), Spec: v1.ServiceSpec{Type: v1.ServiceTypeLoadBalancer, Ports: []v1.ServicePort{{Port: 80}}}}
	if reason != "" {
		s.Status.Conditions = []metav1.Condition{{Type: conditionBalancerReady, Status: status, Reason: reason, Message: "cloud", LastTransitionTime: ago(age)}}
	}
	return s
}

func aClaim(age int, phase v1.PersistentVolumeClaimPhase) *v1.PersistentVolumeClaim {
	c := volumetest.Claim("c")
	c.ObjectMeta, c.Status.Phase = named("c", age), phase
	c.Annotations = map[string]string{volumehelpers.AnnStorageProvisioner: volumetest.Driver}
	if phase != v1.ClaimPending {
		c.Spec.VolumeName = "v"
	}
	return c
}

func aVolume(phase v1.PersistentVolumePhase) *v1.PersistentVolume {
	v := volumetest.Volume("v", volumetest.For(aClaim(0, "")))
	v.ObjectMeta, v.Status.Phase = named("v", 60), phase
	return v
}

func anAttachment(age int, status storagev1.VolumeAttachmentStatus) *storagev1.VolumeAttachment {
	return &storagev1.VolumeAttachment{ObjectMeta: named("a", age), Status: status, Spec: storagev1.VolumeAttachmentSpec{
		Attacher: volumetest.Driver, NodeName: "n", Source: storagev1.VolumeAttachmentSource{PersistentVolumeName: new("v")},
	}}
}

// warning is about one of the objects above, or else about a disk in the cloud.
func warning(age int, name, reason string) *v1.Event {
	about := v1.ObjectReference{Kind: "Disk", Namespace: metav1.NamespaceSystem, Name: name}
	if kind := map[string]string{"n": "Node", "s": "Service", "c": "PersistentVolumeClaim", "v": "PersistentVolume"}[name]; kind != "" {
		about = v1.ObjectReference{Kind: kind, Name: name, UID: types.UID(name)}
	}
	meta := named(fmt.Sprint(name, reason, age), age)
	meta.Namespace = cmp.Or(about.Namespace, metav1.NamespaceDefault)
	return &v1.Event{
		ObjectMeta: meta, InvolvedObject: about, Source: v1.EventSource{Component: "source"},
		Type: v1.EventTypeWarning, Reason: reason, Message: "event", Count: 1, FirstTimestamp: ago(age), LastTimestamp: ago(age),
	}
}

// writtenIn moves an event to a namespace, and says that its object is in another or the same.
func writtenIn(namespace, ofObject string) func(*v1.Event) {
	return func(e *v1.Event) { e.Namespace, e.InvolvedObject.Namespace = namespace, ofObject }
}

func normal(age int, name, reason string) *v1.Event {
	return with(warning(age, name, reason), func(e *v1.Event) { e.Type = v1.EventTypeNormal })
}

func with[T any](object T, change func(T)) T {
	change(object)
	return object
}

func deleted[T metav1.Object](age int, object T) T {
	object.SetDeletionTimestamp(new(ago(age)))
	return object
}

// cached is what the mirrors would hold. They trim a streamed object twice.
func cached(all ...any) objects { return gather(all, 2) }

// whole has the same objects with every field.
func whole(all ...any) objects { return gather(all, 0) }

func gather(all []any, trims int) (seen objects) {
	keep := newTrimmer(subject)
	for _, object := range all {
		switch o := object.(type) {
		case *v1.Node:
			add(&seen.nodes, o, keep.node, trims)
		case *v1.Service:
			add(&seen.services, o, keep.service, trims)
		case *v1.PersistentVolumeClaim:
			add(&seen.claims, o, keep.claim, trims)
		case *v1.PersistentVolume:
			add(&seen.volumes, o, keep.volume, trims)
		case *storagev1.VolumeAttachment:
			add(&seen.attachments, o, keep.attachment, trims)
		case *v1.Event:
			add(&seen.events, o, keep.event, trims)
		}
	}
	return seen
}

func add[T any](list *[]T, object T, trim func(T) (T, bool), times int) {
	for range times {
		object, _ = trim(object)
	}
	if _, wanted := trim(object); wanted {
		*list = append(*list, object)
	}
}
