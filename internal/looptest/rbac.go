package looptest

import (
	"bytes"
	"cmp"
	"slices"

	v1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tropopause/tropopause/internal/access"
	"github.com/tropopause/tropopause/internal/manager"
	"github.com/tropopause/tropopause/internal/manifest"
)

// Prefix is the --service-account-prefix of a manager whose test gives no other.
const Prefix = "test-"

// applyRBAC applies the output of the rbac command, unless it is as last time,
// and waits until the authorizer has seen it.
func (e *Env) applyRBAC(command Command, args []string) {
	e.t.Helper()
	var out bytes.Buffer
	cmd := command()
	cmd.SetOut(&out)
	cmd.SetArgs(append([]string{"rbac"}, args...))
	if err := cmd.ExecuteContext(e.t.Context()); err != nil {
		e.t.Fatalf("printing RBAC: %v", err)
	}
	if out.String() == *e.applied {
		return
	}
	if err := manifest.ApplyRBAC(e.t.Context(), e.Config, out.Bytes()); err != nil {
		e.t.Fatal(err)
	}
	*e.applied = out.String()
}

// AssertFitsBuiltInRole fails unless the API server's built-in role for the
// controller's stock account grants all that the controller declares. That is
// what lets an admin swap the image and leave RBAC alone.
func (e *Env) AssertFitsBuiltInRole(c manager.Controller) {
	e.t.Helper()
	rules := slices.Concat(c.Rules, c.OptionalRules)
	if c.EventSource != "" {
		rules = append([]rbacv1.PolicyRule{access.Rule("", "events", "create patch")}, rules...)
	}
	permissions := access.Expand("", rules...)
	for namespace, local := range c.NamespaceRules {
		permissions = append(permissions, access.Expand(namespace, local...)...)
	}
	for _, permission := range permissions {
		account := rbacv1.Subject{Kind: rbacv1.ServiceAccountKind, Namespace: metav1.NamespaceSystem, Name: cmp.Or(c.Account, c.Name)}
		if err := manifest.Allowed(e.t.Context(), e.Client, account, permission); err != nil {
			e.t.Errorf("%s needs more than its built-in role: %v", c.Name, err)
		}
	}
}

// Install makes an account with these rules and the built-in authentication reader's.
func (e *Env) Install(account string, rules ...rbacv1.PolicyRule) {
	t := e.t
	t.Helper()
	ctx, rbac, options := t.Context(), e.Client.RbacV1(), metav1.CreateOptions{}
	meta := metav1.ObjectMeta{Name: account}
	subjects := []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Namespace: metav1.NamespaceSystem, Name: account}}
	Must(e.Client.CoreV1().ServiceAccounts(metav1.NamespaceSystem).Create(ctx, &v1.ServiceAccount{ObjectMeta: meta}, options))(t)
	Must(rbac.ClusterRoles().Create(ctx, &rbacv1.ClusterRole{ObjectMeta: meta, Rules: rules}, options))(t)
	Must(rbac.ClusterRoleBindings().Create(ctx, &rbacv1.ClusterRoleBinding{
		ObjectMeta: meta, Subjects: subjects, RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: account},
	}, options))(t)
	Must(rbac.RoleBindings(metav1.NamespaceSystem).Create(ctx, &rbacv1.RoleBinding{
		ObjectMeta: meta, Subjects: subjects, RoleRef: rbacv1.RoleRef{Kind: "Role", Name: "extension-apiserver-authentication-reader"},
	}, options))(t)
	e.Eventually("the roles take effect", func() error {
		return manifest.Allowed(ctx, e.Client, subjects[0],
			access.Expand(metav1.NamespaceSystem, rules[0], access.Rule("", "configmaps", "get", "extension-apiserver-authentication"))...)
	})
}
