//go:build realnodes

package dashboard_test

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"
	coordinationv1 "k8s.io/api/coordination/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/cloud-provider/api"

	"github.com/tropopause/tropopause/internal/cloudlooptest"
)

func (c *cluster) addFleet(size int) {
	nodes := c.Client.CoreV1().Nodes()
	var creating errgroup.Group
	creating.SetLimit(16)
	for i := range size {
		node := &v1.Node{
			ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprintf("node-%04d", i), Labels: map[string]string{v1.LabelTopologyZone: fmt.Sprintf("zone-%c", 'a'+i%5)}},
			Spec:       v1.NodeSpec{PodCIDRs: []string{fmt.Sprintf("10.%d.%d.0/24", 128+i/256, i%256)}},
			Status: v1.NodeStatus{Conditions: []v1.NodeCondition{
				{Type: v1.NodeReady, Status: v1.ConditionTrue}, {Type: v1.NodeNetworkUnavailable, Status: v1.ConditionFalse},
			}},
		}
		if i%10 == 9 {
			stop(node)
		}
		creating.Go(func() error {
			_, err := nodes.Create(c.t.Context(), node, metav1.CreateOptions{})
			return err
		})
	}
	// This is much quicker than the usual cleanup.
	c.t.Cleanup(func() {
		c.Check(nodes.DeleteCollection(context.WithoutCancel(c.t.Context()), metav1.DeleteOptions{}, metav1.ListOptions{}))
	})
	c.Check(creating.Wait())
}

func stop(node *v1.Node) {
	cloudlooptest.Ready(v1.ConditionUnknown)(node)
	node.Spec.Taints = []v1.Taint{{Key: api.TaintNodeShutdown, Effect: v1.TaintEffectNoSchedule}}
}

func TestAStandbyShowsFiveThousandNodesWhileTheyChange(t *testing.T) {
	c := newCluster(t)
	c.addFleet(5000)
	// The manager stands by, so no loop touches these Nodes.
	must(c.Client.CoordinationV1().Leases(metav1.NamespaceSystem).Create(t.Context(), &coordinationv1.Lease{
		ObjectMeta: metav1.ObjectMeta{Name: "cloud-controller-manager"},
		Spec:       coordinationv1.LeaseSpec{HolderIdentity: new("elsewhere_1"), RenewTime: new(metav1.NowMicro()), LeaseDurationSeconds: new(int32(3600))},
	}, metav1.CreateOptions{}))(t)
	standby := c.Launch(c.Command, nil, c.arguments("*")...)
	c.Eventually("the standby serves", func() error {
		_, err := standby.Get("/livez")
		return err
	})
	b := c.newBrowser()
	b.open(c.url + "#token=" + c.tokenOf(viewerAccount))
	b.shows(".overview", "Nodes ready 4,500 of 5,000")
	b.shows("#problems", "1–5 of 501", "Another manager leads 1 Instance stopped 500")
	b.shows("#zones", "zone-a 1,000 nodes", "zone-e 500 with problems")
	b.shows("#nodes", "1–10 of 5,000", "node-0009 Instance stopped")
	if elements := must(strconv.Atoi(b.eval(`document.querySelectorAll("*").length`)))(t); elements > 1000 {
		t.Errorf("the document has %d elements", elements)
	}
	b.photograph("fleet", 1360, 1200)
	b.tabTo(`#causes [data-key="Instance stopped"]`)
	b.press(keyEnter)
	b.shows("#problems", "1–5 of 500", "node-0009")

	const filter = "ZONE-b node-432"
	b.press("/" + filter)
	b.shows("#nodes", "node-4321 Ready Routed 10.144.225.0/24", "node-4326")
	b.want(`document.querySelectorAll("#nodes tbody tr").length`, "2")
	b.press(strings.Repeat(keyErase, len(filter)))
	b.shows("#nodes", "1–10 of 5,000")

	b.tabTo(`.zone[data-key="zone-c"]`)
	b.press(keyEnter)
	b.shows("#nodes", "1–10 of 1,000", "node-0002")
	b.tabTo(`#nodes .next`)
	b.press(keyEnter + keyEnter)
	b.shows("#nodes", "21–30 of 1,000", "node-0102")

	// The update puts a zone before the one that has the focus, and a row before the selected one.
	b.tabTo(`.zone[data-key="zone-c"]`)
	b.eval(`getSelection().selectAllChildren($('[data-key="node-0112"] th')), scrollTo(0, 400)`)
	c.Register("arrival", cloudlooptest.WithLabel(v1.LabelTopologyZone, "zone-0"))
	c.Register("joining", cloudlooptest.Uninitialized, cloudlooptest.WithLabel(v1.LabelTopologyZone, "zone-c"))
	b.shows("#nodes", "zone-0", "21–30 of 1,001", "node-0097")
	b.want(`[document.activeElement.dataset.key, document.activeElement.ariaPressed, getSelection(), scrollY]`, "zone-c,true,node-0112,400")
	b.wantNoScriptError()
}

// tabTo fails unless the keyboard reaches the element.
func (b *browser) tabTo(selector string) {
	b.t.Helper()
	for range 50 {
		if b.eval(fmt.Sprintf("document.activeElement.matches(%q)", selector)) == "true" {
			return
		}
		b.press(keyTab)
	}
	b.t.Fatalf("the keyboard does not reach %s", selector)
}
