package scaling

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"testing"

	admissionv1 "k8s.io/api/admissionregistration/v1"

	"github.com/tropopause/tropopause/internal/controllers/core/policystatus"
	"github.com/tropopause/tropopause/internal/looptest"
)

const (
	policies    = "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicies/"
	apiServices = "/apis/apiregistration.k8s.io/v1/apiservices/"

	// Leases have the smallest of the OpenAPI documents.
	leases   = `apiGroups: [coordination.k8s.io], apiVersions: [v1], resources: [leases]`
	sound    = `validations: [{expression: "object.spec.leaseTransitions < 5"}]`
	misspelt = `validations: [{expression: "object.spec.transitions < 5"}]`
	warning  = "spec.validations[0].expression: undefined field 'transitions'"
)

func (a api) addPolicy(name, rule, spec string) {
	a.t.Helper()
	a.create(policies, fmt.Sprintf(`metadata: {name: %s}, spec: {matchConstraints: {resourceRules: [{operations: [CREATE], %s}]}, %s}`, name, rule, spec))
}

var errUnchecked = errors.New("the policy has not been checked")

// warns takes each warning as its field and some of its words.
func (a api) warns(name string, want ...string) error {
	var policy admissionv1.ValidatingAdmissionPolicy
	if err := a.get(policies+name, &policy); err != nil {
		return err
	}
	if policy.Status.ObservedGeneration != policy.Generation || policy.Generation == 1 && policy.Status.TypeChecking == nil {
		return errUnchecked
	}
	// The server drops the whole field when its last warning is taken back.
	got := cmp.Or(policy.Status.TypeChecking, &admissionv1.TypeChecking{}).ExpressionWarnings
	if len(got) != len(want) {
		return fmt.Errorf("the warnings are %q", got)
	}
	for i, w := range got {
		if field, words, _ := strings.Cut(want[i], ": "); w.FieldRef != field || !strings.Contains(w.Warning, words) {
			return fmt.Errorf("the warnings are %q", got)
		}
	}
	return nil
}

func (a api) awaitWarnings(name string, want ...string) {
	a.t.Helper()
	a.Eventually(fmt.Sprintf("%s has the warnings %q", name, want), func() error { return a.warns(name, want...) })
}

func TestEachGenerationOfAPolicyIsChecked(t *testing.T) {
	a := api{looptest.New(t), t}
	p := a.Start(looptest.Only(policystatus.Controller))
	a.addPolicy("changing", leases, misspelt)
	a.awaitWarnings("changing", warning)
	a.patch(policies+"changing", "spec: {"+sound+"}")
	a.awaitWarnings("changing")

	a.addPolicy("wildcard", `apiGroups: ["*"], apiVersions: ["*"], resources: ["*"]`, misspelt)
	a.addPolicy("unserved", `apiGroups: [example.org], apiVersions: [v1], resources: [ghosts]`, misspelt+`, paramKind: {apiVersion: example.org/v1, kind: Ghost}`)
	a.defineHerds()
	a.addPolicy("custom", `apiGroups: [example.com], apiVersions: [v1], resources: [herds]`, `paramKind: {apiVersion: coordination.k8s.io/v1, kind: Lease},
		variables: [{name: size, expression: object.spec.size}],
		validations: [{expression: "variables.size > 1", messageExpression: "'is ' + params.spec.owner"}, {expression: "variables.size == 'many'"}]`)
	a.awaitWarnings("wildcard")
	a.awaitWarnings("unserved")
	a.awaitWarnings("custom", "spec.validations[0].messageExpression: undefined field 'owner'", "spec.validations[1].expression: no matching overload")
	p.AssertAtRest(0)
}

func TestAPolicyIsNotPassedUnseen(t *testing.T) {
	a := api{looptest.New(t), t}
	a.create(apiServices, `metadata: {name: v1.example.org},
		spec: {group: example.org, version: v1, groupPriorityMinimum: 100, versionPriority: 100, service: {namespace: default, name: missing}}`)
	a.Eventually("discovery shows that the API is down", func() error {
		if _, err := a.Client.Discovery().ServerPreferredResources(); err == nil {
			return errors.New("it is complete")
		}
		return nil
	})
	a.addPolicy("down", `apiGroups: [example.org], apiVersions: [v1], resources: [ghosts]`, misspelt)
	a.addPolicy("unrelated", leases, misspelt)
	p := a.Start(looptest.Only(policystatus.Controller))
	p.WaitUntilHeldBack("down", "the API example.org/v1 is down")
	a.awaitWarnings("unrelated", warning)
	if err := a.warns("down"); !errors.Is(err, errUnchecked) {
		t.Errorf("the policy for the API that is down has a status: %v", err)
	}
	a.delete(apiServices + "v1.example.org")
	a.awaitWarnings("down")
}

func TestAVerdictNeverLandsOnANamesake(t *testing.T) {
	a := api{looptest.New(t), t}
	a.addPolicy("reused", leases, misspelt)
	arrived, replaced := make(chan struct{}, 1), make(chan struct{})
	a.Launch(looptest.Only(policystatus.Controller), func(r looptest.Request) int {
		if r.Verb == "patch" {
			select {
			case arrived <- struct{}{}:
			default:
			}
			select {
			case <-replaced:
			case <-t.Context().Done():
			}
		}
		return 0
	})
	a.Eventually("the verdict is on its way", func() error { return atLeast(len(arrived), 1) })
	a.delete(policies + "reused")
	a.addPolicy("reused", leases, sound)
	close(replaced)
	a.awaitWarnings("reused")
}

func TestAKillLosesNoWarning(t *testing.T) {
	looptest.KillAtEveryWrite(t, func(t *testing.T, env *looptest.Env) looptest.Scenario {
		a := api{env, t}
		a.addPolicy("typo", leases, misspelt)
		return looptest.Scenario{Command: looptest.Only(policystatus.Controller), Done: func() error { return a.warns("typo", warning) }}
	})
}
