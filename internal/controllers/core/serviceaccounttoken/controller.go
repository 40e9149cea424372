// Package serviceaccounttoken fills in the Secrets that ask for a service account's
// token, and deletes those whose account is gone. It never makes a Secret.
package serviceaccounttoken

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/pflag"
	v1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/tropopause/tropopause/internal/access"
	"github.com/tropopause/tropopause/internal/cacheindex"
	"github.com/tropopause/tropopause/internal/configfile"
	"github.com/tropopause/tropopause/internal/manager"
	"github.com/tropopause/tropopause/internal/rootbundle"
	"github.com/tropopause/tropopause/internal/subset"
	"github.com/tropopause/tropopause/internal/tokensecret"
)

// sweepPeriod bounds the life of a Secret whose account came and went while the watch
// was down, which leaves no event.
const sweepPeriod = 10 * time.Minute

// Controller declares the loop.
func Controller() manager.Controller {
	o := &options{}
	return manager.Controller{
		Name:             "serviceaccount-token-controller",
		Aliases:          []string{"serviceaccount-token"},
		Summary:          "Fills in the Secrets that ask for a service account's token, and deletes those whose account is gone.",
		StockUsesProcess: true,
		Watches:          []schema.GroupVersionResource{v1.SchemeGroupVersion.WithResource("serviceaccounts")},
		Subsets:          []subset.Subset{tokensecret.Secrets()},
		Rules: []rbacv1.PolicyRule{
			access.Rule("", "secrets", "get update delete"),
			access.Rule("", "serviceaccounts", "get update"),
		},
		Flags:    o.addFlags,
		Validate: o.validate,
		Setup:    o.setup,
	}
}

type options struct {
	concurrency manager.Concurrency
	keyFile     string
	rootSource  rootbundle.Source
	// issuer is nil if there is no key file.
	issuer *tokensecret.Issuer
}

func (o *options) addFlags(flags *pflag.FlagSet) {
	o.concurrency.AddFlag(flags, "concurrent-serviceaccount-token-syncs", 5, "How many token Secrets are worked on at once.")
	flags.StringVar(&o.keyFile, "service-account-private-key-file", "",
		"PEM file of the RSA or ECDSA key that signs the tokens in Secrets. The API server must have its public half. Without it the loop does not run.")
	o.rootSource.AddFlag(flags)
}

func (o *options) validate() error {
	if o.keyFile == "" {
		return nil
	}
	problems := []error{o.rootSource.Validate()}
	problems = append(problems, o.concurrency.Validate())
	if key, err := configfile.Read(o.keyFile); err != nil {
		problems = append(problems, fmt.Errorf("--service-account-private-key-file: %w", err))
	} else if o.issuer, err = tokensecret.NewIssuer(key); err != nil {
		problems = append(problems, fmt.Errorf("--service-account-private-key-file: %s: %w", o.keyFile, err))
	}
	return errors.Join(problems...)
}

type controller struct {
	loop     *manager.Loop
	issuer   *tokensecret.Issuer
	roots    string
	secrets  corelisters.SecretLister
	accounts corelisters.ServiceAccountLister
}

func (o *options) setup(_ context.Context, loop *manager.Loop) error {
	if o.issuer == nil {
		return manager.Skip("it has no key: to have token Secrets filled in, set --service-account-private-key-file")
	}
	roots, rootsErr := o.rootSource.Bundle(loop.Config)
	secrets, secretsErr := loop.Subset(tokensecret.Secrets())
	if err := errors.Join(rootsErr, secretsErr); err != nil {
		return err
	}
	accounts := loop.Informers.Core().V1().ServiceAccounts()
	c := &controller{loop: loop, issuer: o.issuer, roots: roots.Text, secrets: corelisters.NewSecretLister(secrets.GetIndexer()), accounts: accounts.Lister()}
	filler := manager.NewWorker(loop, manager.WorkerSpec[cache.ObjectName]{
		Name: "serviceaccount_tokens_secret", Concurrency: o.concurrency.Count(), Sync: c.syncSecret,
	})
	unlister := manager.NewWorker(loop, manager.WorkerSpec[deletedSecret]{
		Name: "serviceaccount_tokens_service", Concurrency: o.concurrency.Count(), Sync: c.unlist,
	})
	var byAccount cacheindex.Index[*v1.Secret]
	if err := byAccount.Add(secrets, "account", accountKey); err != nil {
		return err
	}
	manager.Watch(loop, secrets, func(before, after *v1.Secret) {
		if after == nil {
			unlister.Add(deleted(before))
		} else {
			filler.Add(cache.MetaObjectToName(after))
		}
	})
	manager.Watch(loop, accounts.Informer(), func(before, after *v1.ServiceAccount) {
		for _, secret := range byAccount.Get(cache.MetaObjectToName(cmp.Or(after, before)).String()) {
			filler.Add(cache.MetaObjectToName(secret))
		}
	})
	loop.Every(sweepPeriod, func() {
		for _, secret := range secrets.GetStore().List() {
			filler.AddBackground(cache.MetaObjectToName(secret.(*v1.Secret)))
		}
	})
	return nil
}

func accountKey(secret *v1.Secret) []string {
	return []string{cache.NewObjectName(secret.Namespace, tokensecret.AccountName(secret)).String()}
}
