package looptest

import (
	"bytes"
	"fmt"

	authorizationv1 "k8s.io/api/authorization/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"

	"github.com/tropopause/tropopause/internal/access"
	"github.com/tropopause/tropopause/internal/manifest"
	"github.com/tropopause/tropopause/pkg/manager"
)

// Prefix is the --service-account-prefix of every manager that a test starts.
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
	if out.String() == shared.applied {
		return
	}
	if err := manifest.Apply(e.t.Context(), e.Config, out.Bytes()); err != nil {
		e.t.Fatal(err)
	}
	var rules []rbacv1.PolicyRule
	for _, object := range Must(manifest.Parse(out.Bytes()))(e.t) {
		// Each role is followed by its binding.
		var either struct {
			Rules    []rbacv1.PolicyRule `json:"rules"`
			Subjects []rbacv1.Subject    `json:"subjects"`
		}
		if err := runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &either); err != nil {
			e.t.Fatal(err)
		}
		for _, subject := range either.Subjects {
			e.Eventually("the authorizer knows "+object.GetName(), func() error {
				return e.allowed(subject.Namespace, subject.Name, access.Expand(object.GetNamespace(), rules...))
			})
		}
		rules = either.Rules
	}
	shared.applied = out.String()
}

// AssertFitsBuiltInRole fails unless the API server's built-in role for the
// controller's stock account grants all that the controller declares. That is
// what lets an admin swap the image and leave RBAC alone.
func (e *Env) AssertFitsBuiltInRole(c manager.Controller) {
	e.t.Helper()
	rules := c.Rules
	if c.EventSource != "" {
		rules = append([]rbacv1.PolicyRule{access.Rule("", "events", "create patch")}, rules...)
	}
	for _, permission := range access.Expand("", rules...) {
		if err := e.allowed(metav1.NamespaceSystem, c.Account, []access.Permission{permission}); err != nil {
			e.t.Errorf("%s needs more than its built-in role: %v", c.Name, err)
		}
	}
}

func (e *Env) allowed(namespace, account string, permissions []access.Permission) error {
	for _, permission := range permissions {
		review, err := e.Client.AuthorizationV1().SubjectAccessReviews().Create(e.t.Context(), &authorizationv1.SubjectAccessReview{
			Spec: authorizationv1.SubjectAccessReviewSpec{
				User:               serviceaccount.MakeUsername(namespace, account),
				ResourceAttributes: permission.Review().Spec.ResourceAttributes,
			},
		}, metav1.CreateOptions{})
		if err != nil {
			return err
		}
		if !review.Status.Allowed {
			return fmt.Errorf("%s lacks %+v", account, permission)
		}
	}
	return nil
}
