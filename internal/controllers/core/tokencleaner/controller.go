// Package tokencleaner deletes bootstrap tokens that have expired.
package tokencleaner

import (
	"cmp"
	"context"
	"fmt"
	"time"

	v1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/klog/v2"

	"github.com/tropopause/tropopause/internal/access"
	"github.com/tropopause/tropopause/internal/bootstraptoken"
	"github.com/tropopause/tropopause/internal/live"
	"github.com/tropopause/tropopause/internal/manager"
	"github.com/tropopause/tropopause/internal/subset"
)

// Controller declares the loop.
func Controller() manager.Controller {
	return manager.Controller{
		Name:           "token-cleaner-controller",
		Aliases:        []string{"tokencleaner"},
		Summary:        "Deletes the Secrets of bootstrap tokens that have expired.",
		Account:        "token-cleaner",
		OffByDefault:   true,
		Subsets:        []subset.Subset{bootstraptoken.Secrets()},
		NamespaceRules: map[string][]rbacv1.PolicyRule{metav1.NamespaceSystem: {access.Rule("", "secrets", "delete")}},
		Setup:          setup,
	}
}

type cleaner struct {
	loop   *manager.Loop
	tokens corelisters.SecretNamespaceLister
}

func setup(_ context.Context, loop *manager.Loop) error {
	tokens, err := loop.Subset(bootstraptoken.Secrets())
	if err != nil {
		return err
	}
	c := &cleaner{loop: loop, tokens: corelisters.NewSecretLister(tokens.GetIndexer()).Secrets(metav1.NamespaceSystem)}
	worker := manager.NewWorker(loop, manager.WorkerSpec[string]{Name: "token_cleaner", Sync: c.sync})
	manager.Watch(loop, tokens, func(before, after *v1.Secret) { worker.Add(cmp.Or(after, before).Name) })
	return nil
}

func (c *cleaner) sync(ctx context.Context, name string) error {
	token, _ := c.tokens.Get(name) // Nil if there is none.
	if token == nil || token.DeletionTimestamp != nil {
		return nil
	}
	expiry, err := bootstraptoken.Expiry(token)
	if expiry == nil {
		return manager.Stuck(err)
	}
	if time.Now().Before(*expiry) {
		return manager.WaitUntil(*expiry, "it expires at")
	}
	// The resource version spares a token whose life has just been extended.
	err = c.loop.Client.CoreV1().Secrets(token.Namespace).Delete(ctx, name, metav1.DeleteOptions{
		Preconditions: &metav1.Preconditions{UID: &token.UID, ResourceVersion: &token.ResourceVersion},
	})
	if live.Gone(err) {
		return nil
	} else if err != nil {
		return fmt.Errorf("deleting Secret %s/%s: %w", token.Namespace, name, err)
	}
	klog.FromContext(ctx).Info("Deleted an expired bootstrap token")
	return nil
}
