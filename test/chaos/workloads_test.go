package chaos

import (
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	volumehelpers "k8s.io/component-helpers/storage/volume"

	"github.com/tropopause/tropopause/internal/localcloud/cloudapi"
	"github.com/tropopause/tropopause/internal/looptest"
	"github.com/tropopause/tropopause/internal/volumetest"
)

const driver = "local.tropopause.dev"

type class struct {
	name    string
	binding storagev1.VolumeBindingMode
	policy  v1.PersistentVolumeReclaimPolicy
}

func classes() []class {
	return []class{
		{"immediate-delete", storagev1.VolumeBindingImmediate, v1.PersistentVolumeReclaimDelete},
		{"immediate-retain", storagev1.VolumeBindingImmediate, v1.PersistentVolumeReclaimRetain},
		{"waiting-delete", storagev1.VolumeBindingWaitForFirstConsumer, v1.PersistentVolumeReclaimDelete},
		{"waiting-retain", storagev1.VolumeBindingWaitForFirstConsumer, v1.PersistentVolumeReclaimRetain},
	}
}

// workload is a claim and a pod of the same name, which is made again when it goes.
type workload struct {
	name  string
	class class
	// turn chooses among the Nodes that could take the pod.
	turn int
}

func (w *world) addWorkload(c class) *workload {
	load := &workload{name: w.newName("claim"), class: c, turn: w.random.IntN(100)}
	w.note("create %s of class %s", load.name, c.name)
	claim := volumetest.Claim(load.name, func(claim *v1.PersistentVolumeClaim) { claim.Spec.StorageClassName = &c.name })
	looptest.Must(w.Client.CoreV1().PersistentVolumeClaims(namespace).Create(w.t.Context(), claim, metav1.CreateOptions{}))(w.t)
	w.workloads = append(w.workloads, load)
	return load
}

func (w *world) someWorkload() *workload {
	if len(w.workloads) == 0 {
		return w.addWorkload(pick(w, classes()))
	}
	return pick(w, w.workloads)
}

func (w *world) move(load *workload) {
	w.note("move the pod of %s", load.name)
	load.turn++
	w.evict(load)
}

func (w *world) evict(load *workload) {
	w.referee.unmount(load.name)
	w.unlessGone(w.Client.CoreV1().Pods(namespace).Delete(w.t.Context(), load.name, metav1.DeleteOptions{GracePeriodSeconds: new(int64(0))}))
}

func (w *world) deleteWorkload(load *workload) {
	w.note("delete %s", load.name)
	w.Check(w.Client.CoreV1().PersistentVolumeClaims(namespace).Delete(w.t.Context(), load.name, metav1.DeleteOptions{}))
	w.evict(load)
	w.workloads = slices.DeleteFunc(w.workloads, func(other *workload) bool { return other == load })
}

// deleteRetainedVolumes leaves disks that no object refers to, and that are no orphans.
func (w *world) deleteRetainedVolumes() {
	volumes := w.look().volumes
	w.referee.noteRetained(volumes)
	for _, volume := range volumes {
		if volume.Spec.PersistentVolumeReclaimPolicy == v1.PersistentVolumeReclaimRetain && volume.Status.Phase == v1.VolumeReleased {
			w.unlessGone(w.Client.CoreV1().PersistentVolumes().Delete(w.t.Context(), volume.Name, metav1.DeleteOptions{}))
		}
	}
}

// runScheduler also does what eviction and pod garbage collection would.
func (w *world) runScheduler(s snapshot) {
	for _, load := range w.workloads {
		claim, pod := s.claims[load.name], s.pods[load.name]
		switch {
		case pod != nil:
			if node := s.nodes[pod.Spec.NodeName]; node == nil || tainted(node, v1.TaintNodeOutOfService) {
				w.evict(load)
			}
		case s.diskOf(load) != "":
			if node := w.chooseNode(s, load, s.volumes[claim.Spec.VolumeName]); node != "" {
				pod := volumetest.Pod(load.name, node, volumetest.Using(load.name))
				looptest.Must(w.Client.CoreV1().Pods(namespace).Create(w.t.Context(), pod, metav1.CreateOptions{}))(w.t)
			}
		case load.class.binding == storagev1.VolumeBindingWaitForFirstConsumer && claim.Annotations[volumehelpers.AnnSelectedNode] == "":
			if node := w.chooseNode(s, load, nil); node != "" {
				patch := fmt.Appendf(nil, `{"metadata":{"annotations":{%q:%q}}}`, volumehelpers.AnnSelectedNode, node)
				looptest.Must(w.Client.CoreV1().PersistentVolumeClaims(namespace).Patch(w.t.Context(), load.name, types.MergePatchType, patch, metav1.PatchOptions{}))(w.t)
			}
		}
	}
}

// chooseNode returns "" if no Node will do. The volume may be nil.
func (w *world) chooseNode(s snapshot, load *workload, volume *v1.PersistentVolume) string {
	var fit []string
	for _, m := range w.machines {
		node := s.nodes[m.Name]
		if m.State == cloudapi.Running && node != nil && node.UID == m.node && node.Spec.ProviderID != "" &&
			readiness(node) == v1.ConditionTrue && !tainted(node, v1.TaintNodeOutOfService) &&
			(volume == nil || volumehelpers.CheckNodeAffinity(volume, node.Labels) == nil) {
			fit = append(fit, m.Name)
		}
	}
	if len(fit) == 0 {
		return ""
	}
	return fit[load.turn%len(fit)]
}

// diskOf is empty until the claim is bound.
func (s snapshot) diskOf(load *workload) string {
	if claim := s.claims[load.name]; claim != nil && claim.Status.Phase == v1.ClaimBound && s.volumes[claim.Spec.VolumeName] != nil {
		return s.volumes[claim.Spec.VolumeName].Spec.CSI.VolumeHandle
	}
	return ""
}

func (w *world) running(s snapshot, load *workload) error {
	if s.pods[load.name] == nil || w.referee.mountOf(load.name).disk == "" {
		return fmt.Errorf("no pod has mounted the disk %q of %s", s.diskOf(load), load.name)
	}
	return nil
}
