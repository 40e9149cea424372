// Package tokensecret holds the rules for Secrets with a service account's token: whose
// one is, what it must hold, and when one that nobody uses is retired.
package tokensecret

import (
	"bytes"
	"maps"
	"slices"
	"sync/atomic"

	v1 "k8s.io/api/core/v1"

	"github.com/tropopause/tropopause/internal/subset"
)

// Secrets is the cache of all token Secrets. It says whether each has a token, but not
// which, so a cached Secret must never be written back.
func Secrets() subset.Subset {
	// Nearly all have the same certificates, and share one copy.
	var lastRoots atomic.Pointer[[]byte]
	return subset.Subset{
		Selection: subset.Selection{
			Resource: v1.SchemeGroupVersion.WithResource("secrets"), FieldSelector: "type=" + string(v1.SecretTypeServiceAccountToken),
		},
		Trim: func(object any) {
			secret, ok := object.(*v1.Secret)
			if !ok {
				return
			}
			roots := secret.Data[v1.ServiceAccountRootCAKey]
			if last := lastRoots.Load(); last != nil && bytes.Equal(*last, roots) {
				roots = *last
			} else if len(roots) > 0 {
				lastRoots.Store(&roots)
			}
			data := map[string][]byte{v1.ServiceAccountRootCAKey: roots, v1.ServiceAccountNamespaceKey: secret.Data[v1.ServiceAccountNamespaceKey]}
			if len(secret.Data[v1.ServiceAccountTokenKey]) > 0 {
				data[v1.ServiceAccountTokenKey] = []byte("-")
			}
			secret.Data, secret.Annotations = data, map[string]string{
				v1.ServiceAccountNameKey: AccountName(secret), v1.ServiceAccountUIDKey: secret.Annotations[v1.ServiceAccountUIDKey],
			}
		},
	}
}

// AccountName is that of the account, in the same namespace, which a Secret says that it is for.
func AccountName(secret *v1.Secret) string { return secret.Annotations[v1.ServiceAccountNameKey] }

// BelongsTo is false for no account, and for a later account of the same name.
func BelongsTo(secret *v1.Secret, account *v1.ServiceAccount) bool {
	uid := secret.Annotations[v1.ServiceAccountUIDKey]
	return secret.Type == v1.SecretTypeServiceAccountToken && account != nil &&
		account.Namespace == secret.Namespace && account.Name == AccountName(secret) && (uid == "" || uid == string(account.UID))
}

// IsListed reports whether an account names the Secret among its own.
func IsListed(account *v1.ServiceAccount, secret string) bool {
	return slices.ContainsFunc(account.Secrets, func(ref v1.ObjectReference) bool { return ref.Name == secret })
}

// IsComplete reports whether Complete has nothing to add. Empty roots match any.
func IsComplete(secret *v1.Secret, roots string) bool {
	return len(secret.Data[v1.ServiceAccountTokenKey]) > 0 && len(secret.Data[v1.ServiceAccountNamespaceKey]) > 0 &&
		(roots == "" || string(secret.Data[v1.ServiceAccountRootCAKey]) == roots)
}

// Complete returns a copy that is bound to the account and has all three entries. A token
// that is already there is kept, since someone may be using it.
func Complete(secret *v1.Secret, account *v1.ServiceAccount, roots string, issuer *Issuer) (*v1.Secret, error) {
	secret = secret.DeepCopy()
	data := map[string][]byte{}
	maps.Copy(data, secret.Data)
	if len(data[v1.ServiceAccountTokenKey]) == 0 {
		token, err := issuer.issue(account, secret.Name)
		if err != nil {
			return nil, err
		}
		data[v1.ServiceAccountTokenKey] = []byte(token)
	}
	if len(data[v1.ServiceAccountNamespaceKey]) == 0 {
		data[v1.ServiceAccountNamespaceKey] = []byte(secret.Namespace)
	}
	if roots != "" {
		data[v1.ServiceAccountRootCAKey] = []byte(roots)
	}
	secret.Data, secret.Annotations[v1.ServiceAccountUIDKey] = data, string(account.UID)
	return secret, nil
}
