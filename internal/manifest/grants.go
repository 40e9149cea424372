package manifest

import (
	"cmp"
	"context"
	"fmt"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/tropopause/tropopause/internal/access"
)

// ApplyRBAC applies roles and their bindings, and waits until the authorizer has seen them.
func ApplyRBAC(ctx context.Context, config *rest.Config, documents []byte) error {
	questions, err := grantedBy(documents)
	if err != nil {
		return err
	}
	client, err := kubernetes.NewForConfig(config)
	if err != nil {
		return err
	}
	if err := Apply(ctx, config, documents); err != nil {
		return err
	}
	for _, q := range questions {
		var denied error
		if err := wait.PollUntilContextTimeout(ctx, 20*time.Millisecond, time.Minute, true, func(ctx context.Context) (bool, error) {
			denied = q.ask(ctx, client)
			return denied == nil, nil
		}); err != nil {
			return fmt.Errorf("waiting for the roles to take effect: %w: %w", err, denied)
		}
	}
	return nil
}

// Allowed returns an error unless a subject has all these permissions.
func Allowed(ctx context.Context, client kubernetes.Interface, subject rbacv1.Subject, permissions ...access.Permission) error {
	for _, permission := range permissions {
		if err := (question{subject: subject, permission: permission}).ask(ctx, client); err != nil {
			return err
		}
	}
	return nil
}

// question is whether a subject has a permission, or may use its verb on a path.
type question struct {
	subject    rbacv1.Subject
	permission access.Permission
	path       string
}

// grantedBy lists what the bindings grant through the roles that are among the documents.
func grantedBy(documents []byte) ([]question, error) {
	objects, err := parse(documents)
	if err != nil {
		return nil, err
	}
	type roleID struct{ kind, namespace, name string }
	roles := map[roleID][]rbacv1.PolicyRule{}
	var bindings []rbacv1.RoleBinding
	for _, object := range objects {
		switch kind := object.GetKind(); kind {
		case "Role", "ClusterRole":
			var role rbacv1.Role
			err = runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &role)
			roles[roleID{kind, role.Namespace, role.Name}] = role.Rules
		case "RoleBinding", "ClusterRoleBinding":
			var binding rbacv1.RoleBinding
			err = runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &binding)
			bindings = append(bindings, binding)
		}
		if err != nil {
			return nil, fmt.Errorf("reading %s: %w", object.GetName(), err)
		}
	}
	var questions []question
	for _, binding := range bindings {
		id := roleID{kind: binding.RoleRef.Kind, name: binding.RoleRef.Name}
		if id.kind == "Role" {
			id.namespace = binding.Namespace
		}
		for _, subject := range binding.Subjects {
			questions = append(questions, questionsFor(subject, binding.Namespace, roles[id])...)
		}
	}
	return questions, nil
}

func questionsFor(subject rbacv1.Subject, namespace string, rules []rbacv1.PolicyRule) (questions []question) {
	for _, permission := range access.Expand(namespace, rules...) {
		questions = append(questions, question{subject: subject, permission: permission})
	}
	// A binding in a namespace grants no path.
	if namespace != "" {
		return questions
	}
	for _, rule := range rules {
		for _, path := range rule.NonResourceURLs {
			for _, verb := range rule.Verbs {
				questions = append(questions, question{subject: subject, permission: access.Permission{Verb: verb}, path: path})
			}
		}
	}
	return questions
}

func (q question) ask(ctx context.Context, client kubernetes.Interface) error {
	var spec authorizationv1.SubjectAccessReviewSpec
	switch q.subject.Kind {
	case rbacv1.ServiceAccountKind:
		spec.User = serviceaccount.MakeUsername(q.subject.Namespace, q.subject.Name)
	case rbacv1.GroupKind:
		spec.Groups = []string{q.subject.Name}
	default:
		spec.User = q.subject.Name
	}
	what := fmt.Sprintf("%+v", q.permission)
	if q.path == "" {
		spec.ResourceAttributes = q.permission.Review().Spec.ResourceAttributes
	} else {
		what = q.permission.Verb + " " + q.path
		spec.NonResourceAttributes = &authorizationv1.NonResourceAttributes{Verb: q.permission.Verb, Path: q.path}
	}
	review, err := client.AuthorizationV1().SubjectAccessReviews().Create(ctx, &authorizationv1.SubjectAccessReview{Spec: spec}, metav1.CreateOptions{})
	if err == nil && !review.Status.Allowed {
		err = fmt.Errorf("%s lacks %s", cmp.Or(spec.User, q.subject.Name), what)
	}
	return err
}
