package conformance

import (
	"context"
	"errors"
	"slices"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	upstream "k8s.io/cloud-provider"
)

const harmOfFalseAbsence = "While the cloud's API is down, healthy Nodes would be deleted or mislabelled, and their pods evicted."

// lookups are the loops' three questions, in the calls of one of the two instance interfaces.
type lookups struct {
	exists, shutdown, metadata func(*scene, *v1.Node) call
}

func hasInstancesV2(p upstream.Interface) bool {
	instances, ok := p.InstancesV2()
	return ok && instances != nil
}

func (s *scene) instancesV2() upstream.InstancesV2 {
	instances, _ := s.provider.InstancesV2()
	return instances
}

func v2Lookups() lookups {
	return lookups{
		exists: func(s *scene, node *v1.Node) call {
			return read("InstanceExists", func(ctx context.Context) (any, error) { return s.instancesV2().InstanceExists(ctx, node) }, node)
		},
		shutdown: func(s *scene, node *v1.Node) call {
			return read("InstanceShutdown", func(ctx context.Context) (any, error) {
				return unlessUnimplemented(s.instancesV2().InstanceShutdown(ctx, node))
			}, node)
		},
		metadata: func(s *scene, node *v1.Node) call {
			return read("InstanceMetadata", func(ctx context.Context) (any, error) { return s.instancesV2().InstanceMetadata(ctx, node) }, node)
		},
	}
}

func read(name string, do func(context.Context) (any, error), arguments ...any) call {
	return call{name: name, effect: reads, do: do, arguments: arguments}
}

// unlessUnimplemented gives no answer for a provider that cannot tell, which the loops allow.
func unlessUnimplemented(shutdown bool, err error) (any, error) {
	if errors.Is(err, upstream.NotImplemented) {
		return nil, nil
	}
	return shutdown, err
}

// newcomer is a Node as a kubelet with no --provider-id registers it.
func newcomer(node *v1.Node) *v1.Node {
	return &v1.Node{ObjectMeta: metav1.ObjectMeta{Name: node.Name, UID: node.UID, CreationTimestamp: node.CreationTimestamp}}
}

// successor is the Node of a deleted machine, whose name another machine has since taken.
func (s *scene) successor() *v1.Node {
	s.terminate(0)
	gone, heir := s.node(0), s.node(1)
	gone.Name = heir.Name
	return gone
}

func (l lookups) story(s *scene, number int) []call {
	node := s.node(number)
	calls := []call{l.exists(s, node), l.shutdown(s, node), l.metadata(s, node)}
	// A provider that needs a provider ID fails ByName, and is judged on the rest all the same.
	for _, byName := range []func(*scene, *v1.Node) call{l.exists, l.metadata} {
		if _, err := s.try(byName(s, newcomer(node))); err == nil {
			calls = append(calls, byName(s, newcomer(node)))
		}
	}
	s.restart()
	return calls
}

func instancesV2Checks() capability {
	l := v2Lookups()
	return capability{"InstancesV2", hasInstancesV2, append(l.checks(), story(l.story).arguments(), check{
		name: "NameReused", needs: []hook{deleteMachine},
		harm: "The Node of a deleted machine would stay, and keep the machine that took its name from joining.",
		run: func(s *scene) {
			if ask[bool](s, l.exists(s, s.successor())) {
				failf("InstanceExists went by the Node's name, though its provider ID is that of a deleted machine")
			}
		},
	})}
}

func (l lookups) checks() []check {
	return slices.Concat([]check{{
		name: "Metadata",
		harm: "Nodes would get the wrong addresses or zone, so that logs and exec fail and pods are placed away from their disks.",
		run: func(s *scene) {
			for _, node := range s.nodes(2) {
				mustDescribe(node, ask[*upstream.InstanceMetadata](s, l.metadata(s, node)), "by provider ID")
			}
		},
	}, {
		name: "ByName",
		harm: "A Node whose kubelet has no --provider-id would never be initialised, or would be deleted as it joins.",
		run: func(s *scene) {
			node := s.nodes(2)[1]
			metadata := ask[*upstream.InstanceMetadata](s, l.metadata(s, newcomer(node)))
			if mustDescribe(node, metadata, "by name"); metadata.ProviderID == "" {
				failf("asked by name, the provider gave no provider ID")
			}
			l.mustBe(s, newcomer(node), "a running machine, asked by name", true, false)
		},
	}, {
		name: "Running",
		harm: "A Node that is briefly not Ready would be deleted, or tainted as shut down.",
		run:  func(s *scene) { l.mustBe(s, s.node(0), "a running machine", true, false) },
	}, {
		name: "Stopped", needs: []hook{stopMachine},
		harm: "The Node of a stopped machine would be deleted, or would never get the shutdown taint.",
		run: func(s *scene) {
			s.stop(0)
			s.restart()
			l.mustBe(s, s.node(0), "a stopped machine", true, true)
		},
	}, {
		name: "Deleted", needs: []hook{deleteMachine},
		harm: "The Node of a deleted machine would stay for ever, and with it the pods of StatefulSets and their disks.",
		run: func(s *scene) {
			s.nodes(2)
			s.terminate(0)
			s.restart()
			l.mustBe(s, s.node(0), "a deleted machine", false, false)
		},
	}, story(l.story).readOnly()}, story(l.story).callChecks(harmOfFalseAbsence))
}

func (l lookups) mustBe(s *scene, node *v1.Node, what string, exists, shutdown bool) {
	c := l.exists(s, node)
	if got, err := s.try(c); err != nil || got != exists {
		failf("for %s, %s returned %v and the error %v; want %t and no error", what, c.name, got, err, exists)
	}
	if !exists {
		return
	}
	c = l.shutdown(s, node)
	if got := s.must(c); got != nil && got != shutdown {
		failf("for %s, %s returned %v", what, c.name, got)
	}
}

// mustDescribe compares metadata with as much as AddMachine has said of a Node.
func mustDescribe(node *v1.Node, metadata *upstream.InstanceMetadata, how string) {
	if metadata == nil {
		failf("asked %s, the provider has no metadata for Node %s", how, node.Name)
	}
	if metadata.ProviderID != "" && metadata.ProviderID != node.Spec.ProviderID {
		failf("asked %s, the provider gave Node %s the provider ID %q, and not %q", how, node.Name, metadata.ProviderID, node.Spec.ProviderID)
	}
	for _, label := range [][2]string{
		{v1.LabelTopologyZone, metadata.Zone}, {v1.LabelTopologyRegion, metadata.Region}, {v1.LabelInstanceTypeStable, metadata.InstanceType},
	} {
		if want, known := node.Labels[label[0]]; known && label[1] != want {
			failf("asked %s, the provider gave Node %s the %s %q, and not %q", how, node.Name, label[0], label[1], want)
		}
	}
	for _, address := range node.Status.Addresses {
		if !slices.Contains(metadata.NodeAddresses, address) {
			failf("asked %s, the provider gave Node %s the addresses %v, which lack %v", how, node.Name, metadata.NodeAddresses, address)
		}
	}
}
