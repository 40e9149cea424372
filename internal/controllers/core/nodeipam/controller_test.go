package nodeipam

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tropopause/tropopause/internal/loopstatus"
	"github.com/tropopause/tropopause/internal/looptest"
)

func TestMain(m *testing.M) { looptest.Main(m) }

type cluster struct {
	*looptest.Env
	t *testing.T
}

func newCluster(t *testing.T) cluster { return cluster{looptest.New(t), t} }

func (c cluster) start(args ...string) *looptest.Process {
	c.t.Helper()
	return c.Start(looptest.Only(Controller), append(args, "--allocate-node-cidrs")...)
}

func (c cluster) add(name string, ranges ...string) {
	c.t.Helper()
	node := &v1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: v1.NodeSpec{PodCIDRs: ranges}}
	looptest.Must(c.Client.CoreV1().Nodes().Create(c.t.Context(), node, metav1.CreateOptions{}))(c.t)
}

func (c cluster) remove(name string) {
	c.t.Helper()
	if err := c.Client.CoreV1().Nodes().Delete(c.t.Context(), name, metav1.DeleteOptions{}); err != nil {
		c.t.Fatal(err)
	}
}

func (c cluster) set(name, podCIDR string) {
	c.t.Helper()
	patch := fmt.Appendf(nil, `{"spec":{"podCIDR":%q}}`, podCIDR)
	looptest.Must(c.Client.CoreV1().Nodes().Patch(c.t.Context(), name, types.MergePatchType, patch, metav1.PatchOptions{}))(c.t)
}

func (c cluster) rangesOf(name string) string {
	c.t.Helper()
	return strings.Join(looptest.Must(c.Client.CoreV1().Nodes().Get(c.t.Context(), name, metav1.GetOptions{}))(c.t).Spec.PodCIDRs, ",")
}

func (c cluster) expect(name, want string) {
	c.t.Helper()
	c.Eventually(name+" has ranges", func() error {
		if c.rangesOf(name) == "" {
			return errors.New("it has none")
		}
		return nil
	})
	if got := c.rangesOf(name); got != want {
		c.t.Fatalf("%s has %s, want %s", name, got, want)
	}
}

func TestWithoutTheFlagTheLoopIsSkipped(t *testing.T) {
	c := newCluster(t)
	c.AssertFitsBuiltInRole(Controller())
	loops := looptest.Must(c.Start(looptest.Only(Controller), "--cluster-cidr=ignored").Loops())(t)
	if loops[0].State != loopstatus.Skipped {
		t.Errorf("the loop is %s", loops[0].State)
	}
}

func TestNewRangesAvoidServicesAndOldRangesOfAnySize(t *testing.T) {
	c := newCluster(t)
	c.add("wide", "10.0.2.0/23")
	c.add("narrow", "10.0.1.128/25", "fd00::/64")
	c.add("outside", "192.168.0.0/24")
	p := c.start("--cluster-cidr=10.0.0.0/16,fd00::/48", "--service-cluster-ip-range=10.0.0.0/28")
	c.add("new")
	c.expect("new", "10.0.4.0/24,fd00:0:0:1::/64")
	p.AssertAtRest(0)
}

func TestAWaitingNodeGetsARangeOnceNobodyHasIt(t *testing.T) {
	c := newCluster(t)
	c.add("first", "10.0.0.0/24")
	c.add("twin", "10.0.0.0/24")
	c.add("waiting")
	p := c.start("--cluster-cidr=10.0.0.0/24")
	c.WaitForEvent("waiting", "CIDRNotAvailable")
	events := func() int64 { return looptest.Must(p.Loops())(t)[0].Events }
	p.Settle()
	before := events()
	c.remove("first")
	c.Eventually("the loop confirms the deletion", func() error {
		if !slices.ContainsFunc(p.Requests(), func(r looptest.Request) bool { return r.Verb == "get" && r.Name == "first" }) {
			return errors.New("it has not asked")
		}
		return nil
	})
	if p.Settle(); events() == before {
		t.Fatal("the waiting node was not tried again at once, and refused")
	}
	p.Intercept(func(r looptest.Request) int {
		if r.Verb == "get" && r.Name == "twin" {
			// It is not the API server's own, so it frees nothing.
			return http.StatusNotFound
		}
		return 0
	})
	c.remove("twin")
	p.WaitUntilHeldBack("twin", "confirming that node twin is gone")
	p.Intercept(nil)
	c.expect("waiting", "10.0.0.0/24")

	c.remove("waiting")
	c.add("waiting")
	c.expect("waiting", "10.0.0.0/24")
}

func TestARangeStaysSetAsideWhileItsWriteMayLand(t *testing.T) {
	c := newCluster(t)
	p := c.start("--cluster-cidr=10.0.0.0/24")
	p.Intercept(func(r looptest.Request) int {
		if r.Verb == "patch" && r.Name == "unsure" {
			return http.StatusGatewayTimeout
		}
		return 0
	})
	c.add("unsure")
	c.WaitForEvent("unsure", "CIDRAssignmentFailed")
	c.add("next")
	c.WaitForEvent("next", "CIDRNotAvailable")
	c.set("unsure", "192.168.0.0/24")
	c.expect("next", "10.0.0.0/24")
}

func TestTheFirstAllocationDoesNotTrustTheCache(t *testing.T) {
	c := newCluster(t)
	c.add("a")
	resume := make(chan struct{})
	p := c.Launch(looptest.Only(Controller), func(r looptest.Request) int {
		if r.Verb == "list" && strings.HasSuffix(r.UserAgent, "/node-ipam-controller") {
			select {
			case <-resume:
			case <-t.Context().Done():
			}
		}
		return 0
	}, "--allocate-node-cidrs", "--cluster-cidr=10.0.0.0/23")
	p.WaitUntilReady()
	defer p.HoldWatch("nodes")()
	c.add("unseen", "10.0.0.0/24")
	close(resume)
	c.expect("a", "10.0.1.0/24")
}

func TestAllocationSurvivesAKillAtEveryWrite(t *testing.T) {
	looptest.KillAtEveryWrite(t, func(t *testing.T, env *looptest.Env) looptest.Scenario {
		c := cluster{env, t}
		c.add("a")
		c.add("b")
		return looptest.Scenario{
			Command: looptest.Only(Controller),
			Args:    []string{"--allocate-node-cidrs", "--cluster-cidr=10.0.0.0/23"},
			Done: func() error {
				got := []string{c.rangesOf("a"), c.rangesOf("b")}
				if slices.Sort(got); !slices.Equal(got, []string{"10.0.0.0/24", "10.0.1.0/24"}) {
					return fmt.Errorf("the nodes have %q", got)
				}
				return nil
			},
		}
	})
}
