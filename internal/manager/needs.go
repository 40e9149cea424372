package manager

import (
	"context"
	"maps"
	"slices"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/client-go/kubernetes"
	"k8s.io/klog/v2"

	"github.com/tropopause/tropopause/internal/access"
)

// reviewPatience is how long the other loops may wait while an identity is chosen.
const reviewPatience = 10 * time.Second

// processNeeds are the permissions behind the loop's caches.
func (c *Controller) processNeeds() []access.Permission {
	needs := access.Expand("", c.watchRules()...)
	for _, s := range c.Subsets {
		needs = append(needs, access.Expand(s.Namespace, subsetRule(s))...)
	}
	return needs
}

// accountNeeds are the permissions behind the loop's client.
func (c *Controller) accountNeeds() []access.Permission {
	needs := access.Expand("", c.rules()...)
	for _, namespace := range slices.Sorted(maps.Keys(c.NamespaceRules)) {
		needs = append(needs, access.Expand(namespace, c.NamespaceRules[namespace]...)...)
	}
	return needs
}

// identityOf is the loop's own account. The exception is a loop with StockUsesProcess in a cluster
// that has only the built-in roles, where the process has the loop's rights and cannot pass them on.
func (c *clients) identityOf(ctx context.Context, controller *Controller) (*access.Identity, error) {
	account := c.options.accountOf(controller)
	if !controller.StockUsesProcess || !c.options.useAccounts || c.options.accountPrefix != "" {
		return c.identity(account)
	}
	client, err := kubernetes.NewForConfig(c.process.Config(controller.Name))
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, reviewPatience)
	defer cancel()
	// The process asks, since asking as the account would create it.
	user, needs := serviceaccount.MakeUsername(c.options.accountNamespace, account), controller.accountNeeds()
	if isGranted(ctx, client, user, needs) || c.process.Refused(ctx, controller.Name, needs) != nil {
		return c.identity(account)
	}
	klog.FromContext(ctx).Info("Controller acts as the process, as the stock one does, since no role was found for its own account",
		"account", user, "toChange", "apply the output of '"+c.options.manager.Name+" rbac', and restart")
	return c.process, nil
}

// isGranted is false unless the authorizer says so of every permission before the context ends.
func isGranted(ctx context.Context, client kubernetes.Interface, user string, permissions []access.Permission) bool {
	for _, permission := range permissions {
		review := &authorizationv1.SubjectAccessReview{
			Spec: authorizationv1.SubjectAccessReviewSpec{User: user, ResourceAttributes: permission.Review().Spec.ResourceAttributes},
		}
		allowed := false
		_ = wait.PollUntilContextCancel(ctx, 200*time.Millisecond, true, func(ctx context.Context) (bool, error) {
			answer, err := client.AuthorizationV1().SubjectAccessReviews().Create(ctx, review, metav1.CreateOptions{})
			allowed = err == nil && answer.Status.Allowed
			return err == nil || apierrors.IsForbidden(err), nil
		})
		if !allowed {
			return false
		}
	}
	return true
}
