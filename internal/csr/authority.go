package csr

import (
	"crypto"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"slices"
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"
	"k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"
)

const (
	// clockSkew is how far a certificate is backdated, for clocks that run behind.
	clockSkew = 5 * time.Minute
	// shortLife is the lifetime below which the backdating comes on top of it.
	shortLife = 8 * time.Hour
	// leastRequest is the shortest lifetime that a request can ask for.
	leastRequest = 10 * time.Minute
)

// Authority is a certificate authority with its private key.
type Authority struct {
	certificate *x509.Certificate
	key         crypto.Signer
}

// ParseAuthority reads PEM. Of several certificates it takes the key's, and of those the
// last to expire, so a file may hold a chain or be in the middle of a rotation.
func ParseAuthority(certificatesPEM, keyPEM []byte) (*Authority, error) {
	certificates, err := cert.ParseCertsPEM(certificatesPEM)
	if err != nil {
		return nil, fmt.Errorf("the certificate file must hold the authority's certificate in PEM form: %w", err)
	}
	parsed, _ := keyutil.ParsePrivateKeyPEM(keyPEM) // Nil if there is none.
	key, ok := parsed.(crypto.Signer)
	if !ok {
		return nil, errors.New("the key file must hold an RSA, ECDSA or Ed25519 private key in PEM form, with no passphrase")
	}
	public := key.Public().(interface{ Equal(crypto.PublicKey) bool })
	own := slices.DeleteFunc(certificates, func(c *x509.Certificate) bool { return !public.Equal(c.PublicKey) })
	if len(own) == 0 {
		return nil, errors.New("the key belongs to no certificate in the file: give the two halves of one authority")
	}
	if own = slices.DeleteFunc(own, cannotSign); len(own) == 0 {
		return nil, errors.New("the certificate may not sign others: give an authority's, with CA:TRUE, and with keyCertSign if it lists key usages")
	}
	latest := slices.MaxFunc(own, func(a, b *x509.Certificate) int { return a.NotAfter.Compare(b.NotAfter) })
	return &Authority{certificate: latest, key: key}, nil
}

// cannotSign is the verifier's rule, from RFC 5280. Certificates before version 3 have no extensions to judge by.
func cannotSign(c *x509.Certificate) bool {
	return c.Version == 3 && !c.IsCA || c.KeyUsage != 0 && c.KeyUsage&x509.KeyUsageCertSign == 0
}

// Issue returns a certificate in PEM for what Admit returned. It takes only the key, the
// standard parts of the subject and the alternative names from it, so no extension is passed on.
func (a *Authority) Issue(asked *x509.CertificateRequest, spec *certificatesv1.CertificateSigningRequestSpec, longest time.Duration, now time.Time) ([]byte, error) {
	expiry := a.certificate.NotAfter
	if !now.Before(expiry) {
		return nil, fmt.Errorf("the authority's certificate expired at %s: renew it", expiry.UTC().Format(time.RFC3339))
	}
	template := &x509.Certificate{
		// The parsed subject is the one that was judged. The raw one could have a second common name.
		Subject:               asked.Subject,
		DNSNames:              asked.DNSNames,
		IPAddresses:           asked.IPAddresses,
		EmailAddresses:        asked.EmailAddresses,
		URIs:                  asked.URIs,
		BasicConstraintsValid: true,
		NotBefore:             now.Add(-clockSkew),
		NotAfter:              now.Add(remainingLife(spec.ExpirationSeconds, longest)),
	}
	if template.NotAfter.After(expiry) {
		template.NotAfter = expiry
	}
	var err error
	if template.KeyUsage, template.ExtKeyUsage, err = translateUsages(spec.Usages); err != nil {
		return nil, err
	}
	// With no serial number in the template, a random one is made.
	der, err := x509.CreateCertificate(rand.Reader, template, a.certificate, asked.PublicKey, a.key)
	if err != nil {
		return nil, err
	}
	return pem.EncodeToMemory(&pem.Block{Type: cert.CertificateBlockType, Bytes: der}), nil
}

// remainingLife is counted from the moment of signing.
func remainingLife(requestedSeconds *int32, longest time.Duration) time.Duration {
	life := longest
	if requestedSeconds != nil {
		life = min(max(time.Duration(*requestedSeconds)*time.Second, leastRequest), longest)
	}
	if life < shortLife {
		return life
	}
	return life - clockSkew
}
