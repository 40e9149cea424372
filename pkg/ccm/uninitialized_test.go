package ccm_test

import (
	"errors"
	"slices"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"

	clt "github.com/tropopause/tropopause/internal/cloudlooptest"
	"github.com/tropopause/tropopause/internal/looptest"
)

const notInitialized = "NodeNotInitialized"

func reportedAsUninitialized(s *clt.Scene, name string) bool {
	return slices.ContainsFunc(s.Events(name), func(e v1.Event) bool { return e.Reason == notInitialized })
}

func TestANodeThatNobodyInitialisesIsReported(t *testing.T) {
	s := clt.New(t)
	s.AddNode("new", clt.Uninitialized)
	s.AddNode("old")
	s.Register("foreign", clt.Uninitialized, clt.WithProviderID("aws:///us-east-1a/i-1"))
	p := s.Run("*,-cloud-node")
	p.WaitUntilHeldBack("new", "may yet initialise")
	s.Check(clt.Same(strings.Count(p.Logs(), "The loop cloud-node is off"), 1))
	p.Stop()

	p = s.Run("*,-cloud-node", quickSweep)
	s.AssertEvent("new", notInitialized, "--controllers leaves out cloud-node", "cloud-node-manager")
	s.EditNode("new", func(node *v1.Node) { node.Spec.Taints = nil })
	s.Eventually("the complaint ends", func() error {
		return clt.Same(strings.Contains(looptest.Must(p.Get("/debug/loops"))(t), "nothing has initialised"), false)
	})
	s.Check(errors.Join(clt.Same(reportedAsUninitialized(s, "old"), false), clt.Same(reportedAsUninitialized(s, "foreign"), false)))
}

func TestAManagerThatInitialisesNodesBlamesNoOneElse(t *testing.T) {
	s := clt.New(t)
	s.Register("unknown", clt.Uninitialized)
	p := s.Run("*", quickSweep)
	s.AssertEvent("unknown", "InitializeNodeFailed")
	s.Check(errors.Join(clt.Same(strings.Contains(p.Logs(), "cloud-node is off"), false), clt.Same(reportedAsUninitialized(s, "unknown"), false)))
}
