package pki_test

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tropopause/tropopause/internal/pki"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func TestCertificatesServeOnlyTheirPurpose(t *testing.T) {
	dir := t.TempDir()
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(must(pki.OpenAuthority(dir, "ca")).Cert)
	reopened := must(pki.OpenAuthority(dir, "ca"))
	client, server := must(reopened.Client("jane")), must(reopened.Server("api", "127.0.0.1", "localhost"))
	stranger := must(must(pki.OpenAuthority(dir, "other")).Client("jane"))

	for name, test := range map[string]struct {
		pair  pki.Pair
		usage x509.ExtKeyUsage
		host  string
		valid bool
	}{
		"client":            {client, x509.ExtKeyUsageClientAuth, "", true},
		"server by address": {server, x509.ExtKeyUsageServerAuth, "127.0.0.1", true},
		"server by name":    {server, x509.ExtKeyUsageServerAuth, "localhost", true},
		"another host":      {server, x509.ExtKeyUsageServerAuth, "127.0.0.2", false},
		"server as client":  {server, x509.ExtKeyUsageClientAuth, "", false},
		"client as server":  {client, x509.ExtKeyUsageServerAuth, "", false},
		"another authority": {stranger, x509.ExtKeyUsageClientAuth, "", false},
	} {
		leaf := must(tls.X509KeyPair(test.pair.Cert, test.pair.Key)).Leaf
		_, err := leaf.Verify(x509.VerifyOptions{Roots: roots, DNSName: test.host, KeyUsages: []x509.ExtKeyUsage{test.usage}})
		if (err == nil) != test.valid {
			t.Errorf("%s: got %v, want valid=%t", name, err, test.valid)
		}
	}
	for _, entry := range must(os.ReadDir(dir)) {
		if mode := must(entry.Info()).Mode(); mode != 0o600 {
			t.Errorf("%s has mode %v", entry.Name(), mode)
		}
	}
}

func TestDamagedKeysAreReportedAndKept(t *testing.T) {
	for file, open := range map[string]func(dir string) error{
		"ca.pem": func(dir string) error { _, err := pki.OpenAuthority(dir, "ca"); return err },
		"sa.key": func(dir string) error { return pki.EnsureKey(filepath.Join(dir, "sa.key")) },
	} {
		dir := t.TempDir()
		path := filepath.Join(dir, file)
		if err := open(dir); err != nil {
			t.Fatal(err)
		}
		half := must(os.ReadFile(path))[:100]
		if err := os.WriteFile(path, half, 0o600); err != nil {
			t.Fatal(err)
		}
		if err := open(dir); err == nil || !strings.Contains(err.Error(), path+" is damaged") {
			t.Errorf("%s: got %v", file, err)
		}
		if !bytes.Equal(must(os.ReadFile(path)), half) {
			t.Errorf("%s was replaced", file)
		}
	}
}
