// Package access gives loops their identities on the API server, and notices
// when the authorizer withholds a permission that one of them needs.
package access

import (
	"fmt"
	"strings"

	authorizationv1 "k8s.io/api/authorization/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apiserver/pkg/endpoints/request"
)

// Rule builds a policy rule. Resources and verbs are separated by spaces.
func Rule(group, resources, verbs string, names ...string) rbacv1.PolicyRule {
	return rbacv1.PolicyRule{
		APIGroups:     []string{group},
		Resources:     strings.Fields(resources),
		Verbs:         strings.Fields(verbs),
		ResourceNames: names,
	}
}

// Permission is one verb on one resource. An empty namespace or name means all.
type Permission struct {
	Verb, Group, Resource, Subresource, Namespace, Name string
}

// Expand lists the permissions that rules grant in a namespace, or everywhere if
// it is empty.
func Expand(namespace string, rules ...rbacv1.PolicyRule) []Permission {
	var permissions []Permission
	for _, rule := range rules {
		names := rule.ResourceNames
		if len(names) == 0 {
			names = []string{""}
		}
		for _, group := range rule.APIGroups {
			for _, path := range rule.Resources {
				resource, subresource, _ := strings.Cut(path, "/")
				for _, verb := range rule.Verbs {
					for _, name := range names {
						permissions = append(permissions, Permission{verb, group, resource, subresource, namespace, name})
					}
				}
			}
		}
	}
	return permissions
}

// Review is the question that asks the authorizer for the permission.
func (p Permission) Review() *authorizationv1.SelfSubjectAccessReview {
	return &authorizationv1.SelfSubjectAccessReview{Spec: authorizationv1.SelfSubjectAccessReviewSpec{
		ResourceAttributes: &authorizationv1.ResourceAttributes{
			Verb: p.Verb, Group: p.Group, Resource: p.Resource, Subresource: p.Subresource, Namespace: p.Namespace, Name: p.Name,
		},
	}}
}

func (p Permission) covers(r *request.RequestInfo) bool {
	matches := func(granted, asked string) bool { return granted == "*" || granted == asked }
	return r.IsResourceRequest &&
		matches(p.Verb, r.Verb) && matches(p.Group, r.APIGroup) &&
		(p.Resource == "*" || p.Resource == r.Resource && p.Subresource == r.Subresource) &&
		(p.Namespace == "" || p.Namespace == r.Namespace) &&
		(p.Name == "" || p.Name == r.Name)
}

// String is a phrase such as "patch nodes/status".
func (p Permission) String() string { return p.Verb + " " + p.target() }

// target names the resource as kubectl does.
func (p Permission) target() string {
	target := p.Resource
	if p.Group != "" {
		target += "." + p.Group
	}
	if p.Subresource != "" {
		target += "/" + p.Subresource
	}
	if p.Name != "" {
		target += fmt.Sprintf(" %q", p.Name)
	}
	if p.Namespace != "" {
		target += " in " + p.Namespace
	}
	return target
}
