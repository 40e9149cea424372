package policystatus

import (
	"errors"
	"testing"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/cel/openapi/resolver"
	"k8s.io/kube-openapi/pkg/validation/spec"

	"github.com/tropopause/tropopause/internal/kinds"
)

type failingSchemas struct{ error }

func (f failingSchemas) ResolveSchema(schema.GroupVersionKind) (*spec.Schema, error) {
	return nil, f.error
}

func TestACheckSaysWhatItCouldNotSee(t *testing.T) {
	up, down := schema.GroupVersion{Group: "up", Version: "v1"}, schema.GroupVersion{Group: "down", Version: "v1"}
	mapper, outage := meta.NewDefaultRESTMapper(nil), errors.New("outage")
	mapper.Add(up.WithKind("Herd"), meta.RESTScopeNamespace)
	mapping := &kinds.Mapping{RESTMapper: mapper, Silent: map[schema.GroupVersion]error{down: outage}}
	for name, c := range map[string]struct {
		group, resource string
		params          *admissionv1.ParamKind
		lookup, want    error
		unpublished     int
	}{
		"a schema that cannot be read":     {group: "up", resource: "herds", lookup: outage, want: outage},
		"a schema that is not published":   {group: "up", resource: "herds", lookup: resolver.ErrSchemaNotFound, unpublished: 1},
		"a kind that is not served":        {group: "up", resource: "ghosts", params: &admissionv1.ParamKind{APIVersion: "up/v1", Kind: "Ghost"}, lookup: outage},
		"an API that is down":              {group: "down", resource: "herds", want: outage},
		"parameters of one":                {group: "up", resource: "*", params: &admissionv1.ParamKind{APIVersion: "down/v1", Kind: "Herd"}, want: outage},
		"a wildcard, which is not checked": {group: "down", resource: "*"},
		"a subresource, likewise":          {group: "down", resource: "herds/scale"},
	} {
		rule := admissionv1.NamedRuleWithOperations{}
		rule.APIGroups, rule.APIVersions, rule.Resources = []string{c.group}, []string{"v1"}, []string{c.resource}
		policy := &admissionv1.ValidatingAdmissionPolicy{Spec: admissionv1.ValidatingAdmissionPolicySpec{
			ParamKind: c.params, MatchConstraints: &admissionv1.MatchResources{ResourceRules: []admissionv1.NamedRuleWithOperations{rule}},
		}}
		if found, err := check(policy, mapping, failingSchemas{c.lookup}); !errors.Is(err, c.want) || len(found.unpublished) != c.unpublished {
			t.Errorf("%s gives %+v, %v", name, found, err)
		}
	}
}
