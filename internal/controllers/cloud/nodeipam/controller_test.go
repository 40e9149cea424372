package nodeipam_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/spf13/cobra"
	v1 "k8s.io/api/core/v1"
	upstream "k8s.io/cloud-provider"

	clt "github.com/tropopause/tropopause/internal/cloudlooptest"
	"github.com/tropopause/tropopause/internal/controllers/cloud/nodeipam"
	"github.com/tropopause/tropopause/internal/looptest"
	"github.com/tropopause/tropopause/pkg/ccm"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/local"
)

const (
	loop     = "node-ipam"
	allocate = "--allocate-node-cidrs"
	askCloud = "--cidr-allocator-type=CloudAllocator"
)

func TestMain(m *testing.M) { looptest.Main(m) }

// scene has a provider with masks.
type scene struct {
	*clt.Scene
	// answers holds a [2]int or an error for each Node that the loop may ask about.
	answers sync.Map
}

type masker struct {
	clt.Provider
	answers *sync.Map
}

func (m masker) NodeCIDRMasks(_ context.Context, node *v1.Node) (int, int, error) {
	answer, _ := m.answers.Load(node.Name)
	if err, failed := answer.(error); failed {
		return 0, 0, err
	}
	if masks, ok := answer.([2]int); ok && node.Spec.ProviderID != "" {
		return masks[0], masks[1], nil
	}
	return 0, 0, errors.New("the loop should not have asked")
}

func (masker) ManagesNode(node *v1.Node) bool { return node.Labels["unmanaged"] == "" }

func in(t *testing.T, env *looptest.Env) *scene {
	s := &scene{Scene: clt.In(t, env)}
	s.Wrap = func(p clt.Provider) upstream.Interface { return masker{p, &s.answers} }
	return s
}

func newScene(t *testing.T) *scene { return in(t, looptest.New(t)) }

func (s *scene) add(name string, ipv4, ipv6 int, options ...clt.NodeOption) {
	s.answers.Store(name, [2]int{ipv4, ipv6})
	s.AddNode(name, options...)
}

func (s *scene) rangesOf(name string) string { return strings.Join(s.Node(name).Spec.PodCIDRs, ",") }

func (s *scene) expect(name, want string) {
	s.Eventually(name+" has ranges", func() error { return clt.Same(s.rangesOf(name) != "", true) })
	s.Check(clt.Same(s.rangesOf(name), want))
}

func TestTheBuiltInRoleIsEnough(t *testing.T) {
	looptest.New(t).AssertFitsBuiltInRole(nodeipam.Controller(nil, nil))
}

func TestOnlyAProviderThatAsksGetsTheLoopByDefault(t *testing.T) {
	for _, c := range []struct {
		asks              bool
		controllers, flag string
		want              []string
	}{
		{false, "*", allocate, nil},
		{false, "*,node-ipam", allocate, []string{"running"}},
		{true, "*", allocate, []string{"running"}},
		{true, "*", allocate + "=false", []string{"skipped"}},
		{true, "*,-node-ipam", allocate, nil},
	} {
		t.Run(fmt.Sprint(c.asks, " ", c.controllers, " ", c.flag), func(t *testing.T) {
			s := clt.New(t)
			p := s.Start(func() *cobra.Command {
				return ccm.NewCommand(ccm.Provider{Name: "other", AllocatesNodeCIDRs: !c.asks}, ccm.Provider{Name: local.Name, New: local.New, AllocatesNodeCIDRs: c.asks})
			}, s.Args(c.controllers, c.flag)...)
			var states []string
			for _, each := range looptest.Must(p.Loops())(t) {
				if each.Name == "cloud-node-ipam-controller" {
					states = append(states, string(each.State))
				}
			}
			s.Check(clt.Same(states, c.want))
		})
	}
}

func TestTheRangeAllocatorFollowsTheFlagsAndNeverAsksTheCloud(t *testing.T) {
	s := newScene(t)
	p := s.Run(loop, allocate, "--node-cidr-mask-size-ipv4=25", "--node-cidr-mask-size=28", "--service-cluster-ip-range=10.244.0.0/24")
	s.Register("new", clt.Uninitialized)
	s.expect("new", "10.244.1.0/25,fd00:244::/64")
	s.Check(clt.Same(strings.Count(p.Logs(), `flag="--node-cidr-mask-size`), 1))
	s.AssertAtRest(p, 0)
}

func TestTheCloudsMasksMixAcrossARestart(t *testing.T) {
	s := newScene(t)
	p := s.Run(loop, allocate, askCloud, "--node-cidr-mask-size-ipv4=28")
	s.add("small", 26, 80)
	s.expect("small", "10.244.0.0/26,fd00:244::/80")
	s.add("untagged", 0, 0)
	s.expect("untagged", "10.244.1.0/24,fd00:244:0:1::/64")
	s.Check(clt.Same(strings.Count(p.Logs(), `flag="--node-cidr-mask-size-ipv4"`), 1))

	p = p.Restart()
	s.add("large", 23, 0)
	s.expect("large", "10.244.2.0/23,fd00:244:0:2::/64")
	s.answers.Clear()
	s.AssertAtRest(p, 0)
}

