package conformance

import (
	"context"
	"maps"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	upstream "k8s.io/cloud-provider"

	"github.com/tropopause/tropopause/pkg/cloudprovider"
)

func (s *scene) instanceState(node *v1.Node) call {
	return read("InstanceState", func(ctx context.Context) (any, error) {
		return s.provider.(cloudprovider.InstanceStates).InstanceState(ctx, node)
	}, node)
}

func (s *scene) mustHaveState(node *v1.Node, what string, states ...cloudprovider.InstanceState) {
	if got := ask[cloudprovider.InstanceState](s, s.instanceState(node)); !slices.Contains(states, got) {
		failf("for %s, InstanceState returned %q; want one of %q", what, got, states)
	}
}

func instanceStatesChecks() capability {
	tale := story(func(s *scene, number int) []call { return []call{s.instanceState(s.node(number))} })
	return capability{"InstanceStates", offers[cloudprovider.InstanceStates], append([]check{{
		name: "Running",
		harm: "A Node that is briefly not Ready would be deleted at once, or tainted as shut down.",
		run: func(s *scene) {
			s.mustHaveState(s.node(0), "a running machine", cloudprovider.InstanceRunning)
			s.mustHaveState(s.node(1), "a machine that is newer than the last call", cloudprovider.InstanceRunning)
		},
	}, {
		name: "Stopped", needs: []hook{stopMachine},
		harm: "The Node of a stopped machine would be deleted, or its pods would not fail over.",
		run: func(s *scene) {
			s.must(s.instanceState(s.node(0)))
			s.stop(0)
			s.mustHaveState(s.node(0), "a machine that has stopped since the last call", cloudprovider.InstanceStopped)
		},
	}, {
		name: "Deleted", needs: []hook{deleteMachine},
		harm: "The Node of a deleted machine would stay, and keep a machine that takes its name from joining.",
		run: func(s *scene) {
			s.must(s.instanceState(s.node(0)))
			renamed := s.successor()
			s.mustHaveState(s.node(0), "a machine that was deleted since the last call", cloudprovider.InstanceTerminated, cloudprovider.InstanceUnknown)
			s.mustHaveState(renamed, "a deleted machine whose name another has taken", cloudprovider.InstanceTerminated, cloudprovider.InstanceUnknown)
		},
	}, tale.arguments(), tale.readOnly()}, tale.callChecks(harmOfFalseAbsence)...)}
}

// listInstances answers with the entries by provider ID.
func (s *scene) listInstances() call {
	return read("ListInstances", func(ctx context.Context) (any, error) {
		listed, err := s.provider.(cloudprovider.InstanceLister).ListInstances(ctx)
		byID := map[string]cloudprovider.Instance{}
		for _, instance := range listed {
			byID[instance.ProviderID] = instance
		}
		return byID, err
	})
}

func (s *scene) listed(node *v1.Node) (cloudprovider.Instance, bool) {
	instance, ok := ask[map[string]cloudprovider.Instance](s, s.listInstances())[node.Spec.ProviderID]
	return instance, ok
}

func instanceListerChecks() capability {
	tale := story(func(s *scene, _ int) []call {
		nodes := s.nodes(2)
		// A list may lack some entries, since the loops ask singly about those.
		return []call{read("ListInstances", func(ctx context.Context) (any, error) {
			answer, err := s.listInstances().do(ctx)
			states := map[cloudprovider.InstanceState]bool{}
			for _, node := range nodes {
				if instance, ok := answer.(map[string]cloudprovider.Instance)[node.Spec.ProviderID]; ok {
					states[instance.State] = true
				}
			}
			return slices.Sorted(maps.Keys(states)), err
		})}
	})
	return capability{"InstanceLister", offers[cloudprovider.InstanceLister], append([]check{{
		name: "Entries",
		harm: "Each Node would cost a call of its own, or its addresses and labels would depend on which call was made.",
		run: func(s *scene) {
			s.mustList(s.node(0))
			node := s.node(1)
			s.mustList(node)
			s.update(newcomer(node))
			if instance, ok := s.listed(node); ok && !slices.Contains(instance.NodeNames, node.Name) {
				failf("for Node %s, which has no provider ID, ListInstances gives the names %q", node.Name, instance.NodeNames)
			}
		},
	}, {
		name: "Fresh", needs: []hook{stopMachine, deleteMachine},
		harm: "The loops take a listed machine as it is shown, so the Node of a stopped or deleted one would be left as it is.",
		run: func(s *scene) {
			stopped, deleted := s.node(0), s.node(1)
			s.must(s.listInstances())
			s.stop(0)
			s.terminate(1)
			if instance, ok := s.listed(stopped); ok && instance.State != cloudprovider.InstanceStopped {
				failf("ListInstances shows a stopped machine as %q", instance.State)
			}
			if instance, ok := s.listed(deleted); ok && instance.State != cloudprovider.InstanceTerminated {
				failf("ListInstances shows a deleted machine as %q", instance.State)
			}
		},
	}, tale.readOnly()}, tale.callChecks("While the cloud's API is down, the loops would ask about every Node singly, or blame the account or region.")...)}
}

