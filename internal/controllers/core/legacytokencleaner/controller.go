// Package legacytokencleaner retires the token Secrets that old versions of Kubernetes
// made for every service account, once they have long gone unused.
package legacytokencleaner

import (
	"context"
	"fmt"
	"time"

	"github.com/spf13/pflag"
	v1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/tropopause/tropopause/internal/access"
	"github.com/tropopause/tropopause/internal/manager"
	"github.com/tropopause/tropopause/internal/subset"
	"github.com/tropopause/tropopause/internal/tokensecret"
)

// passPeriod is the only trigger after the start. Acting on changes would invalidate a
// token again the moment that someone removed the label to bring it back.
const passPeriod = 24 * time.Hour

// Controller declares the loop.
func Controller() manager.Controller {
	var period time.Duration
	return manager.Controller{
		Name:    "legacy-serviceaccount-token-cleaner-controller",
		Aliases: []string{"legacy-service-account-token-cleaner"},
		Summary: "Invalidates, and later deletes, the generated token Secrets of service accounts that have long gone unused.",
		Account: "legacy-service-account-token-cleaner",
		Watches: []schema.GroupVersionResource{
			v1.SchemeGroupVersion.WithResource("serviceaccounts"),
			// Pods are only listed live, but this gives the process the right to.
			v1.SchemeGroupVersion.WithResource("pods"),
		},
		Subsets: []subset.Subset{tokensecret.Secrets()},
		Rules: []rbacv1.PolicyRule{
			access.Rule("", "configmaps", "get", trackingConfigMap),
			access.Rule("", "secrets", "patch delete"),
		},
		Flags: func(flags *pflag.FlagSet) {
			flags.DurationVar(&period, "legacy-service-account-token-clean-up-period", 365*24*time.Hour,
				"How long a generated token Secret may go unused before it is invalidated, and then again before it is deleted.")
		},
		Validate: func() error {
			if period <= 0 {
				return fmt.Errorf("--legacy-service-account-token-clean-up-period is %s: use a positive period, such as 8760h", period)
			}
			return nil
		},
		Setup: func(_ context.Context, loop *manager.Loop) error { return setup(loop, period) },
	}
}

type cleaner struct {
	loop     *manager.Loop
	period   time.Duration
	secrets  corelisters.SecretLister
	accounts corelisters.ServiceAccountLister
}

func setup(loop *manager.Loop, period time.Duration) error {
	secrets, err := loop.Subset(tokensecret.Secrets())
	if err != nil {
		return err
	}
	c := &cleaner{
		loop: loop, period: period,
		secrets: corelisters.NewSecretLister(secrets.GetIndexer()), accounts: loop.Informers.Core().V1().ServiceAccounts().Lister(),
	}
	worker := manager.NewWorker(loop, manager.WorkerSpec[string]{
		Name: "legacy_token_cleaner", Timeout: 10 * time.Minute, MaxBackoff: time.Hour, Sync: c.sync,
	})
	pass := func() {
		for _, namespace := range secrets.GetIndexer().ListIndexFuncValues(cache.NamespaceIndex) {
			worker.AddBackground(namespace)
		}
	}
	loop.OnStart(func(context.Context) error {
		pass()
		return nil
	})
	loop.Every(passPeriod, pass)
	return nil
}
