package manifest

import (
	"slices"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/tropopause/tropopause/internal/access"
)

func TestEachBindingIsAwaitedWithItsOwnRole(t *testing.T) {
	got, err := grantedBy([]byte(`---
{kind: ClusterRoleBinding, metadata: {name: early}, roleRef: {kind: ClusterRole, name: view}, subjects: [{kind: User, name: a}]}
---
{kind: ClusterRole, metadata: {name: view}, rules: [{nonResourceURLs: [/page], verbs: [get]}, {apiGroups: [""], resources: [pods], verbs: [list]}]}
---
{kind: Role, metadata: {name: view, namespace: other}, rules: [{apiGroups: [""], resources: [secrets], verbs: [get]}]}
---
{kind: RoleBinding, metadata: {name: built-in, namespace: here}, roleRef: {kind: Role, name: view}, subjects: [{kind: User, name: b}]}
---
{kind: RoleBinding, metadata: {name: narrow, namespace: here}, roleRef: {kind: ClusterRole, name: view}, subjects: [{kind: Group, name: c}]}`))
	a, c := rbacv1.Subject{Kind: "User", Name: "a"}, rbacv1.Subject{Kind: "Group", Name: "c"}
	want := []question{
		{subject: a, permission: access.Permission{Verb: "list", Resource: "pods"}},
		{subject: a, permission: access.Permission{Verb: "get"}, path: "/page"},
		{subject: c, permission: access.Permission{Verb: "list", Resource: "pods", Namespace: "here"}},
	}
	if err != nil || !slices.Equal(got, want) {
		t.Errorf("got %v and %v, want %v", got, err, want)
	}
}
