package conformance

import (
	"cmp"
	"context"
	"slices"

	v1 "k8s.io/api/core/v1"
	upstream "k8s.io/cloud-provider"

	"github.com/tropopause/tropopause/pkg/cloudprovider"
)

// planBalancer answers with the summaries, sorted.
func (s *scene) planBalancer(service *v1.Service, nodes []*v1.Node) call {
	return read("PlanLoadBalancer", func(ctx context.Context) (any, error) {
		defer s.lendStatus(service)()
		plan, err := s.provider.(cloudprovider.LoadBalancerPlanner).PlanLoadBalancer(ctx, s.ClusterName, service, slices.Clone(nodes))
		var summaries []string
		for _, change := range plan {
			summaries = append(summaries, change.Summary)
		}
		slices.Sort(summaries)
		return summaries, err
	}, service, nodes)
}

// planStory plans an edit and a creation.
func planStory(s *scene, _ int) []call {
	service, nodes := s.newService(), s.nodes(1)
	s.must(s.ensureBalancer(service.DeepCopy(), s.nodes(1)))
	return []call{s.planBalancer(withAnotherPort(service), nodes), s.planBalancer(s.newService(), nodes)}
}

func plannerChecks() capability {
	tale := story(planStory)
	offered := func(p upstream.Interface) bool {
		return hasBalancers(p) && offers[cloudprovider.LoadBalancerPlanner](p)
	}
	return capability{"LoadBalancerPlanner", offered, append([]check{{
		name: "Agreement", needs: []hook{contents},
		harm: "The plan command would show no changes before a swap that makes some, or every sweep would repair what is not broken.",
		run: func(s *scene) {
			service := s.newService()
			s.mustForetell("a new Service", service, s.nodes(1))
			s.mustForetell("a Node that joined", service, s.nodes(2))
			s.mustForetell("a change of port", withAnotherPort(service), s.nodes(2))
			s.restart()
			s.mustBeAtRest("a restart", withAnotherPort(service), s.nodes(2))
		},
	}, {
		name: "Drift", needs: []hook{contents, drift},
		harm: "A balancer that someone has changed by hand would stay broken until its Service is edited.",
		run: func(s *scene) {
			service := s.newService()
			s.must(s.ensureBalancer(service, s.nodes(1)))
			s.Drift()
			// A provider may share reads between the plans of one sweep.
			s.restart()
			s.mustForetell("a balancer that has drifted", service, s.nodes(1))
		},
	}, {
		name: "Status", run: readGivesTheWholeStatus,
		harm: "The plan command would show a change of a Service's addresses that will not be made, or hide one that will.",
	}, tale.arguments(), tale.readOnly()}, tale.callChecks("While the cloud's API fails, the plan command would show a false plan as certain.")...)}
}

// mustForetell is for a case in which there is something to change.
func (s *scene) mustForetell(what string, service *v1.Service, nodes []*v1.Node) {
	plan := ask[[]string](s, s.planBalancer(service, nodes))
	if len(plan) == 0 || plan[0] == "" {
		failf("for %s, PlanLoadBalancer lists no change, or one with no summary: %q", what, plan)
	}
	if !s.changedBy(func() { s.must(s.ensureBalancer(service, nodes)) }) {
		failf("for %s, PlanLoadBalancer lists %q, and EnsureLoadBalancer changed nothing", what, plan)
	}
	s.mustBeAtRest("EnsureLoadBalancer for "+what, service, nodes)
}

func (s *scene) mustBeAtRest(after string, service *v1.Service, nodes []*v1.Node) {
	if plan := ask[[]string](s, s.planBalancer(service, nodes)); len(plan) > 0 {
		failf("after %s, PlanLoadBalancer still lists %q", after, plan)
	}
	s.mustLeave("after an empty plan, EnsureLoadBalancer", func() { s.must(s.ensureBalancer(service, nodes)) })
}

func readGivesTheWholeStatus(s *scene) {
	service := s.newService()
	s.must(s.ensureBalancer(service, s.nodes(1)))
	ensured, _ := s.statuses.Load(service.UID)
	s.restart()
	got := ask[*v1.LoadBalancerStatus](s, read("GetLoadBalancer", func(ctx context.Context) (any, error) {
		defer s.lendStatus(service)()
		status, _, err := s.balancers().GetLoadBalancer(ctx, s.ClusterName, service)
		return status, err
	}))
	if got, want := entriesOf(got), entriesOf(ensured.(*v1.LoadBalancerStatus)); !slices.Equal(got, want) {
		failf("EnsureLoadBalancer gives the status %s\nand GetLoadBalancer gives %s", want, got)
	}
}

// entriesOf leaves out the order, and has the mode that the API server fills in.
func entriesOf(status *v1.LoadBalancerStatus) (entries []string) {
	for _, ingress := range cmp.Or(status, &v1.LoadBalancerStatus{}).Ingress {
		if ingress.IP != "" && ingress.IPMode == nil {
			ingress.IPMode = new(v1.LoadBalancerIPModeVIP)
		}
		entries = append(entries, text(ingress))
	}
	slices.Sort(entries)
	return entries
}
