package daemonset

import (
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/tropopause/tropopause/internal/workload"
)

// plan is one step towards a current pod on every wanted node.
type plan struct {
	// create names nodes.
	create []string
	delete []*v1.Pod
	// finished pods are deleted too, but after a backoff, since that makes way for another.
	finished []*v1.Pod
}

// pace is how many nodes a rollout may work on at once. With neither, there is no rollout.
type pace struct{ unavailable, surge int }

func (s *survey) pace() pace {
	strategy := s.set.Spec.UpdateStrategy
	if strategy.Type != appsv1.RollingUpdateDaemonSetStrategyType || strategy.RollingUpdate == nil {
		return pace{}
	}
	desired := 0
	for _, site := range s.sites {
		if site.fit == wanted {
			desired++
		}
	}
	scaled := func(value *intstr.IntOrString) int {
		n, _ := intstr.GetScaledValueFromIntOrPercent(value, max(desired, 1), true) // The API server has validated it.
		return n
	}
	if surge := scaled(strategy.RollingUpdate.MaxSurge); surge > 0 {
		return pace{surge: surge}
	}
	return pace{unavailable: max(scaled(strategy.RollingUpdate.MaxUnavailable), 1)}
}

func (s *survey) decide() plan {
	p, pace := plan{delete: slices.Clone(s.stranded)}, s.pace()
	var kept []tidySite
	for _, site := range s.sites {
		present := only(site.pods, func(pod *v1.Pod) bool { return pod.DeletionTimestamp == nil })
		switch {
		case site.fit == unfit:
			p.delete = append(p.delete, present...)
			continue
		case len(site.pods) == 0:
			p.create = append(p.create, site.node)
		}
		p.finished = append(p.finished, only(present, workload.Finished)...)
		kept = append(kept, s.tidy(&p, site, pace.surge > 0))
	}
	if pace.surge > 0 {
		s.rollBySurging(&p, kept, pace.surge)
	} else if pace.unavailable > 0 {
		s.rollByReplacing(&p, kept, pace.unavailable)
	}
	return p
}

// tidySite is a site with the active pods that it keeps. Either may be nil.
type tidySite struct {
	site
	outdated, updated *v1.Pod
}

// tidy deletes duplicates. A node keeps one pod, or in a surge one of each sort: the
// most senior among the available, or else among the ready, or else of all.
func (s *survey) tidy(p *plan, here site, surging bool) tidySite {
	t := tidySite{site: here}
	active := only(here.pods, workload.Active)
	health := func(pod *v1.Pod) int {
		return slices.Index([]bool{s.available(pod), workload.Ready(pod), true}, true)
	}
	slices.SortStableFunc(active, func(a, b *v1.Pod) int { return health(a) - health(b) })
	for i, pod := range active {
		place := &t.outdated
		if s.updated(pod) {
			place = &t.updated
		}
		if *place != nil || i > 0 && !surging {
			p.delete = append(p.delete, pod)
		} else {
			*place = pod
		}
	}
	return t
}

// rollByReplacing deletes outdated pods while enough nodes stay available. A later
// plan fills the gaps.
func (s *survey) rollByReplacing(p *plan, sites []tidySite, allowance int) {
	var serving []*v1.Pod
	for _, site := range sites {
		switch {
		case site.outdated != nil && s.available(site.outdated):
			serving = append(serving, site.outdated)
			continue
		case site.outdated != nil:
			p.delete = append(p.delete, site.outdated)
		case site.updated != nil && s.available(site.updated):
			continue
		}
		if site.fit == wanted {
			allowance--
		}
	}
	p.delete = append(p.delete, serving[:min(max(allowance, 0), len(serving))]...)
}

// rollBySurging starts an updated pod beside an outdated one, which goes once it has
// been relieved or has stopped being ready.
func (s *survey) rollBySurging(p *plan, sites []tidySite, allowance int) {
	var serving []string
	for _, site := range sites {
		switch {
		case site.outdated == nil:
		case site.updated != nil && (s.available(site.updated) || !workload.Ready(site.outdated)):
			p.delete = append(p.delete, site.outdated)
		case slices.ContainsFunc(site.pods, s.updated):
			// This covers an updated pod that has failed or is shutting down.
			allowance--
		case site.fit == closed:
			if s.available(site.outdated) {
				p.delete = append(p.delete, site.outdated)
			}
		case s.available(site.outdated):
			serving = append(serving, site.node)
		default:
			p.create = append(p.create, site.node)
		}
	}
	p.create = append(p.create, serving[:min(max(allowance, 0), len(serving))]...)
}
