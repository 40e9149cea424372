package roleaggregation

import (
	"fmt"
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"
)

// aggregate returns the rules that a role should have: by selector, then by the name of
// their role, each once. It looks through other aggregated roles to their sources. Copying
// what those hold would let two that select each other keep a revoked rule for ever.
func aggregate(role *rbacv1.ClusterRole, all []*rbacv1.ClusterRole) ([]rbacv1.PolicyRule, error) {
	sources, err := selectedBy(role, all)
	if err != nil {
		return nil, err
	}
	g := gathering{all: all, visited: sets.New(role.Name), held: sets.New[string](), rules: []rbacv1.PolicyRule{}}
	g.visit(sources)
	return g.rules, nil
}

type gathering struct {
	all           []*rbacv1.ClusterRole
	visited, held sets.Set[string]
	rules         []rbacv1.PolicyRule
}

func (g *gathering) visit(roles []*rbacv1.ClusterRole) {
	for _, role := range roles {
		if g.visited.Has(role.Name) {
			continue
		}
		g.visited.Insert(role.Name)
		// A role with a broken selector keeps its rules, and so passes them on.
		if sources, err := selectedBy(role, g.all); role.AggregationRule != nil && err == nil {
			g.visit(sources)
			continue
		}
		for _, rule := range role.Rules {
			if key := ruleKey(rule); !g.held.Has(key) {
				g.held.Insert(key)
				g.rules = append(g.rules, rule)
			}
		}
	}
}

func selectedBy(role *rbacv1.ClusterRole, all []*rbacv1.ClusterRole) (selected []*rbacv1.ClusterRole, _ error) {
	if role.AggregationRule == nil {
		return nil, nil
	}
	for i := range role.AggregationRule.ClusterRoleSelectors {
		selector, err := metav1.LabelSelectorAsSelector(&role.AggregationRule.ClusterRoleSelectors[i])
		if err != nil {
			return nil, fmt.Errorf("correct aggregationRule.clusterRoleSelectors[%d] of ClusterRole %s: %w", i, role.Name, err)
		}
		start := len(selected)
		for _, candidate := range all {
			if selector.Matches(labels.Set(candidate.Labels)) {
				selected = append(selected, candidate)
			}
		}
		slices.SortFunc(selected[start:], func(a, b *rbacv1.ClusterRole) int { return strings.Compare(a.Name, b.Name) })
	}
	return selected, nil
}

// ruleKey makes no difference between an empty list and none, as the API server does not.
func ruleKey(rule rbacv1.PolicyRule) string {
	return fmt.Sprintf("%q", [][]string{rule.Verbs, rule.APIGroups, rule.Resources, rule.ResourceNames, rule.NonResourceURLs})
}

func sameRules(a, b []rbacv1.PolicyRule) bool {
	return slices.EqualFunc(a, b, func(a, b rbacv1.PolicyRule) bool { return ruleKey(a) == ruleKey(b) })
}