func TestTheCloudAllocatorWaitsForAProviderID(t *testing.T) {
	s := newScene(t)
	s.answers.Store("new", [2]int{27, 0})
	s.AddNode("new", clt.Uninitialized, clt.WithProviderID(""))
	s.Register("never-has-one", clt.WithLabel("unmanaged", "true"))
	s.Run(loop, allocate, askCloud).WaitUntilHeldBack("new", "no provider ID yet")
	s.expect("never-has-one", "10.244.0.0/24,fd00:244::/64")
	s.EditNode("new", clt.WithProviderID(clt.ProviderID(s.Cloud.AddInstance(t, "machine", clt.Zone))))
	s.expect("new", "10.244.1.0/27,fd00:244:0:1::/64")
}

func TestNoDefaultStandsInForAFailedOrImpossibleAnswer(t *testing.T) {
	s := newScene(t)
	s.answers.Store("unlucky", errors.New("the scale set cannot be read"))
	s.AddNode("unlucky")
	s.add("greedy", 8, 0)
	s.add("fine", 0, 0)
	s.Run(loop, allocate, askCloud)
	s.AssertEvent("unlucky", "CIDRAssignmentFailed", "the scale set cannot be read")
	s.AssertEvent("greedy", "CIDRNotAvailable", "10.244.0.0/16 cannot be divided into /8 blocks", "change the mask")
	s.expect("fine", "10.244.0.0/24,fd00:244::/64")
	s.Check(clt.Same(s.rangesOf("unlucky")+s.rangesOf("greedy"), ""))

	s.answers.Store("unlucky", [2]int{25, 0})
	s.expect("unlucky", "10.244.1.0/25,fd00:244:0:1::/64")
}

func TestTheSelectorAloneDecidesWhoIsServed(t *testing.T) {
	s := newScene(t)
	s.add("unselected", 0, 0)
	s.add("unselected-with-range", 0, 0, clt.WithPodCIDRs("10.244.0.0/24"))
	s.Register("elsewhere", clt.WithLabel("site", "a"), clt.WithProviderID("metal://rack-1/4"))
	p := s.Run(loop, allocate, askCloud, "--node-selector=site=a")
	s.expect("elsewhere", "10.244.1.0/24,fd00:244::/64")
	p.Settle()
	s.Check(clt.Same(s.rangesOf("unselected"), ""))
	s.EditNode("unselected", clt.WithLabel("site", "a"))
	s.expect("unselected", "10.244.2.0/24,fd00:244:0:1::/64")
}

func TestTheCloudAllocatorNeedsAProviderWithMasks(t *testing.T) {
	s := clt.New(t)
	if err := s.Launch(s.Command, nil, s.Args(loop, allocate, askCloud)...).Wait(); !strings.Contains(fmt.Sprint(err), "has no masks: use RangeAllocator") {
		t.Errorf("the manager ended with %v", err)
	}
}

func TestMixedAllocationSurvivesAKillAtEveryWrite(t *testing.T) {
	looptest.KillAtEveryWrite(t, func(t *testing.T, env *looptest.Env) looptest.Scenario {
		s := in(t, env)
		s.add("large", 24, 0)
		s.add("small", 25, 0)
		return s.Scenario(func() error {
			got := s.rangesOf("large") + " " + s.rangesOf("small")
			if !slices.Contains([]string{"10.0.0.0/24 10.0.1.0/25", "10.0.1.0/24 10.0.0.0/25", "10.0.1.0/24 10.0.0.128/25", "10.0.0.0/24 10.0.1.128/25"}, got) {
				return fmt.Errorf("the Nodes have %q", got)
			}
			return nil
		}, loop, allocate, askCloud, "--cluster-cidr=10.0.0.0/23")
	})
}

func TestCheckConfigJudgesTheFlagsOnlyWhereTheyAct(t *testing.T) {
	const v4 = "--cluster-cidr=10.244.0.0/16 "
	for args, want := range map[string]string{
		// The official Azure manager takes these.
		v4 + "--node-cidr-mask-size=24 --node-cidr-mask-size-ipv4=24 --node-cidr-mask-size-ipv6=64": "",
		"--cluster-cidr=10.244.0.0/16,fd00::/48 --node-cidr-mask-size=24":                           "",
		"--cluster-cidr=10.244.0.0/25 --cidr-allocator-type=cloudallocator":                         "",

		"--configure-cloud-routes=false":       "--allocate-node-cidrs needs --cluster-cidr",
		v4 + "--node-cidr-mask-size-ipv4=8":    "--node-cidr-mask-size-ipv4 is 8, which does not fit --cluster-cidr 10.244.0.0/16: use 16 to 32",
		"--cluster-cidr=fd00::/80":             "--node-cidr-mask-size-ipv6 is 64",
		v4 + "--cidr-allocator-type=IPAM":      `--cidr-allocator-type is "IPAM": use RangeAllocator or CloudAllocator`,
		v4 + "--service-cluster-ip-range=none": `--service-cluster-ip-range: "none" is not a range`,
	} {
		for _, asks := range []bool{true, false} {
			var complaints strings.Builder
			cmd := ccm.NewCommand(ccm.Provider{Name: "some", AllocatesNodeCIDRs: asks})
			cmd.SetArgs(append([]string{"check-config", "--cloud-provider=some", allocate}, strings.Fields(args)...))
			cmd.SetOut(io.Discard)
			cmd.SetErr(&complaints)
			err := cmd.ExecuteContext(t.Context())
			if refuses := asks && want != ""; (err != nil) != refuses || refuses && !strings.Contains(complaints.String(), want) {
				t.Errorf("%s, for a provider that allocates (%t): got %v: %s; want %q", args, asks, err, &complaints, want)
			}
		}
	}
}
