//go:build official

package aws

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/google/go-cmp/cmp"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/cloud-provider/api"

	"github.com/tropopause/tropopause/internal/cloudlooptest"
	"github.com/tropopause/tropopause/internal/looptest"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/awstest"
)

const balancersPage = "../../../../docs/aws/balancers.md"

// takeCount returns how many calls there have been since the last count.
func (c *contest) takeCount(step string) int {
	c.T.Helper()
	calls := c.cloud.TakeCalls()
	c.T.Logf("%s: %v", step, awstest.Actions(calls))
	return len(calls)
}

// balancerCalls counts what one running manager needs for each step in the life of a balancer.
func (c *contest) balancerCalls(name string, annotations ...string) (counts []int) {
	step := func(what, reason string, act func()) {
		c.await(reason, []string{name}, act)
		counts = append(counts, c.takeCount(name+", "+what))
	}
	step("create", ensured, func() { c.AddService(name, annotations...) })
	step("change the port", ensured, func() { c.Services.Edit(name, movePort) })
	// No cache may know the instance.
	node := c.cloud.Launch(1)[0].Node()
	step("add a Node", updated, func() { c.Nodes.Create(node) })
	step("remove a Node", updated, func() { c.Nodes.Delete(node.Name) })
	c.deleteServices(name)
	return append(counts, c.takeCount(name+", delete"))
}

func TestOfficialCallsForBalancersAreAsDocumented(t *testing.T) {
	c := newContest(t)
	c.Nodes.Create(c.cloud.Launch(1)[0].Node())
	empty, args := c.balancerParts(), c.alone("service")
	var columns [][]int
	for _, kind := range []struct {
		name        string
		annotations []string
	}{{"classic", nil}, {"network", []string{"type", "nlb"}}} {
		stop := c.startOurs(args...)
		columns = append(columns, c.balancerCalls("our-"+kind.name, kind.annotations...))
		stop()

		stop = c.startOfficial(args...)
		// Its first pass over the Nodes would update a Service that it found.
		c.waitForOfficialLog("Caches are synced")
		columns = append(columns, c.balancerCalls("official-"+kind.name, kind.annotations...))
		stop()
	}
	if late := c.cloud.Calls(); len(late) > 0 {
		t.Errorf("calls were not counted: %v", awstest.Actions(late))
	}
	c.wantSame("what is left", empty, c.balancerParts())

	table := "| Step | Classic | Official | Network | Official |\n|---|---|---|---|---|\n"
	for i, step := range []string{"Create", "Change the port", "Add a Node", "Remove a Node", "Delete"} {
		table += fmt.Sprintf("| %s | %d | %d | %d | %d |\n", step, columns[0][i], columns[1][i], columns[2][i], columns[3][i])
	}
	t.Log("calls to AWS:\n" + table)
	if !strings.Contains(string(looptest.Must(os.ReadFile(balancersPage))(t)), table) {
		t.Errorf("%s has another table", balancersPage)
	}
}

// initialised is what a manager gives a Node.
type initialised struct {
	ProviderID string
	Labels     map[string]string
	Addresses  []v1.NodeAddress
}

// nodeCalls registers the machines' Nodes, has a manager initialise them, and deletes them again.
func (c *contest) nodeCalls(machines []awstest.Instance, withProviderIDs bool, start func(...string) func()) (calls int, nodes map[string]initialised) {
	for _, machine := range machines {
		node := machine.Node()
		if cloudlooptest.Uninitialized(node); withProviderIDs {
			node.Spec.ProviderID = machine.ProviderID
		}
		c.Nodes.Create(node)
	}
	stop := start(c.alone("cloud-node")...)
	c.Eventually("all Nodes are initialised", func() error {
		nodes = map[string]initialised{}
		for _, node := range looptest.Must(c.Client.CoreV1().Nodes().List(c.T.Context(), metav1.ListOptions{}))(c.T).Items {
			if len(node.Status.Addresses) == 0 || slices.ContainsFunc(node.Spec.Taints, func(t v1.Taint) bool { return t.Key == api.TaintExternalCloudProvider }) {
				return fmt.Errorf("%s is not", node.Name)
			}
			nodes[node.Name] = initialised{node.Spec.ProviderID, node.Labels, node.Status.Addresses}
		}
		return nil
	})
	stop()
	for name := range nodes {
		c.Nodes.Delete(name)
	}
	return len(c.cloud.TakeCalls()), nodes
}

func TestOfficialNodesAreTheSameAndCostMoreCalls(t *testing.T) {
	const count, ourLimit = 30, 10
	c := newContest(t)
	machines := slices.Concat(c.cloud.Launch(count-2), c.cloud.Launch(1, c.inSecondZone), c.cloud.Launch(1, withTopology))
	c.cloud.AddInterface(machines[0].ID, 1)
	for _, withProviderIDs := range []bool{true, false} {
		officialCalls, officialNodes := c.nodeCalls(machines, withProviderIDs, c.startOfficial)
		ourCalls, ourNodes := c.nodeCalls(machines, withProviderIDs, c.startOurs)
		t.Logf("calls to initialise %d Nodes, with provider IDs %t: ours %d, official %d", count, withProviderIDs, ourCalls, officialCalls)
		if ourCalls > ourLimit || officialCalls < count {
			t.Errorf("want at most %d calls of ours, and one of the official manager's for each Node", ourLimit)
		}
		if diff := cmp.Diff(officialNodes, ourNodes); diff != "" {
			t.Errorf("the Nodes differ (-official +ours):\n%s", diff)
		}
	}
}

func (c *contest) inSecondZone(input *ec2.RunInstancesInput) { input.SubnetId = &c.cloud.Subnets[1] }

func withTopology(input *ec2.RunInstancesInput) { input.InstanceType = "p4d.24xlarge" }
