package csr

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"encoding/pem"
	"maps"
	"net"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"
	"pgregory.net/rapid"

	"github.com/tropopause/tropopause/internal/proptest"
)

const year = 365 * 24 * time.Hour

var (
	now     = time.Date(2030, 1, 2, 3, 4, 5, 0, time.UTC)
	someKey = newKey()
)

type usages = []certificatesv1.KeyUsage

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func newKey() crypto.Signer { return must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader)) }

func encode(kind string, der []byte) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der})
}

func keyPEM(key crypto.Signer) []byte {
	return encode("PRIVATE KEY", must(x509.MarshalPKCS8PrivateKey(key)))
}

func selfSigned(key crypto.Signer, isCA bool, from, until time.Time) []byte {
	return certify(key, x509.Certificate{BasicConstraintsValid: true, IsCA: isCA, NotBefore: from, NotAfter: until})
}

func certify(key crypto.Signer, template x509.Certificate) []byte {
	template.Subject.CommonName = "ca"
	return encode("CERTIFICATE", must(x509.CreateCertificate(rand.Reader, &template, &template, key.Public(), key)))
}

func authorityUntil(expiry time.Time) *Authority {
	return must(ParseAuthority(selfSigned(someKey, true, now.Add(-year), expiry), keyPEM(someKey)))
}

func specOf(signer string, asked x509.CertificateRequest, usages usages) *certificatesv1.CertificateSigningRequestSpec {
	request := encode("CERTIFICATE REQUEST", must(x509.CreateCertificateRequest(rand.Reader, &asked, someKey)))
	return &certificatesv1.CertificateSigningRequestSpec{SignerName: signer, Request: request, Usages: usages}
}

func TestWhatEachSignerAdmits(t *testing.T) {
	type asked = x509.CertificateRequest
	named := func(name string, groups ...string) pkix.Name {
		return pkix.Name{CommonName: name, Organization: groups}
	}
	node, hosts, uris := named("system:node:a", "system:nodes"), []string{"a"}, []*url.URL{{Scheme: "spiffe", Host: "a"}}
	client, server := usages{"digital signature", "client auth"}, usages{"digital signature", "server auth"}
	for i, tc := range []struct {
		signer  string
		asked   asked
		usages  usages
		refusal string
	}{
		{KubeletClient, asked{Subject: node}, client, ""},
		{KubeletClient, asked{Subject: node}, append(client, "key encipherment"), ""},
		{KubeletClient, asked{Subject: node}, client[1:], `must have "digital signature"`},
		{KubeletClient, asked{Subject: node}, append(client, "server auth"), `must not have "server auth"`},
		{KubeletClient, asked{Subject: named("system:node:a", "system:nodes", "system:masters")}, client, "only organization"},
		{KubeletClient, asked{Subject: named("system:node:a")}, client, "only organization"},
		{KubeletClient, asked{Subject: named("admin", "system:nodes")}, client, "common name"},
		{KubeletClient, asked{Subject: node, DNSNames: hosts}, client, "no DNS name"},
		{KubeletClient, asked{Subject: node, IPAddresses: []net.IP{net.IPv6loopback}}, client, "no DNS name or IP"},
		{KubeletClient, asked{Subject: node, EmailAddresses: []string{"a@example.com"}}, client, "no email"},
		{KubeletServing, asked{Subject: node, DNSNames: hosts}, server, ""},
		{KubeletServing, asked{Subject: node, IPAddresses: []net.IP{net.IPv6loopback}}, server, ""},
		{KubeletServing, asked{Subject: node}, server, "must have a DNS name"},
		{KubeletServing, asked{Subject: node, DNSNames: hosts, URIs: uris}, server, "or URI"},
		{KubeletServing, asked{Subject: node, DNSNames: hosts}, client, `must have "server auth"`},
		{KubeletServing, asked{Subject: named("web"), DNSNames: hosts}, server, "only organization"},
		{APIServerClient, asked{Subject: named("jane", "dev"), URIs: uris}, client[1:], ""},
		{APIServerClient, asked{Subject: named("jane")}, client[:1], `must have "client auth"`},
		{APIServerClient, asked{Subject: named("jane")}, append(client, "cert sign"), `must not have "cert sign"`},
		{LegacyUnknown, asked{DNSNames: hosts}, usages{"s/mime", "crl sign"}, ""},
		{LegacyUnknown, asked{}, usages{"flying"}, "unknown"},
		{"example.com/other", asked{Subject: node}, client, "no built-in signer"},
	} {
		_, err := Admit(specOf(tc.signer, tc.asked, tc.usages))
		if (err == nil) != (tc.refusal == "") || err != nil && !strings.Contains(err.Error(), tc.refusal) {
			t.Errorf("case %d, for %s: got %v, want %q", i, tc.signer, err, tc.refusal)
		}
	}
}

