package access

import (
	"context"
	"fmt"
	"time"

	"golang.org/x/oauth2"
	authenticationv1 "k8s.io/api/authentication/v1"
	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/tropopause/tropopause/internal/live"
)

const tokenLifetime = time.Hour

// tokenError does not wrap its cause. A caller would take the account's
// "not found" for that of the object it asked about.
type tokenError struct {
	message string
	refused bool
}

func (e *tokenError) Error() string { return e.message }

// tokenSource mints tokens for one service account. The stock client builder
// does too, but it hides the server's reason and needs to read the account.
type tokenSource struct {
	accounts corev1client.ServiceAccountInterface
	name     string
	lifetime context.Context // oauth2.TokenSource passes none
}

func (s *tokenSource) Token() (*oauth2.Token, error) {
	ctx, cancel := context.WithTimeout(s.lifetime, requestTimeout)
	defer cancel()
	token, err := s.mint(ctx)
	if live.Gone(err) {
		// The accounts behind the built-in roles exist only once a manager has made them.
		_, err = s.accounts.Create(ctx, &v1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: s.name}}, metav1.CreateOptions{})
		if err == nil || apierrors.IsAlreadyExists(err) {
			token, err = s.mint(ctx)
		} else {
			err = fmt.Errorf("it does not exist and cannot be created: %w", err)
		}
	}
	if err != nil {
		return nil, &tokenError{
			message: fmt.Sprintf("no token for service account %s: %v", s.name, err),
			refused: apierrors.IsForbidden(err) || live.Gone(err),
		}
	}
	return token, nil
}

func (s *tokenSource) mint(ctx context.Context) (*oauth2.Token, error) {
	granted, err := s.accounts.CreateToken(ctx, s.name, &authenticationv1.TokenRequest{
		Spec: authenticationv1.TokenRequestSpec{ExpirationSeconds: new(int64(tokenLifetime.Seconds()))},
	}, metav1.CreateOptions{})
	if err != nil {
		return nil, err
	}
	// The server may shorten the lifetime. Counting from now keeps clock skew out of it.
	lifetime := tokenLifetime
	if seconds := granted.Spec.ExpirationSeconds; seconds != nil {
		lifetime = time.Duration(*seconds) * time.Second
	}
	return &oauth2.Token{AccessToken: granted.Status.Token, TokenType: "Bearer", Expiry: time.Now().Add(lifetime * 4 / 5)}, nil
}
