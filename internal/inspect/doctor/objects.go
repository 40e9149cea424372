package doctor

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/tropopause/tropopause/internal/inspect"
	"github.com/tropopause/tropopause/internal/suggest"
)

const (
	kindNode    = "Node"
	kindService = "Service"
	kindClaim   = "PersistentVolumeClaim"
)

// objects is what could be read of the cluster.
type objects struct {
	nodes       []*v1.Node
	services    []*v1.Service
	claims      []*v1.PersistentVolumeClaim
	volumes     []*v1.PersistentVolume
	attachments []*storagev1.VolumeAttachment
	// warnings are by the name of their object, newest first.
	warnings map[string][]Event
	// unread has the error for each kind that could not be listed.
	unread map[string]error
}

func nodeReference(node *v1.Node) v1.ObjectReference {
	return v1.ObjectReference{Kind: kindNode, Name: node.Name}
}

func serviceReference(service *v1.Service) v1.ObjectReference {
	return v1.ObjectReference{Kind: kindService, Namespace: service.Namespace, Name: service.Name}
}

func claimReference(claim *v1.PersistentVolumeClaim) v1.ObjectReference {
	return v1.ObjectReference{Kind: kindClaim, Namespace: claim.Namespace, Name: claim.Name}
}

func readObjects(ctx context.Context, client kubernetes.Interface) objects {
	o, core := objects{warnings: map[string][]Event{}, unread: map[string]error{}}, client.CoreV1()
	o.nodes, o.unread[kindNode] = inspect.List[*v1.Node](ctx, core.Nodes().List, "")
	o.services, o.unread[kindService] = inspect.List[*v1.Service](ctx, core.Services("").List, "")
	o.claims, o.unread[kindClaim] = inspect.List[*v1.PersistentVolumeClaim](ctx, core.PersistentVolumeClaims("").List, "")
	o.volumes, o.unread["PersistentVolume"] = inspect.List[*v1.PersistentVolume](ctx, core.PersistentVolumes().List, "")
	o.attachments, o.unread["VolumeAttachment"] = inspect.List[*storagev1.VolumeAttachment](ctx, client.StorageV1().VolumeAttachments().List, "")
	for _, kind := range []string{kindNode, kindService, kindClaim} {
		var events []*v1.Event
		events, o.unread["Event"] = inspect.List[*v1.Event](ctx, core.Events("").List, "type=Warning,involvedObject.kind="+kind)
		slices.SortFunc(events, func(a, b *v1.Event) int { return lastSeen(b).Compare(lastSeen(a)) })
		for _, e := range events {
			name := inspect.NameOf(v1.ObjectReference{Kind: kind, Namespace: e.InvolvedObject.Namespace, Name: e.InvolvedObject.Name})
			o.warnings[name] = append(o.warnings[name], Event{lastSeen(e), e.Reason, e.Message})
		}
	}
	return o
}

func lastSeen(e *v1.Event) time.Time {
	return cmp.Or(e.LastTimestamp.Time, e.EventTime.Time, e.CreationTimestamp.Time)
}

// find fails if the object that was asked about is not there.
func (o objects) find(asked *v1.ObjectReference) error {
	if asked == nil {
		return nil
	}
	wanted := inspect.NameOf(*asked)
	if err := o.unread[asked.Kind]; err != nil {
		return fmt.Errorf("reading %s: %w", wanted, err)
	}
	names := slices.Concat(namesOf(o.nodes, nodeReference), namesOf(o.services, serviceReference), namesOf(o.claims, claimReference))
	if slices.Contains(names, wanted) {
		return nil
	} else if nearest, ok := suggest.Nearest(wanted, names); ok {
		return fmt.Errorf("there is no %s: did you mean %s?", wanted, nearest)
	}
	return fmt.Errorf("there is no %s", wanted)
}

func namesOf[T any](all []T, reference func(T) v1.ObjectReference) (names []string) {
	for _, object := range all {
		names = append(names, inspect.NameOf(reference(object)))
	}
	return names
}

// lastWarning returns the message of an object's newest event that has one of the reasons.
func (o objects) lastWarning(name string, reasons ...string) string {
	for _, e := range o.warnings[name] {
		if slices.Contains(reasons, e.Reason) {
			return e.Message
		}
	}
	return ""
}

// volumeOf is nil unless the claim is bound to a volume of a CSI driver.
func (o objects) volumeOf(claim *v1.PersistentVolumeClaim) *v1.PersistentVolume {
	// They are sorted by name.
	i, found := slices.BinarySearchFunc(o.volumes, claim.Spec.VolumeName, func(v *v1.PersistentVolume, name string) int { return cmp.Compare(v.Name, name) })
	if !found || o.volumes[i].Spec.CSI == nil {
		return nil
	}
	return o.volumes[i]
}

func (o objects) attachmentsOf(volume *v1.PersistentVolume) (found []*storagev1.VolumeAttachment) {
	for _, a := range o.attachments {
		if name := a.Spec.Source.PersistentVolumeName; name != nil && *name == volume.Name {
			found = append(found, a)
		}
	}
	return found
}
