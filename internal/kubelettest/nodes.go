package kubelettest

import (
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"
)

// AddNode creates a Ready node with no taints but those that the edits give it.
func (k *Kubelets) AddNode(name string, edits ...func(*v1.Node)) *v1.Node {
	k.t.Helper()
	ctx, nodes, now := k.t.Context(), k.client.CoreV1().Nodes(), metav1.Now()
	wanted := &v1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{v1.LabelHostname: name, v1.LabelOSStable: "linux"}},
		Status: v1.NodeStatus{Conditions: []v1.NodeCondition{
			{Type: v1.NodeReady, Status: v1.ConditionTrue, Reason: "KubeletReady", LastHeartbeatTime: now, LastTransitionTime: now},
		}},
	}
	for _, edit := range edits {
		edit(wanted)
	}
	if _, err := nodes.Create(ctx, wanted, metav1.CreateOptions{}); err != nil {
		k.t.Fatalf("creating node %s: %v", name, err)
	}
	// Admission taints a new node as not ready, and no loop may be there to undo that.
	var node *v1.Node
	if err := retry.RetryOnConflict(retry.DefaultBackoff, func() (err error) {
		if node, err = nodes.Get(ctx, name, metav1.GetOptions{}); err == nil {
			node.Spec.Taints = wanted.Spec.Taints
			node, err = nodes.Update(ctx, node, metav1.UpdateOptions{})
		}
		return err
	}); err != nil {
		k.t.Fatalf("setting the taints of node %s: %v", name, err)
	}
	return node
}

// PowerOff makes a node's kubelet fall silent for good: its pods neither start
// nor finish terminating.
func (k *Kubelets) PowerOff(node string) {
	k.change(func() { k.poweredOff[node] = true })
}

func (k *Kubelets) isOn(node string) bool {
	_, exists, _ := k.nodes.GetByKey(node)
	k.mu.Lock()
	defer k.mu.Unlock()
	return exists && !k.poweredOff[node]
}
