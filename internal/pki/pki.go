// Package pki makes and keeps the keys and certificates of a local cluster.
package pki

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"time"

	"k8s.io/client-go/util/keyutil"
)

const (
	lifetime  = 10 * 365 * 24 * time.Hour
	clockSkew = time.Hour
)

// Pair is a certificate and its private key, in PEM.
type Pair struct{ Cert, Key []byte }

// Write stores the pair as NAME.crt and NAME.key, for their owner alone.
func (p Pair) Write(dir, name string) (certFile, keyFile string, err error) {
	certFile, keyFile = filepath.Join(dir, name+".crt"), filepath.Join(dir, name+".key")
	if err := WriteSecret(keyFile, p.Key); err != nil {
		return "", "", err
	}
	return certFile, keyFile, WriteSecret(certFile, p.Cert)
}

// Authority is a certificate authority.
type Authority struct {
	// Cert is the authority's certificate in PEM, and CertFile holds it.
	Cert     []byte
	CertFile string
	signer   tls.Certificate
}

// OpenAuthority loads the authority of that name from dir, or creates it.
func OpenAuthority(dir, name string) (*Authority, error) {
	// One file holds both halves, so that a kill cannot part them.
	path := filepath.Join(dir, name+".pem")
	data, err := ReadOrCreate(path, func() ([]byte, error) {
		pair, err := issue(&x509.Certificate{
			Subject:               pkix.Name{CommonName: "tropopause-" + name},
			IsCA:                  true,
			BasicConstraintsValid: true,
			KeyUsage:              x509.KeyUsageCertSign,
		}, nil)
		return append(pair.Cert, pair.Key...), err
	})
	if err != nil {
		return nil, err
	}
	signer, err := tls.X509KeyPair(data, data)
	if err != nil {
		return nil, fmt.Errorf("%s is damaged; remove it to get a new authority: %w", path, err)
	}
	a := &Authority{Cert: encodeCert(signer.Leaf.Raw), CertFile: filepath.Join(dir, name+".crt"), signer: signer}
	return a, WriteSecret(a.CertFile, a.Cert)
}

// Client issues a certificate that Kubernetes reads as that user and groups.
func (a *Authority) Client(user string, groups ...string) (Pair, error) {
	return issue(&x509.Certificate{
		Subject:     pkix.Name{CommonName: user, Organization: groups},
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	}, &a.signer)
}

// Server issues a serving certificate for DNS names and IP addresses.
func (a *Authority) Server(name string, hosts ...string) (Pair, error) {
	return a.forHosts(name, hosts, x509.ExtKeyUsageServerAuth)
}

// Peer issues a serving certificate that is a client's too.
func (a *Authority) Peer(name string, hosts ...string) (Pair, error) {
	return a.forHosts(name, hosts, x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth)
}

func (a *Authority) forHosts(name string, hosts []string, usages ...x509.ExtKeyUsage) (Pair, error) {
	template := &x509.Certificate{Subject: pkix.Name{CommonName: name}, ExtKeyUsage: usages}
	for _, host := range hosts {
		if ip := net.ParseIP(host); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else {
			template.DNSNames = append(template.DNSNames, host)
		}
	}
	return issue(template, &a.signer)
}

// EnsureKey creates a private key at path, unless there is one.
func EnsureKey(path string) error {
	data, err := ReadOrCreate(path, keyutil.MakeEllipticPrivateKeyPEM)
	if err != nil {
		return err
	}
	if _, err := keyutil.ParsePrivateKeyPEM(data); err != nil {
		return fmt.Errorf("%s is damaged; remove it to get a new key: %w", path, err)
	}
	return nil
}

// issue signs a certificate for a new key. With no signer it signs itself.
func issue(template *x509.Certificate, signer *tls.Certificate) (Pair, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return Pair{}, fmt.Errorf("generate a key: %w", err)
	}
	template.NotBefore, template.NotAfter = time.Now().Add(-clockSkew), time.Now().Add(lifetime)
	template.KeyUsage |= x509.KeyUsageDigitalSignature
	if signer == nil {
		signer = &tls.Certificate{Leaf: template, PrivateKey: key}
	}
	der, err := x509.CreateCertificate(rand.Reader, template, signer.Leaf, key.Public(), signer.PrivateKey)
	if err != nil {
		return Pair{}, fmt.Errorf("sign a certificate for %q: %w", template.Subject.CommonName, err)
	}
	keyPEM, err := keyutil.MarshalPrivateKeyToPEM(key)
	return Pair{Cert: encodeCert(der), Key: keyPEM}, err
}

func encodeCert(der []byte) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
}

// ReadOrCreate returns a file's content, which it first writes, for its owner alone, if there is none.
func ReadOrCreate(path string, create func() ([]byte, error)) ([]byte, error) {
	data, err := os.ReadFile(path)
	if !errors.Is(err, fs.ErrNotExist) {
		return data, err
	}
	if data, err = create(); err != nil {
		return nil, err
	}
	return data, WriteDurably(path, data)
}

// WriteSecret replaces a file in one step with one that only its owner can read.
func WriteSecret(path string, data []byte) error { return replace(path, data, false) }

// WriteDurably is WriteSecret for what cannot be made again, and so must survive a power cut.
func WriteDurably(path string, data []byte) error {
	if err := replace(path, data, true); err != nil {
		return err
	}
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

func replace(path string, data []byte, durable bool) error {
	file, err := os.CreateTemp(filepath.Dir(path), "."+filepath.Base(path)+"-*")
	if err != nil {
		return fmt.Errorf("write %s: %w", path, err)
	}
	if _, err = file.Write(data); err == nil && durable {
		err = file.Sync()
	}
	if err = errors.Join(err, file.Close()); err == nil {
		err = os.Rename(file.Name(), path)
	}
	if err != nil {
		_ = os.Remove(file.Name())
		return fmt.Errorf("write %s: %w", path, err)
	}
	return nil
}
