package policystatus

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/admission/plugin/policy/validating"
	"k8s.io/apiserver/pkg/cel/openapi/resolver"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/openapi"
	"k8s.io/kube-openapi/pkg/validation/spec"

	"github.com/tropopause/tropopause/internal/kinds"
)

// findings are those of one check.
type findings struct {
	warnings []admissionv1.ExpressionWarning
	// unpublished has the kinds that are served and have no schema. They were not checked.
	unpublished []schema.GroupVersionKind
}

// check fails if an API that the policy names is down, or a schema cannot be read.
func check(policy *admissionv1.ValidatingAdmissionPolicy, mapping *kinds.Mapping, schemas resolver.SchemaResolver) (findings, error) {
	for api, cause := range mapping.Silent {
		if names(policy, api) {
			return findings{}, fmt.Errorf("the policy cannot be checked while the API %s is down: %w", api, cause)
		}
	}
	w := &witness{schemas: schemas, mapping: mapping}
	checker := validating.TypeChecker{SchemaResolver: w, RestMapper: mapping}
	warnings := checker.Check(policy)
	return findings{warnings: warnings, unpublished: w.unpublished}, w.failure
}

// names leaves wildcards and subresources out, as the checker does.
func names(policy *admissionv1.ValidatingAdmissionPolicy, api schema.GroupVersion) bool {
	if params := policy.Spec.ParamKind; params != nil && params.APIVersion == api.String() {
		return true
	}
	return policy.Spec.MatchConstraints != nil && slices.ContainsFunc(policy.Spec.MatchConstraints.ResourceRules, func(rule admissionv1.NamedRuleWithOperations) bool {
		return slices.Contains(rule.APIGroups, api.Group) && slices.Contains(rule.APIVersions, api.Version) &&
			slices.ContainsFunc(rule.Resources, func(resource string) bool { return !strings.ContainsAny(resource, "*/") })
	})
}

// witness notes the lookups that fail, which the checker passes over in silence.
type witness struct {
	schemas resolver.SchemaResolver
	mapping *kinds.Mapping

	unpublished []schema.GroupVersionKind
	failure     error
}

func (w *witness) ResolveSchema(kind schema.GroupVersionKind) (*spec.Schema, error) {
	if _, err := w.mapping.RESTMapping(kind.GroupKind(), kind.Version); err != nil || w.failure != nil {
		return nil, resolver.ErrSchemaNotFound
	}
	found, err := w.schemas.ResolveSchema(kind)
	if errors.Is(err, resolver.ErrSchemaNotFound) {
		w.unpublished = append(w.unpublished, kind)
	} else if err != nil {
		w.failure = fmt.Errorf("reading the schema of %s: %w", kind, err)
	}
	return found, err
}

// publishedSchemas reads the API server's OpenAPI documents, and keeps none: they are large, and checks are rare.
func publishedSchemas(ctx context.Context, client discovery.DiscoveryInterfaceWithContext) resolver.SchemaResolver {
	return &resolver.ClientDiscoveryResolver{Discovery: documents{ctx: ctx, client: client.OpenAPIV3WithContext(ctx)}}
}

// documents puts a context under the library's resolver, which has none and needs only OpenAPIV3 of discovery.
type documents struct {
	discovery.DiscoveryInterface
	ctx    context.Context
	client openapi.ClientWithContext
}

func (d documents) OpenAPIV3() openapi.Client { return d }

func (d documents) Paths() (map[string]openapi.GroupVersion, error) {
	paths, err := d.client.PathsWithContext(d.ctx)
	bound := make(map[string]openapi.GroupVersion, len(paths))
	for path, api := range paths {
		bound[path] = document{api, d.ctx}
	}
	return bound, err
}

type document struct {
	openapi.GroupVersionWithContext
	ctx context.Context
}

func (d document) Schema(contentType string) ([]byte, error) {
	return d.SchemaWithContext(d.ctx, contentType)
}
