package legacytokencleaner

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/klog/v2"

	"github.com/tropopause/tropopause/internal/live"
	"github.com/tropopause/tropopause/internal/manager"
	"github.com/tropopause/tropopause/internal/patch"
	"github.com/tropopause/tropopause/internal/tokensecret"
)

const (
	// trackingConfigMap says since when the API servers have recorded the use of tokens.
	trackingConfigMap = "kube-apiserver-legacy-service-account-token-tracking"
	podsPerPage       = 200
)

// sync makes no request unless the caches show a token of the namespace that is due.
func (c *cleaner) sync(ctx context.Context, namespace string) error {
	cutoff := time.Now().Add(-c.period)
	secrets, err := c.secrets.Secrets(namespace).List(labels.Everything())
	if err != nil {
		return fmt.Errorf("listing the cached token Secrets: %w", err)
	}
	due := slices.DeleteFunc(secrets, func(secret *v1.Secret) bool {
		account, _ := c.accounts.ServiceAccounts(namespace).Get(tokensecret.AccountName(secret)) // Nil if there is none.
		return tokensecret.Retire(secret, account, cutoff) == tokensecret.Keep
	})
	if len(due) == 0 {
		return nil
	}
	if tracked, err := c.wasTrackedAt(ctx, cutoff); !tracked {
		return err
	}
	inUse, err := c.namedByPods(ctx, namespace)
	if err != nil {
		return err
	}
	var problems []error
	for _, secret := range due {
		if !inUse.Has(secret.Name) {
			problems = append(problems, c.retire(ctx, secret, cutoff))
		}
	}
	return errors.Join(problems...)
}

// wasTrackedAt is false if a token could have been used since the cutoff and left no trace.
func (c *cleaner) wasTrackedAt(ctx context.Context, cutoff time.Time) (bool, error) {
	tracking, err := c.loop.Client.CoreV1().ConfigMaps(metav1.NamespaceSystem).Get(ctx, trackingConfigMap, metav1.GetOptions{})
	if err != nil {
		return false, fmt.Errorf("learning since when the use of tokens has been recorded: %w", err)
	}
	since := tracking.Data["since"]
	if _, err := time.Parse(time.DateOnly, since); err != nil {
		return false, manager.Stuck(fmt.Errorf("since is %q in ConfigMap %s/%s, so no token is retired: delete it, and the API server makes it again",
			since, tracking.Namespace, tracking.Name))
	}
	return tokensecret.EndedBy(since, cutoff), nil
}

// namedByPods reads live, since cached pods lack their environment and their Secret volumes.
func (c *cleaner) namedByPods(ctx context.Context, namespace string) (sets.Set[string], error) {
	names := sets.New[string]()
	for options := (metav1.ListOptions{Limit: podsPerPage}); ; {
		page, err := c.loop.Reader.CoreV1().Pods(namespace).List(ctx, options)
		if err != nil {
			return nil, fmt.Errorf("listing the pods of namespace %s: %w", namespace, err)
		}
		for i := range page.Items {
			names.Insert(tokensecret.NamedBy(&page.Items[i].Spec)...)
		}
		if options.Continue = page.Continue; options.Continue == "" {
			return names, nil
		}
	}
}

// retire judges again by the live account. Its writes name the Secret's resource version,
// which a use of the token changes.
func (c *cleaner) retire(ctx context.Context, secret *v1.Secret, cutoff time.Time) error {
	// The process may list accounts, and the loop's stock role may not read them at all.
	accounts, err := c.loop.Reader.CoreV1().ServiceAccounts(secret.Namespace).List(ctx, metav1.ListOptions{
		FieldSelector: fields.OneTermEqualSelector(metav1.ObjectNameField, tokensecret.AccountName(secret)).String(),
	})
	if err != nil {
		return fmt.Errorf("reading the account of Secret %s/%s: %w", secret.Namespace, secret.Name, err)
	} else if len(accounts.Items) == 0 {
		return nil
	}
	client, logger := c.loop.Client.CoreV1().Secrets(secret.Namespace), klog.FromContext(ctx).WithValues("secret", secret.Name)
	switch tokensecret.Retire(secret, &accounts.Items[0], cutoff) {
	case tokensecret.Keep:
	case tokensecret.Invalidate:
		marked := secret.DeepCopy()
		metav1.SetMetaDataLabel(&marked.ObjectMeta, tokensecret.InvalidSinceLabel, time.Now().UTC().Format(time.DateOnly))
		if marked, err = patch.Locked(ctx, client, secret, marked); err == nil {
			c.loop.Wrote(ctx, marked)
			logger.Info("Invalidated an unused token; to bring it back, remove the label", "label", tokensecret.InvalidSinceLabel)
		}
	case tokensecret.Delete:
		preconditions := &metav1.Preconditions{UID: &secret.UID, ResourceVersion: &secret.ResourceVersion}
		if err = client.Delete(ctx, secret.Name, metav1.DeleteOptions{Preconditions: preconditions}); err == nil {
			logger.Info("Deleted a token that was invalid and unused")
		}
	}
	if err == nil || live.Gone(err) {
		return nil
	}
	return fmt.Errorf("retiring Secret %s/%s: %w", secret.Namespace, secret.Name, err)
}
