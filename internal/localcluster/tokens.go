package localcluster

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coreapply "k8s.io/client-go/applyconfigurations/core/v1"

	"github.com/tropopause/tropopause/internal/clusterspec"
)

// tokenLabel marks the Secrets that come from the spec.
const tokenLabel = clusterspec.GroupName + "/bootstrap-token"

// issuedToken is kept apart from its Secret, so that a token that has expired and been cleaned away stays so.
type issuedToken struct {
	Secret  string    `json:"secret"`
	Issued  time.Time `json:"issued"`
	Expires time.Time `json:"expires"`
}

func (f *folder) issuedTokens() (map[string]issuedToken, error) {
	issued := map[string]issuedToken{}
	if _, err := readJSON(f.path(tokensFile), &issued); err != nil {
		return nil, fmt.Errorf("%w: remove it to have the tokens issued again", err)
	}
	return issued, nil
}

// issueTokens starts the lifetime of each token that is new, or has a new secret.
func (f *folder) issueTokens(tokens []clusterspec.BootstrapToken) error {
	return f.changeTokens(func(issued map[string]issuedToken) {
		for _, token := range tokens {
			id, secret := token.Split()
			kept, known := issued[id]
			if !known || secret != "" && secret != kept.Secret {
				kept = issuedToken{Secret: cmp.Or(secret, strings.ToLower(rand.Text()[:16])), Issued: time.Now().UTC().Truncate(time.Second)}
			}
			kept.Expires = kept.Issued.Add(token.TTL.Duration)
			issued[id] = kept
		}
	})
}

func (f *folder) changeTokens(change func(map[string]issuedToken)) error {
	issued, err := f.issuedTokens()
	if err != nil {
		return err
	}
	before := maps.Clone(issued)
	if change(issued); maps.Equal(before, issued) {
		return nil
	}
	return writeJSON(f.path(tokensFile), issued)
}

// storeTokens gives each live token its Secret, and returns the names of those.
func (c *Cluster) storeTokens(ctx context.Context, tokens []clusterspec.BootstrapToken) (live []string, err error) {
	issued, err := c.folder.issuedTokens()
	if err != nil {
		return nil, err
	}
	for _, token := range tokens {
		id, _ := token.Split()
		if secret := tokenSecret(token, issued[id]); issued[id].Expires.After(time.Now()) {
			live = append(live, *secret.Name)
			if _, err := c.Client.CoreV1().Secrets(metav1.NamespaceSystem).Apply(ctx, secret, applyOptions()); err != nil {
				return nil, fmt.Errorf("store the bootstrap token %s: %w", id, err)
			}
		}
	}
	return live, nil
}

// publishTokens also deletes the Secrets of the tokens that have expired or left the spec.
func (c *Cluster) publishTokens(ctx context.Context, tokens []clusterspec.BootstrapToken) error {
	// An apply that failed may have changed a lifetime.
	if err := c.folder.issueTokens(tokens); err != nil {
		return err
	}
	live, err := c.storeTokens(ctx, tokens)
	if err != nil {
		return err
	}
	var declared []string
	for _, token := range tokens {
		id, _ := token.Split()
		declared = append(declared, id)
	}
	secrets := c.Client.CoreV1().Secrets(metav1.NamespaceSystem)
	ours, err := secrets.List(ctx, metav1.ListOptions{LabelSelector: tokenLabel})
	if err != nil {
		return err
	}
	for _, secret := range ours.Items {
		if slices.Contains(live, secret.Name) {
			continue
		}
		if err := secrets.Delete(ctx, secret.Name, *metav1.NewPreconditionDeleteOptions(string(secret.UID))); err != nil && !apierrors.IsNotFound(err) {
			return err
		}
	}
	return c.folder.changeTokens(func(issued map[string]issuedToken) {
		maps.DeleteFunc(issued, func(id string, _ issuedToken) bool { return !slices.Contains(declared, id) })
	})
}

func tokenSecret(token clusterspec.BootstrapToken, issued issuedToken) *coreapply.SecretApplyConfiguration {
	id, _ := token.Split()
	data := map[string][]byte{}
	for key, value := range map[string]string{
		"token-id": id, "token-secret": issued.Secret, "description": token.Description,
		"expiration":        issued.Expires.Format(time.RFC3339),
		"auth-extra-groups": strings.Join(token.Groups, ","),
		// Signing lets a machine that holds the token trust cluster-info.
		"usage-bootstrap-authentication": "true", "usage-bootstrap-signing": "true",
	} {
		if value != "" {
			data[key] = []byte(value)
		}
	}
	return coreapply.Secret("bootstrap-token-"+id, metav1.NamespaceSystem).
		WithLabels(map[string]string{tokenLabel: ""}).WithType(v1.SecretTypeBootstrapToken).WithData(data)
}
