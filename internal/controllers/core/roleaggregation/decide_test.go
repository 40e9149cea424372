package roleaggregation

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"pgregory.net/rapid"

	"github.com/tropopause/tropopause/internal/proptest"
)

// role has a rule for each verb, and a selector for each group that it takes. Lists are separated by spaces.
func role(name, group, verbs, takes string) *rbacv1.ClusterRole {
	r := &rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{"group": group}}}
	for verb := range strings.FieldsSeq(verbs) {
		r.Rules = append(r.Rules, rbacv1.PolicyRule{Verbs: []string{verb}})
	}
	var selectors []metav1.LabelSelector
	for group := range strings.FieldsSeq(takes) {
		selectors = append(selectors, metav1.LabelSelector{MatchLabels: map[string]string{"group": group}})
	}
	if selectors != nil {
		r.AggregationRule = &rbacv1.AggregationRule{ClusterRoleSelectors: selectors}
	}
	return r
}

func verbsOf(rules []rbacv1.PolicyRule) (verbs []string) {
	for _, rule := range rules {
		verbs = append(verbs, rule.Verbs...)
	}
	return verbs
}

func TestWhatTheFirstRoleGets(t *testing.T) {
	type roles = []*rbacv1.ClusterRole
	for name, tc := range map[string]struct {
		all  roles
		want string
	}{
		"by selector, then by name": {roles{role("top", "", "", "y x"), role("b", "x", "3 1", ""), role("a", "x", "2", ""), role("c", "y", "1", "")}, "1 2 3"},
		"nothing of its own":        {roles{role("top", "x", "old", "x")}, ""},
		"nothing stale from below":  {roles{role("top", "", "", "x"), role("mid", "x", "old", "y"), role("a", "y", "new", "")}, "new"},
		"nothing kept by a cycle":   {roles{role("top", "y", "old", "x"), role("mid", "x", "old", "y"), role("a", "y", "new", "")}, "new"},
		"a broken source":           {roles{role("top", "", "", "x"), role("mid", "x", "old", "!")}, "old"},
		"a broken selector":         {roles{role("top", "", "old", "x !")}, "correct aggregationRule.clusterRoleSelectors[1] of ClusterRole top"},
	} {
		rules, err := aggregate(tc.all[0], tc.all)
		got := strings.Join(verbsOf(rules), " ")
		if err != nil {
			got, _, _ = strings.Cut(err.Error(), ":")
		}
		if got != tc.want {
			t.Errorf("%s: got %q, want %q", name, got, tc.want)
		}
	}
}

// The stock loop copies one level at a time. If the two ended differently, each would rewrite the other's roles.
func TestWithNoCycleItEqualsCopyingLevelByLevel(t *testing.T) {
	proptest.Check(t, func(t *rapid.T) {
		var all []*rbacv1.ClusterRole
		copied := map[string][]string{}
		for level := range 4 {
			for _, letter := range rapid.SliceOfNDistinct(rapid.RuneFrom([]rune("abcd")), 0, 3, rapid.ID).Draw(t, "names") {
				name, takes := fmt.Sprintf("%c%d", letter, level), ""
				verbs := rapid.SliceOfN(rapid.StringMatching("[p-u]"), 0, 3).Draw(t, "verbs")
				if copied[name] = verbs; level > 0 && rapid.Bool().Draw(t, "aggregated") {
					copied[name] = nil
					for _, lower := range rapid.SliceOfN(rapid.IntRange(0, level-1), 1, 3).Draw(t, "takes") {
						takes += fmt.Sprint(" ", lower)
						for _, source := range "abcd" {
							for _, verb := range copied[fmt.Sprintf("%c%d", source, lower)] {
								if !slices.Contains(copied[name], verb) {
									copied[name] = append(copied[name], verb)
								}
							}
						}
					}
				}
				all = append(all, role(name, fmt.Sprint(level), strings.Join(verbs, " "), takes))
			}
		}
		for _, r := range all {
			if got, err := aggregate(r, all); r.AggregationRule != nil && (err != nil || !slices.Equal(verbsOf(got), copied[r.Name])) {
				t.Fatalf("%s gets %v, %v; want %v", r.Name, verbsOf(got), err, copied[r.Name])
			}
		}
	})
}