func TestADamagedRequestIsNeverAdmittedAsAnother(t *testing.T) {
	spec := specOf(APIServerClient, x509.CertificateRequest{Subject: pkix.Name{CommonName: "jane"}}, usages{"client auth"})
	block, _ := pem.Decode(spec.Request)
	sound := must(Admit(spec))
	proptest.Check(t, func(t *rapid.T) {
		der := slices.Clone(block.Bytes)
		der[rapid.IntRange(0, len(der)-1).Draw(t, "at")] ^= rapid.ByteMin(1).Draw(t, "bits")
		spec.Request = encode(block.Type, der)
		if got, err := Admit(spec); err == nil && !slices.Equal(got.RawTBSCertificateRequest, sound.RawTBSCertificateRequest) {
			t.Fatalf("admitted %v", got.Subject)
		}
	})
}

func TestLifetimes(t *testing.T) {
	for name, tc := range map[string]struct {
		seconds                  *int32
		longest, authority, want time.Duration
	}{
		"the backdating is part of a long life": {nil, year, 2 * year, year - 5*time.Minute},
		"and of exactly eight hours":            {new(int32(8 * 3600)), year, year, 8*time.Hour - 5*time.Minute},
		"but not of a short one":                {new(int32(3600)), year, year, time.Hour},
		"more than the flag allows":             {new(int32(1<<31 - 1)), time.Hour, year, time.Hour},
		"less than the least":                   {new(int32(1)), year, year, 10 * time.Minute},
		"a flag below the least":                {new(int32(600)), time.Minute, year, time.Minute},
		"an authority that ends sooner":         {nil, year, time.Hour, time.Hour},
	} {
		spec := specOf(LegacyUnknown, x509.CertificateRequest{}, nil)
		spec.ExpirationSeconds = tc.seconds
		got := firstCertificate(must(authorityUntil(now.Add(tc.authority)).Issue(must(Admit(spec)), spec, tc.longest, now)))
		if got.NotAfter.Sub(now) != tc.want || now.Sub(got.NotBefore) != 5*time.Minute {
			t.Errorf("%s: from %s to %s", name, got.NotBefore, got.NotAfter)
		}
	}
}

func TestACertificateHasWhatWasJudgedAndNoMore(t *testing.T) {
	commonName, userID := asn1.ObjectIdentifier{2, 5, 4, 3}, asn1.ObjectIdentifier{1, 3, 6, 1, 4, 1, 57683, 2}
	beAnAuthority := pkix.Extension{Id: asn1.ObjectIdentifier{2, 5, 29, 19}, Critical: true, Value: []byte{0x30, 3, 1, 1, 0xff}}
	known := slices.Concat(slices.Sorted(maps.Keys(keyUsages)), slices.Sorted(maps.Keys(purposes)))
	authority, serials := authorityUntil(now.Add(year)), map[string]bool{}
	proptest.Check(t, func(t *rapid.T) {
		name := rapid.StringMatching(`[a-z]{1,8}`)
		asked := x509.CertificateRequest{
			Subject: pkix.Name{Organization: rapid.SliceOfN(name, 0, 3).Draw(t, "groups"), ExtraNames: []pkix.AttributeTypeAndValue{
				{Type: commonName, Value: "admin"}, {Type: commonName, Value: name.Draw(t, "name")}, {Type: userID, Value: "0"},
			}},
			DNSNames:        rapid.SliceOfN(name, 0, 3).Draw(t, "hosts"),
			ExtraExtensions: []pkix.Extension{beAnAuthority},
		}
		spec := specOf(LegacyUnknown, asked, rapid.SliceOfN(rapid.SampledFrom(known), 0, 5).Draw(t, "usages"))
		judged := must(Admit(spec))
		got := firstCertificate(must(authority.Issue(judged, spec, year, now)))
		if err := got.CheckSignatureFrom(authority.certificate); err != nil || got.IsCA || serials[got.SerialNumber.String()] {
			t.Fatalf("signature: %v, authority: %t, serial: %s", err, got.IsCA, got.SerialNumber)
		}
		serials[got.SerialNumber.String()] = true
		if got.Subject.CommonName != judged.Subject.CommonName || len(got.Subject.Names) != 1+len(asked.Subject.Organization) ||
			!slices.Equal(got.Subject.Organization, judged.Subject.Organization) || !slices.Equal(got.DNSNames, asked.DNSNames) {
			t.Fatalf("it is for %v and %v", got.Subject.Names, got.DNSNames)
		}
		if slices.Contains(got.ExtKeyUsage, x509.ExtKeyUsageClientAuth) != slices.Contains(spec.Usages, "client auth") ||
			(got.KeyUsage&x509.KeyUsageCertSign != 0) != slices.Contains(spec.Usages, "cert sign") {
			t.Fatalf("its usages are %v and %v", got.KeyUsage, got.ExtKeyUsage)
		}
	})
}

