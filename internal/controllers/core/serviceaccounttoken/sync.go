package serviceaccounttoken

import (
	"context"
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	"github.com/tropopause/tropopause/internal/live"
	"github.com/tropopause/tropopause/internal/manager"
	"github.com/tropopause/tropopause/internal/tokensecret"
)

// syncSecret uses its caches only to see that all is well. Every write rests on live reads.
func (c *controller) syncSecret(ctx context.Context, name cache.ObjectName) error {
	if cached, _ := c.secrets.Secrets(name.Namespace).Get(name.Name); cached == nil || c.looksRight(cached) {
		return nil
	}
	secret, err := c.readSecret(ctx, name)
	if secret == nil || secret.Type != v1.SecretTypeServiceAccountToken || secret.DeletionTimestamp != nil {
		return err
	}
	accountName := tokensecret.AccountName(secret)
	if !canBeRead(accountName) {
		return manager.Stuck(fmt.Errorf("the annotation %s of Secret %s is %q: give the bare name of an account in the same namespace",
			v1.ServiceAccountNameKey, name, accountName))
	}
	switch account, err := c.readAccount(ctx, name.Namespace, accountName); {
	case err != nil:
		return err
	case !tokensecret.BelongsTo(secret, account):
		return c.remove(ctx, secret)
	case !tokensecret.IsComplete(secret, c.roots):
		return c.fill(ctx, secret, account)
	}
	return nil
}

func (c *controller) looksRight(secret *v1.Secret) bool {
	account, _ := c.accounts.ServiceAccounts(secret.Namespace).Get(tokensecret.AccountName(secret)) // Nil if there is none.
	return tokensecret.BelongsTo(secret, account) && tokensecret.IsComplete(secret, c.roots)
}

func (c *controller) fill(ctx context.Context, secret *v1.Secret, account *v1.ServiceAccount) error {
	name := cache.MetaObjectToName(secret)
	if secret.Immutable != nil && *secret.Immutable {
		return manager.Stuck(fmt.Errorf("the Secret %s cannot be brought up to date: make it again without immutable", name))
	}
	secret, err := tokensecret.Complete(secret, account, c.roots, c.issuer)
	if err == nil {
		secret, err = c.loop.Client.CoreV1().Secrets(name.Namespace).Update(ctx, secret, metav1.UpdateOptions{})
	}
	if live.Gone(err) {
		return nil
	} else if err != nil {
		return fmt.Errorf("filling in Secret %s: %w", name, err)
	}
	c.loop.Wrote(ctx, secret)
	klog.FromContext(ctx).Info("Filled in a token Secret", "account", account.Name)
	return nil
}

func (c *controller) remove(ctx context.Context, secret *v1.Secret) error {
	err := c.loop.Client.CoreV1().Secrets(secret.Namespace).Delete(ctx, secret.Name, metav1.DeleteOptions{
		Preconditions: &metav1.Preconditions{UID: &secret.UID, ResourceVersion: &secret.ResourceVersion},
	})
	if live.Gone(err) {
		return nil
	} else if err != nil {
		return fmt.Errorf("deleting Secret %s: %w", cache.MetaObjectToName(secret), err)
	}
	klog.FromContext(ctx).Info("Deleted a token Secret whose account does not exist", "account", tokensecret.AccountName(secret))
	return nil
}

// deletedSecret is what must be remembered of one, since no cache has it any more.
type deletedSecret struct {
	cache.ObjectName
	account, accountUID string
}

func deleted(secret *v1.Secret) deletedSecret {
	return deletedSecret{cache.MetaObjectToName(secret), tokensecret.AccountName(secret), secret.Annotations[v1.ServiceAccountUIDKey]}
}

// unlist takes a deleted Secret out of its account's list.
func (c *controller) unlist(ctx context.Context, gone deletedSecret) error {
	if !canBeRead(gone.account) {
		return nil
	}
	account, err := c.readAccount(ctx, gone.Namespace, gone.account)
	if account == nil || gone.accountUID != "" && gone.accountUID != string(account.UID) || !tokensecret.IsListed(account, gone.Name) {
		return err
	}
	if namesake, err := c.readSecret(ctx, gone.ObjectName); namesake != nil || err != nil {
		return err
	}
	account.Secrets = slices.DeleteFunc(account.Secrets, func(ref v1.ObjectReference) bool { return ref.Name == gone.Name })
	if _, err := c.loop.Client.CoreV1().ServiceAccounts(gone.Namespace).Update(ctx, account, metav1.UpdateOptions{}); err != nil && !live.Gone(err) {
		return fmt.Errorf("removing Secret %s from service account %s: %w", gone.ObjectName, gone.account, err)
	}
	return nil
}

// readSecret returns nil, with no error, if the API server says that there is none.
func (c *controller) readSecret(ctx context.Context, name cache.ObjectName) (*v1.Secret, error) {
	secret, err := live.Get(ctx, c.loop.Client.CoreV1().Secrets(name.Namespace).Get, name.Name)
	if err != nil {
		return nil, fmt.Errorf("reading Secret %s: %w", name, err)
	}
	return secret, nil
}

// readAccount is like readSecret.
func (c *controller) readAccount(ctx context.Context, namespace, name string) (*v1.ServiceAccount, error) {
	account, err := live.Get(ctx, c.loop.Client.CoreV1().ServiceAccounts(namespace).Get, name)
	if err != nil {
		return nil, fmt.Errorf("reading service account %s/%s: %w", namespace, name, err)
	}
	return account, nil
}

// canBeRead is false of text, such as a/b, that the client refuses to put in a path.
func canBeRead(name string) bool { return name != "" && len(rest.IsValidPathSegmentName(name)) == 0 }