func (s *scene) mustList(node *v1.Node) {
	instance, ok := s.listed(node)
	switch {
	case !ok:
		failf("ListInstances has no entry with the provider ID %q", node.Spec.ProviderID)
	case instance.State != cloudprovider.InstanceRunning:
		failf("ListInstances shows a running machine as %q", instance.State)
	case instance.Incomplete || !hasInstancesV2(s.provider):
		return
	}
	single := ask[*upstream.InstanceMetadata](s, v2Lookups().metadata(s, node))
	if single != nil && len(single.AdditionalLabels)+len(instance.AdditionalLabels) == 0 {
		instance.AdditionalLabels = single.AdditionalLabels
	}
	if text(single) != text(instance.InstanceMetadata) {
		failf("ListInstances gives %s\nand InstanceMetadata gives %s", text(instance.InstanceMetadata), text(single))
	}
}

func (s *scene) ownsProviderID(id string) call {
	return read("OwnsProviderID", func(context.Context) (any, error) {
		return s.provider.(cloudprovider.ProviderIDs).OwnsProviderID(id), nil
	})
}

func providerIDsChecks() capability {
	return capability{"ProviderIDs", offers[cloudprovider.ProviderIDs], []check{{
		name: "Own",
		harm: "No loop would touch the cloud's own Nodes.",
		run: func(s *scene) {
			if id := s.node(0).Spec.ProviderID; !ask[bool](s, s.ownsProviderID(id)) {
				failf("OwnsProviderID is false for %q", id)
			}
		},
	}, {
		name: "Foreign",
		harm: "In a hybrid cluster, another cloud's Nodes would be deleted, since this cloud does not know their machines.",
		run: func(s *scene) {
			own := s.node(0).Spec.ProviderID
			scheme, rest, _ := strings.Cut(own, "://")
			for _, id := range []string{"elsewhere://machine-1", "elsewhere://" + rest, "not" + own, scheme + "ish://" + rest} {
				if ask[bool](s, s.ownsProviderID(id)) {
					failf("OwnsProviderID is true for %q", id)
				}
			}
		},
	}, {
		name: "Offline", needs: []hook{intercept},
		harm: "Every change to any Node would cost a request, with no deadline.",
		run: func(s *scene) {
			c := s.ownsProviderID(s.node(0).Spec.ProviderID)
			if requests, _ := s.count(func() { s.must(c) }); requests > 0 {
				failf("OwnsProviderID made a request")
			}
		},
	}}}
}

// concurrencyChecks cover the calls that overlap only if the provider allows it.
func concurrencyChecks() capability {
	only := func(applies func(upstream.Interface) bool, c check) check {
		c.applies = applies
		return c
	}
	const mixedUp = "When many Nodes are looked up together, one would get another's addresses or fate."
	return capability{"ConcurrencySafe", offers[cloudprovider.ConcurrencySafe], []check{
		only(hasInstancesV2, story(v2Lookups().story).concurrent("InstancesV2", mixedUp)),
		only(usesOlderInstances, story(olderLookups().story).concurrent("Instances", mixedUp)),
		only(hasBalancers, story(balancerStory).concurrent("LoadBalancer",
			"When many Services change together, one's listeners or firewall rules would overwrite another's.")),
	}}
}
