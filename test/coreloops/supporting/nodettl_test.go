package supporting

import (
	"fmt"
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tropopause/tropopause/internal/controllers/core/nodettl"
	"github.com/tropopause/tropopause/internal/looptest"
	vt "github.com/tropopause/tropopause/internal/volumetest"
)

func addNode(c *vt.Cluster, i int, annotations map[string]string) {
	c.Nodes.Create(&v1.Node{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("node-", i), Annotations: annotations}})
}

func nodesHave(c *vt.Cluster, count int, seconds string) func() error {
	return vt.Equal(func() map[string]int {
		counts := map[string]int{}
		for _, node := range looptest.Must(c.Client.CoreV1().Nodes().List(c.T.Context(), metav1.ListOptions{}))(c.T).Items {
			counts[node.Annotations[v1.ObjectTTLAnnotationKey]]++
		}
		return counts
	}, map[string]int{seconds: count})
}

func TestNodesAreToldATimeThatSuitsTheirNumber(t *testing.T) {
	c := vt.In(t, looptest.New(t))
	for i := range 99 {
		addNode(c, i, map[string]string{v1.ObjectTTLAnnotationKey: "0"})
	}
	p := c.Start(only(nodettl.Controller))
	addNode(c, 99, nil)
	c.Eventually("a hundred cache nothing", nodesHave(c, 100, "0"))
	addNode(c, 100, nil)
	c.Eventually("one more changes them all", nodesHave(c, 101, "15"))
	for i := range 11 {
		c.Nodes.Delete(fmt.Sprint("node-", i))
	}
	p.AssertAtRest(0)
	c.Eventually("a restart keeps the time", nodesHave(c, 90, "15"))
	c.Nodes.Delete("node-11")
	c.Eventually("one fewer changes them back", nodesHave(c, 89, "0"))
}

func TestTheNodeTTLSurvivesAKillAtEveryWrite(t *testing.T) {
	looptest.KillAtEveryWrite(t, func(t *testing.T, env *looptest.Env) looptest.Scenario {
		c := vt.In(t, env)
		addNode(c, 0, map[string]string{v1.ObjectTTLAnnotationKey: "300"})
		return looptest.Scenario{Command: only(nodettl.Controller), Done: nodesHave(c, 1, "0")}
	})
}