// versionOne is what older releases of openssl x509 -req write. The signature is left stale, as nobody checks a root's.
func versionOne(text []byte) []byte {
	var parts struct {
		Signed               []asn1.RawValue
		Algorithm, Signature asn1.RawValue
	}
	must(asn1.Unmarshal(firstCertificate(text).Raw, &parts))
	// The version is first, and the extensions are last.
	parts.Signed = parts.Signed[1 : len(parts.Signed)-1]
	return encode("CERTIFICATE", must(asn1.Marshal(parts)))
}

func TestTheFilesOfAnAuthority(t *testing.T) {
	ca := func(key crypto.Signer, life time.Duration) []byte { return selfSigned(key, true, now, now.Add(life)) }
	rsaKey, edKey := must(rsa.GenerateKey(rand.Reader, 1024)), ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))
	own, key, leaf := ca(someKey, time.Hour), keyPEM(someKey), selfSigned(someKey, false, now, now.Add(year))
	unconstrained := certify(someKey, x509.Certificate{NotAfter: now.Add(year)})
	wrongUsage := certify(someKey, x509.Certificate{BasicConstraintsValid: true, IsCA: true, KeyUsage: x509.KeyUsageDigitalSignature, NotAfter: now.Add(year)})
	for name, tc := range map[string]struct {
		certificates, key []byte
		problem           string
	}{
		"RSA, as kubeadm writes it":     {ca(rsaKey, time.Hour), encode("RSA PRIVATE KEY", x509.MarshalPKCS1PrivateKey(rsaKey)), ""},
		"Ed25519":                       {ca(edKey, time.Hour), keyPEM(edKey), ""},
		"one file for both":             {slices.Concat(key, own), slices.Concat(own, key), ""},
		"a rotation":                    {slices.Concat(ca(newKey(), year), ca(someKey, time.Minute), own, ca(someKey, time.Second)), key, ""},
		"expired":                       {ca(someKey, 0), key, "expired at 2030-01-02T03:04:05Z"},
		"swapped":                       {key, own, "the certificate file must hold"},
		"a key cut short":               {own, key[:90], "the key file must hold"},
		"another's key":                 {own, keyPEM(newKey()), "belongs to no certificate"},
		"a leaf":                        {leaf, key, "may not sign"},
		"no basic constraints":          {unconstrained, key, "may not sign"},
		"not for signing others":        {wrongUsage, key, "may not sign"},
		"a leaf with the same key":      {slices.Concat(own, leaf), key, ""},
		"version 1, with no extensions": {versionOne(own), key, ""},
	} {
		var issued []byte
		authority, err := ParseAuthority(tc.certificates, tc.key)
		if spec := specOf(LegacyUnknown, x509.CertificateRequest{}, nil); err == nil {
			issued, err = authority.Issue(must(Admit(spec)), spec, year, now)
		}
		if (err == nil) != (tc.problem == "") || err != nil && !strings.Contains(err.Error(), tc.problem) {
			t.Errorf("%s: got %v, want %q", name, err, tc.problem)
		} else if err == nil && !firstCertificate(issued).NotAfter.Equal(now.Add(time.Hour)) {
			t.Errorf("%s: the wrong certificate was taken", name)
		}
	}
}

func TestHowLongARequestIsKept(t *testing.T) {
	issued := func(from, until time.Duration) []byte {
		return selfSigned(someKey, false, now.Add(from), now.Add(until))
	}
	for name, tc := range map[string]struct {
		conditions  string
		certificate []byte
		state       string
		want        time.Duration
	}{
		"pending":                   {"", nil, "pending", 22 * time.Hour},
		"denied":                    {"Denied", nil, "denied", time.Hour},
		"failed":                    {"Approved Failed", nil, "failed", time.Hour},
		"issued late, backdated":    {"Approved", issued(-year, year), "issued", 4 * time.Hour},
		"valid only from next year": {"Approved", issued(year, 2*year), "issued", 4 * time.Hour},
		"short-lived":               {"Approved", issued(0, time.Minute), "expired", time.Minute},
		"an unreadable answer":      {"Approved", encode("CERTIFICATE", []byte("x")), "issued", 4 * time.Hour},
		"waiting for its signer":    {conditions: "Approved"},
		"in another party's hands":  {conditions: "example.com/Reviewing"},
	} {
		request := &certificatesv1.CertificateSigningRequest{}
		request.CreationTimestamp.Time, request.Status.Certificate = now.Add(-2*time.Hour), tc.certificate
		for kind := range strings.FieldsSeq(tc.conditions) {
			condition := certificatesv1.CertificateSigningRequestCondition{Type: certificatesv1.RequestConditionType(kind)}
			condition.LastUpdateTime.Time = now
			request.Status.Conditions = append(request.Status.Conditions, condition)
		}
		if got, ends := KeptUntil(request, now.Add(3*time.Hour)); ends != (tc.state != "") || got.State != tc.state || ends && got.At.Sub(now) != tc.want {
			t.Errorf("%s: got %v, %t", name, got, ends)
		}
	}
}
