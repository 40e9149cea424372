package attachdetach

import (
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"

	"github.com/tropopause/tropopause/internal/reminder"
)

const (
	reasonFailedAttach = "FailedAttachVolume"
	outOfServiceAdvice = "If the machine is powered off, give its Node the taint " + v1.TaintNodeOutOfService
)

func (c *controller) warnPod(pod *v1.Pod, volume, message string) {
	c.reminders.Record(pod, volume, reminder.Notice{Type: v1.EventTypeWarning, Reason: reasonFailedAttach, Message: message})
}

// explainMultiAttach names no pod of another namespace, since the event's readers
// may have no right to know of it.
func (c *cluster) explainMultiAttach(waiting use, s volumeState) string {
	holder := "unknown"
	if others := sets.List(s.holders.Clone().Delete(waiting.pod.Spec.NodeName)); len(others) > 0 {
		holder = others[0]
	}
	var users []string
	for _, u := range s.uses {
		if u.pod.Spec.NodeName == holder && u.pod.Namespace == waiting.pod.Namespace {
			users = append(users, "pod "+u.pod.Name)
		} else if u.pod.Spec.NodeName == holder {
			users = append(users, "a pod in another namespace")
		}
	}
	cause := "it has yet to be detached"
	if len(users) > 0 {
		cause = slices.Min(users) + " uses it"
	} else if inUse(c.node(holder), waiting.volume.id) {
		cause = "it is still mounted. " + outOfServiceAdvice
	}
	return fmt.Sprintf("Multi-Attach error for volume %q: only one node can have it, and on node %s %s", waiting.volume.name, holder, cause)
}

// explain reports whatever on a node is not going ahead.
func (c *controller) explain(s nodeState, plan nodePlan) {
	if !managed(s.node) {
		return
	}
	onNode := func(a attachment, eventType, reason, format string, args ...any) {
		c.reminders.Record(s.node, a.Name, reminder.Notice{Type: eventType, Reason: reason, Message: fmt.Sprintf(format, args...)})
	}
	for _, a := range plan.mounted {
		onNode(a, v1.EventTypeNormal, "WaitingForUnmount", "No pod needs volume %q, which stays attached until the kubelet unmounts it. %s", a.volumeName(), outOfServiceAdvice)
	}
	for _, a := range s.attachments {
		switch {
		case a.DeletionTimestamp != nil && a.Status.DetachError != nil:
			onNode(a, v1.EventTypeWarning, "FailedDetachVolume", "Detaching volume %q failed: %s", a.volumeName(), a.Status.DetachError.Message)
		case a.DeletionTimestamp == nil && a.id == volumeID{} && strings.HasPrefix(a.Name, attachmentPrefix):
			onNode(a, v1.EventTypeWarning, "UnknownVolumeAttachment",
				"VolumeAttachment %s is left alone, since volume %q is missing or has no CSI form. Delete it once the volume is unmounted", a.Name, a.volumeName())
		}
	}
	for _, r := range s.demand.refusals {
		if r.pod.Status.Phase == v1.PodPending {
			c.warnPod(r.pod, r.volume, fmt.Sprintf("Volume %q cannot be attached: %v", r.volume, r.cause))
		}
	}
}

func (c *controller) explainForced(node *v1.Node, a attachment) {
	cause := fmt.Sprintf("is not Ready and has not unmounted it in %s", maxUnmountWait)
	if outOfService(node) {
		cause = "is out of service"
	}
	c.loop.Events.Eventf(node, v1.EventTypeWarning, "ForcedDetach", "Volume %q is being detached while listed as in use, since the node %s", a.volumeName(), cause)
}

func (a attachment) volumeName() string {
	return ptr.Deref(a.Spec.Source.PersistentVolumeName, a.id.handle)
}
