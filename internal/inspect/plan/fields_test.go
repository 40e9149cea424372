package plan

import (
	"fmt"
	"slices"
	"testing"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"pgregory.net/rapid"

	"github.com/tropopause/tropopause/internal/proptest"
)

func plain(node *v1.Node) *unstructured.Unstructured {
	fields, _ := runtime.DefaultUnstructuredConverter.ToUnstructured(node)
	return &unstructured.Unstructured{Object: fields}
}

func anyNode(t *rapid.T) *v1.Node {
	word := rapid.SampledFrom([]string{"", "a", "b"})
	node := &v1.Node{TypeMeta: metav1.TypeMeta{Kind: "Node"}, ObjectMeta: metav1.ObjectMeta{Name: "n"}}
	node.Labels = rapid.MapOfN(rapid.SampledFrom([]string{"time", "x.y/z"}), word, 0, 1).Draw(t, "labels")
	if rapid.Bool().Draw(t, "tainted") {
		node.Spec.Taints = []v1.Taint{{Key: "k", Effect: rapid.SampledFrom([]v1.TaintEffect{v1.TaintEffectNoSchedule, v1.TaintEffectNoExecute}).Draw(t, "effect")}}
	}
	for _, address := range rapid.SliceOfNDistinct(rapid.SampledFrom([]string{"10.0.0.1", "10.0.0.11"}), 0, 2, rapid.ID).Draw(t, "addresses") {
		node.Status.Addresses = append(node.Status.Addresses, v1.NodeAddress{Type: v1.NodeInternalIP, Address: address})
	}
	return node
}

func TestEveryDifferenceIsListedAndOnlyALossIsDestructive(t *testing.T) {
	proptest.Check(t, func(t *rapid.T) {
		before, after := anyNode(t), anyNode(t)
		same := equality.Semantic.DeepEqual(before, after)
		evicts := len(after.Spec.Taints) > 0 && after.Spec.Taints[0].Effect == v1.TaintEffectNoExecute && !slices.Equal(before.Spec.Taints, after.Spec.Taints)
		loses := slices.ContainsFunc(before.Status.Addresses, func(a v1.NodeAddress) bool { return !slices.Contains(after.Status.Addresses, a) })
		after.ResourceVersion = "2"
		changes := changesTo(plain(before), plain(after))
		if (len(changes) == 0) != same || slices.ContainsFunc(changes, func(c Change) bool { return c.Destructive }) != (evicts || loses) {
			t.Fatalf("%v to %v gives %+v", before, after, changes)
		}
	})
}

func TestAChangeHasItsOldAndNewValue(t *testing.T) {
	before := &v1.Node{TypeMeta: metav1.TypeMeta{Kind: "Node"}, ObjectMeta: metav1.ObjectMeta{Name: "n", Labels: map[string]string{"zone": "a", "gone": "x"}}}
	before.Status.Conditions = []v1.NodeCondition{{Type: v1.NodeReady, Status: v1.ConditionTrue}}
	after := before.DeepCopy()
	after.Labels, after.Status.Conditions[0].LastHeartbeatTime = map[string]string{"zone": "b"}, metav1.Now()
	const want = "[{node/n cluster remove the label gone x  false false} {node/n cluster set the label zone a b false false}]"
	if got := fmt.Sprint(changesTo(plain(before), plain(after))); got != want {
		t.Errorf("got %s", got)
	}
}
