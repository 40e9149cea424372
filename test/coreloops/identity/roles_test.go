package identity

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tropopause/tropopause/internal/controllers/core/roleaggregation"
	"github.com/tropopause/tropopause/internal/looptest"
)

var aggregationLoop = looptest.Only(roleaggregation.Controller)

func clusterRole(name, label string, fields ...string) string {
	return fmt.Sprintf(`{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: %s, labels: {%s: "true"}}, %s}`,
		name, label, strings.Join(fields, ", "))
}

func reading(resource string) string {
	return `rules: [{apiGroups: [""], verbs: [get], resources: [` + resource + `]}]`
}

func selecting(label string) string {
	return `aggregationRule: {clusterRoleSelectors: [{matchLabels: {` + label + `: "true"}}]}`
}

func (s scene) resourcesOf(role string) (resources []string) {
	for _, rule := range looptest.Must(s.Client.RbacV1().ClusterRoles().Get(s.t.Context(), role, metav1.GetOptions{}))(s.t).Rules {
		resources = append(resources, rule.Resources...)
	}
	return resources
}

func (s scene) grantsJust(role string, want ...string) func() error {
	return func() error {
		if got := s.resourcesOf(role); !slices.Equal(got, want) {
			return fmt.Errorf("it grants %q", got)
		}
		return nil
	}
}

func (s scene) grants(role, resource string) func() error {
	return func() error {
		if got := s.resourcesOf(role); !slices.Contains(got, resource) {
			return fmt.Errorf("it grants %q", got)
		}
		return nil
	}
}

func TestAggregatedRolesGainAndLoseRules(t *testing.T) {
	s := newScene(t)
	s.AssertFitsBuiltInRole(roleaggregation.Controller())
	p := s.Start(aggregationLoop)
	s.apply(clusterRole("widgets", "rbac.authorization.k8s.io/aggregate-to-view", reading("widgets")))
	s.Eventually("a rule for view reaches admin", s.grants("admin", "widgets"))

	s.apply(clusterRole("left", "ring", selecting("ring")), clusterRole("right", "ring", selecting("ring")),
		clusterRole("b", "ring", reading("pods")), clusterRole("a", "ring", reading("nodes")), clusterRole("empty", "none", selecting("nothing"), reading("secrets")))
	s.Eventually("two that select each other are filled", s.grantsJust("left", "nodes", "pods"))
	s.Eventually("rules written by hand go", s.grantsJust("empty"))
	s.apply(clusterRole("a", "none", reading("nodes")))
	s.Eventually("a revoked rule goes", s.grantsJust("left", "pods"))
	s.check(s.Client.RbacV1().ClusterRoles().Delete(t.Context(), "b", metav1.DeleteOptions{}))
	s.Eventually("the last rule goes", s.grantsJust("left"))
	s.check(s.Client.RbacV1().ClusterRoles().Delete(t.Context(), "widgets", metav1.DeleteOptions{}))
	s.Eventually("admin loses its rule", func() error {
		if s.grants("admin", "widgets")() == nil {
			return fmt.Errorf("it grants %q", s.resourcesOf("admin"))
		}
		return nil
	})
	p.AssertAtRest(0)
}

func TestAStaleCacheNeitherRevivesNorOverwritesARole(t *testing.T) {
	s := newScene(t)
	s.apply(clusterRole("deleted", "none", selecting("part")), clusterRole("plain", "none", selecting("part")), clusterRole("part", "part", reading("pods")))
	p := s.Launch(aggregationLoop, refusing("clusterroles", http.StatusInternalServerError))
	p.WaitUntilReady()
	defer p.HoldWatch("clusterroles")()
	s.check(s.Client.RbacV1().ClusterRoles().Delete(t.Context(), "deleted", metav1.DeleteOptions{}))
	s.apply(clusterRole("plain", "none", reading("nodes")))
	p.Intercept(nil)
	p.WaitUntilHeldBack("plain", "the object has been modified")
	p.WaitUntilHeldBack("deleted", "uid mismatch")
	s.check(s.grantsJust("plain", "nodes")())
	s.check(isGone(s.Client.RbacV1().ClusterRoles().Get(t.Context(), "deleted", metav1.GetOptions{})))
}

func TestAggregationSurvivesAKillAtEveryWrite(t *testing.T) {
	looptest.KillAtEveryWrite(t, func(t *testing.T, env *looptest.Env) looptest.Scenario {
		s := sceneIn(t, env)
		s.apply(clusterRole("whole", "none", selecting("part")), clusterRole("part", "part", reading("pods")))
		return looptest.Scenario{Command: aggregationLoop, Done: s.grantsJust("whole", "pods")}
	})
}
