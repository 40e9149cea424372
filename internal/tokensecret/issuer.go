package tokensecret

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/rsa"
	"crypto/sha256"
	"crypto/x509"
	"encoding/base64"
	"errors"
	"fmt"

	"github.com/golang-jwt/jwt/v5"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/client-go/util/keyutil"
)

// legacyIssuer is how the API server tells these tokens from those that it issues itself.
const legacyIssuer = "kubernetes/serviceaccount"

// Issuer signs tokens that never expire. The API server accepts one while its Secret holds it.
type Issuer struct {
	key    crypto.Signer
	keyID  string
	method jwt.SigningMethod
}

// NewIssuer takes a private key in PEM.
func NewIssuer(keyPEM []byte) (*Issuer, error) {
	i := &Issuer{}
	parsed, _ := keyutil.ParsePrivateKeyPEM(keyPEM) // Nil if there is none.
	switch key := parsed.(type) {
	case *rsa.PrivateKey:
		i.key, i.method = key, jwt.SigningMethodRS256
	case *ecdsa.PrivateKey:
		methods := map[int]jwt.SigningMethod{256: jwt.SigningMethodES256, 384: jwt.SigningMethodES384, 521: jwt.SigningMethodES512}
		i.key, i.method = key, methods[key.Params().BitSize]
	}
	if i.method == nil {
		return nil, errors.New("it must hold an RSA key, or an ECDSA key on P-256, P-384 or P-521: give the private half, in PEM form and with no passphrase")
	}
	public, err := x509.MarshalPKIXPublicKey(i.key.Public())
	if err != nil {
		return nil, err
	}
	// The API server derives the same ID, and picks its key by it.
	digest := sha256.Sum256(public)
	i.keyID = base64.RawURLEncoding.EncodeToString(digest[:])
	return i, nil
}

func (i *Issuer) issue(account *v1.ServiceAccount, secret string) (string, error) {
	const claim = "kubernetes.io/serviceaccount/"
	token := jwt.NewWithClaims(i.method, jwt.MapClaims{
		"iss":                          legacyIssuer,
		"sub":                          serviceaccount.MakeUsername(account.Namespace, account.Name),
		claim + "namespace":            account.Namespace,
		claim + "secret.name":          secret,
		claim + "service-account.name": account.Name,
		claim + "service-account.uid":  account.UID,
	})
	token.Header = map[string]any{"alg": i.method.Alg(), "kid": i.keyID}
	signed, err := token.SignedString(i.key)
	if err != nil {
		return "", fmt.Errorf("signing a token: %w", err)
	}
	return signed, nil
}
