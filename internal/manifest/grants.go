package manifest

import (
	"context"
	"errors"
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

// ApplyRBAC applies the output of a manager's rbac command, and waits until the
// authorizer has seen it.
func ApplyRBAC(ctx context.Context, config *rest.Config, documents []byte) error {
	objects, err := parse(documents)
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
	var rules []rbacv1.PolicyRule
	for _, object := range objects {
		// Each role is followed by its binding.
		var either struct {
			Rules    []rbacv1.PolicyRule `json:"rules"`
			Subjects []rbacv1.Subject    `json:"subjects"`
		}
		if err := runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &either); err != nil {
			return fmt.Errorf("reading %s: %w", object.GetName(), err)
		}
		for _, subject := range either.Subjects {
			var denied error
			if err := wait.PollUntilContextTimeout(ctx, 20*time.Millisecond, time.Minute, true, func(ctx context.Context) (bool, error) {
				denied = Allowed(ctx, client, subject, access.Expand(object.GetNamespace(), rules...)...)
				return denied == nil, nil
			}); err != nil {
				return fmt.Errorf("waiting for %s to take effect: %w", object.GetName(), errors.Join(err, denied))
			}
		}
		rules = either.Rules
	}
	return nil
}

// Allowed returns an error unless a user or service account has all these permissions.
func Allowed(ctx context.Context, client kubernetes.Interface, subject rbacv1.Subject, permissions ...access.Permission) error {
	user := subject.Name
	if subject.Kind == rbacv1.ServiceAccountKind {
		user = serviceaccount.MakeUsername(subject.Namespace, subject.Name)
	}
	for _, permission := range permissions {
		review, err := client.AuthorizationV1().SubjectAccessReviews().Create(ctx, &authorizationv1.SubjectAccessReview{
			Spec: authorizationv1.SubjectAccessReviewSpec{User: user, ResourceAttributes: permission.Review().Spec.ResourceAttributes},
		}, metav1.CreateOptions{})
		if err != nil {
			return err
		}
		if !review.Status.Allowed {
			return fmt.Errorf("%s lacks %+v", user, permission)
		}
	}
	return nil
}
