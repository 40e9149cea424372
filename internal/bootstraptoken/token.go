// Package bootstraptoken reads the Secrets that hold bootstrap tokens, and signs the
// cluster's public description with them.
package bootstraptoken

import (
	"fmt"
	"maps"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/cluster-bootstrap/token/api"
	"k8s.io/cluster-bootstrap/token/jws"
	"k8s.io/cluster-bootstrap/util/secrets"

	"github.com/tropopause/tropopause/internal/subset"
)

// Secrets are those that the API server takes for bootstrap tokens.
func Secrets() subset.Subset {
	return subset.Subset{Selection: subset.Selection{
		Resource:  v1.SchemeGroupVersion.WithResource("secrets"),
		Namespace: metav1.NamespaceSystem, FieldSelector: "type=" + string(api.SecretTypeBootstrapToken),
	}}
}

// Expiry is nil for a token that lasts for ever. The API server refuses one for which there is an error.
func Expiry(secret *v1.Secret) (*time.Time, error) {
	text := secrets.GetData(secret, api.BootstrapTokenExpirationKey)
	if text == "" {
		return nil, nil
	}
	expiry, err := time.Parse(time.RFC3339, text)
	if err != nil {
		// The parser's error would repeat part of a Secret.
		return nil, fmt.Errorf("the bootstrap token in Secret %s/%s does not work: write its %s as a time such as 2030-01-02T15:04:05Z, or delete it",
			secret.Namespace, secret.Name, api.BootstrapTokenExpirationKey)
	}
	return &expiry, nil
}

// Sign returns the data of the ConfigMap cluster-info with one signature for each token that
// may sign and no other. Until is nil, or when the first of those tokens expires.
func Sign(data map[string]string, tokens []*v1.Secret, now time.Time) (signed map[string]string, until *time.Time, err error) {
	kubeconfig, present := data[api.KubeConfigKey]
	if !present {
		return data, nil, nil
	}
	signed = maps.Clone(data)
	maps.DeleteFunc(signed, func(key, _ string) bool { return strings.HasPrefix(key, api.JWSSignatureKeyPrefix) })
	for _, token := range tokens {
		id, key, maySign := signingKey(token)
		expiry, unreadable := Expiry(token)
		if !maySign || unreadable != nil || expiry != nil && !now.Before(*expiry) {
			continue
		}
		if signed[api.JWSSignatureKeyPrefix+id], err = jws.ComputeDetachedSignature(kubeconfig, id, key); err != nil {
			return nil, nil, fmt.Errorf("signing with Secret %s/%s: %w", token.Namespace, token.Name, err)
		}
		if expiry != nil && (until == nil || expiry.Before(*until)) {
			until = expiry
		}
	}
	return signed, until, nil
}

func signingKey(token *v1.Secret) (id, key string, maySign bool) {
	id, wellNamed := secrets.ParseName(token.Name)
	key = secrets.GetData(token, api.BootstrapTokenSecretKey)
	return id, key, wellNamed && key != "" && token.DeletionTimestamp == nil &&
		secrets.GetData(token, api.BootstrapTokenIDKey) == id && secrets.GetData(token, api.BootstrapTokenUsageSigningKey) == "true"
}
