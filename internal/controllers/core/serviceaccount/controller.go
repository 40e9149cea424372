// Package serviceaccount keeps the default service account in every active namespace.
package serviceaccount

import (
	"context"
	"fmt"

	v1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/klog/v2"

	"github.com/tropopause/tropopause/internal/access"
	"github.com/tropopause/tropopause/internal/manager"
	"github.com/tropopause/tropopause/internal/pernamespace"
)

// accountName is what admission gives a pod that names no account.
const accountName = "default"

// Controller declares the loop.
func Controller() manager.Controller {
	return manager.Controller{
		Name:    "serviceaccount-controller",
		Aliases: []string{"serviceaccount"},
		Summary: "Keeps the default service account in every active namespace.",
		Account: "service-account-controller",
		Watches: []schema.GroupVersionResource{
			v1.SchemeGroupVersion.WithResource("namespaces"),
			v1.SchemeGroupVersion.WithResource("serviceaccounts"),
		},
		Rules: []rbacv1.PolicyRule{access.Rule("", "serviceaccounts", "create")},
		Setup: setup,
	}
}

func setup(_ context.Context, loop *manager.Loop) error {
	accounts := loop.Informers.Core().V1().ServiceAccounts()
	lister := accounts.Lister()
	ensure := func(ctx context.Context, namespace string) error {
		if _, err := lister.ServiceAccounts(namespace).Get(accountName); err == nil {
			return nil
		}
		account := &v1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: accountName}}
		created, err := loop.Client.CoreV1().ServiceAccounts(namespace).Create(ctx, account, metav1.CreateOptions{})
		if err != nil {
			return fmt.Errorf("creating service account %s/%s: %w", namespace, accountName, err)
		}
		loop.Wrote(ctx, created)
		klog.FromContext(ctx).V(2).Info("Created the default service account")
		return nil
	}
	pernamespace.Keep(loop, pernamespace.Object{Name: accountName, Informer: accounts.Informer(), Queue: "serviceaccount", Ensure: ensure})
	return nil
}
