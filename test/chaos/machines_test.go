package chaos

import (
	"encoding/json"
	"slices"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tropopause/tropopause/internal/cloudlooptest"
	"github.com/tropopause/tropopause/internal/localcloud/cloudapi"
	"github.com/tropopause/tropopause/internal/looptest"
)

func zones() []string { return []string{"zone-a", "zone-b"} }

// machine is the latest instance to bear a name.
type machine struct {
	cloudapi.Instance
	// An anchor is never stopped or terminated, so that each zone's disks have a home.
	anchor bool
	// silent is true while the kubelet cannot reach the API server.
	silent bool
	// node is empty until the kubelet has registered.
	node types.UID
}

func (w *world) boot(name, zone string) *machine {
	m := &machine{Instance: w.Cloud.AddInstance(w.t, name, zone)}
	w.note("boot %s in %s", name, zone)
	w.machines = append(w.machines, m)
	return m
}

// replace gives a terminated machine's name to a new one, perhaps in another zone.
func (w *world) replace(old *machine) {
	if node := w.Node(old.Name); node != nil && node.Spec.ProviderID == "" {
		// Nothing would tell this Node from the new machine's, so an admin removes it.
		w.unlessGone(w.Client.CoreV1().Nodes().Delete(w.t.Context(), old.Name, metav1.DeleteOptions{}))
	}
	w.machines = slices.DeleteFunc(w.machines, func(m *machine) bool { return m == old })
	w.boot(old.Name, pick(w, zones()))
}

func (w *world) setState(m *machine, state cloudapi.InstanceState) {
	w.note("%s is %s", m.Name, state)
	w.referee.unmountAll(m.ID)
	w.Cloud.SetState(w.t, m.Instance, state)
	m.State, m.silent = state, false
}

func (w *world) setSilent(m *machine, silent bool) {
	w.note("%s runs, and its kubelet is silent: %t", m.Name, silent)
	m.silent = silent
}

func (w *world) endSilence() {
	for _, m := range w.machines {
		if m.silent {
			w.setSilent(m, false)
		}
	}
}

// machinesIn leaves out the anchors.
func (w *world) machinesIn(states ...cloudapi.InstanceState) []*machine {
	return slices.DeleteFunc(slices.Clone(w.machines), func(m *machine) bool { return m.anchor || !slices.Contains(states, m.State) })
}

// someMachine brings one into that state if there is none.
func (w *world) someMachine(state cloudapi.InstanceState) *machine {
	if found := w.machinesIn(state); len(found) > 0 {
		return pick(w, found)
	}
	if state == cloudapi.Running {
		return w.boot(w.newName("node"), pick(w, zones()))
	}
	m := w.someMachine(cloudapi.Running)
	w.setState(m, state)
	return m
}

// runKubelets registers each Node once, so that a wrongful deletion cannot be hidden.
func (w *world) runKubelets(s snapshot) {
	for _, m := range w.machines {
		node := s.nodes[m.Name]
		switch {
		case m.node == "":
			// A namesake's Node must go first, and nothing keeps it Ready.
			if node != nil {
				w.postStatus(s, m, node)
			} else if m.State == cloudapi.Running {
				w.register(m)
			}
		case node != nil && node.UID == m.node:
			w.postStatus(s, m, node)
		case m.State != cloudapi.Terminated:
			w.referee.harm("Node %s was deleted while its instance was %s", m.Name, m.State)
		}
	}
}

// register makes a Node that is not yet Ready, as a kubelet's first is.
func (w *world) register(m *machine) {
	node := &v1.Node{ObjectMeta: metav1.ObjectMeta{
		Name: m.Name, Annotations: map[string]string{"volumes.kubernetes.io/controller-managed-attach-detach": "true"},
	}}
	cloudlooptest.Uninitialized(node)
	cloudlooptest.Ready(v1.ConditionFalse)(node)
	m.node = looptest.Must(w.Client.CoreV1().Nodes().Create(w.t.Context(), node, metav1.CreateOptions{}))(w.t).UID
}

func (w *world) postStatus(s snapshot, m *machine, node *v1.Node) {
	ready, inUse := v1.ConditionUnknown, node.Status.VolumesInUse
	if m.State == cloudapi.Running && !m.silent && node.UID == m.node {
		ready, inUse = v1.ConditionTrue, nil
		for _, load := range w.workloads {
			if pod, disk := s.pods[load.name], s.diskOf(load); pod != nil && pod.Spec.NodeName == m.Name && disk != "" {
				name := v1.UniqueVolumeName("kubernetes.io/csi/" + driver + "^" + disk)
				inUse = append(inUse, name)
				// A kubelet mounts only what it has reported as in use, and is told is attached.
				if slices.Contains(node.Status.VolumesInUse, name) &&
					slices.ContainsFunc(node.Status.VolumesAttached, func(a v1.AttachedVolume) bool { return a.Name == name }) {
					w.referee.mount(load.name, disk, m.ID)
				}
			}
		}
	}
	if ready == readiness(node) && slices.Equal(inUse, node.Status.VolumesInUse) {
		return
	}
	patch := looptest.Must(json.Marshal(map[string]any{"status": map[string]any{
		"conditions": []v1.NodeCondition{{Type: v1.NodeReady, Status: ready}}, "volumesInUse": inUse,
	}}))(w.t)
	_, err := w.Client.CoreV1().Nodes().PatchStatus(w.t.Context(), node.Name, patch)
	w.unlessGone(err)
}

func readiness(node *v1.Node) v1.ConditionStatus { return condition(node, v1.NodeReady) }

func condition(node *v1.Node, kind v1.NodeConditionType) v1.ConditionStatus {
	for _, c := range node.Status.Conditions {
		if c.Type == kind {
			return c.Status
		}
	}
	return ""
}

func tainted(node *v1.Node, key string) bool {
	return slices.ContainsFunc(node.Spec.Taints, func(t v1.Taint) bool { return t.Key == key })
}

func (w *world) unlessGone(err error) {
	w.t.Helper()
	if !apierrors.IsNotFound(err) {
		w.Check(err)
	}
}
