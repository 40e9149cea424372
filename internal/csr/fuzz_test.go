package csr

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"slices"
	"strings"
	"testing"

	certificatesv1 "k8s.io/api/certificates/v1"
)

// fixedKey is the same in every process, so that a saved input means the same.
var fixedKey = ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))

// An authority that is accepted issues certificates that the API server's verifier takes for its own.
func FuzzParseAuthority(f *testing.F) {
	for _, template := range []x509.Certificate{
		{BasicConstraintsValid: true, IsCA: true},
		{BasicConstraintsValid: true, IsCA: true, KeyUsage: x509.KeyUsageCertSign},
		{BasicConstraintsValid: true, IsCA: true, KeyUsage: x509.KeyUsageCRLSign},
		{BasicConstraintsValid: true},
		{},
	} {
		template.NotAfter = now.Add(year)
		f.Add(firstCertificate(certify(fixedKey, template)).Raw)
	}
	key, spec := keyPEM(fixedKey), specOf(APIServerClient, x509.CertificateRequest{}, usages{"client auth"})
	asked := must(Admit(spec))
	f.Fuzz(func(t *testing.T, der []byte) {
		authority, err := ParseAuthority(encode("CERTIFICATE", der), key)
		if err != nil {
			return
		}
		parent := must(x509.ParseCertificate(der))
		text, err := authority.Issue(asked, spec, year, now)
		if (err == nil) != now.Before(parent.NotAfter) {
			t.Fatalf("under an authority that ends at %s: %v", parent.NotAfter, err)
		} else if err != nil {
			return
		}
		issued := firstCertificate(text)
		if err := issued.CheckSignatureFrom(parent); err != nil || issued.NotAfter.After(parent.NotAfter) {
			t.Fatalf("it ends at %s, under one that ends at %s: %v", issued.NotAfter, parent.NotAfter, err)
		}
	})
}

// Whatever a kubelet's request holds, its certificate is a node's and nothing more. The
// request is signed here, since no input would otherwise get past that check.
func FuzzAKubeletsRequest(f *testing.F) {
	node := pkix.Name{CommonName: "system:node:a", Organization: []string{"system:nodes"}}
	twoNames := slices.Concat(pkix.Name{CommonName: "admin"}.ToRDNSequence(), node.ToRDNSequence())
	admin := pkix.Name{CommonName: node.CommonName, Organization: []string{"system:nodes", "system:masters"}}
	// These end the object identifiers of basic constraints and of alternative names.
	const constraints, names = byte(19), byte(17)
	for _, subject := range []pkix.RDNSequence{node.ToRDNSequence(), twoNames, admin.ToRDNSequence()} {
		raw := must(asn1.Marshal(subject))
		f.Add(raw, constraints, []byte{0x30, 3, 1, 1, 0xff}, "client auth,digital signature")
		f.Add(raw, constraints, []byte{0x30, 0}, "client auth,digital signature,cert sign")
		f.Add(raw, names, []byte{0x30, 3, 0x82, 1, 'a'}, "client auth,digital signature,key encipherment")
	}
	authority := authorityUntil(now.Add(year))
	f.Fuzz(func(t *testing.T, subject []byte, extension byte, value []byte, usageList string) {
		der, err := x509.CreateCertificateRequest(rand.Reader, &x509.CertificateRequest{
			RawSubject: subject, ExtraExtensions: []pkix.Extension{{Id: asn1.ObjectIdentifier{2, 5, 29, int(extension)}, Value: value}},
		}, fixedKey)
		if err != nil {
			return
		}
		spec := &certificatesv1.CertificateSigningRequestSpec{SignerName: KubeletClient, Request: encode("CERTIFICATE REQUEST", der)}
		for usage := range strings.SplitSeq(usageList, ",") {
			spec.Usages = append(spec.Usages, certificatesv1.KeyUsage(usage))
		}
		judged, err := Admit(spec)
		if err != nil {
			return
		}
		got := firstCertificate(must(authority.Issue(judged, spec, year, now)))
		if got.Subject.CommonName != judged.Subject.CommonName || !strings.HasPrefix(got.Subject.CommonName, "system:node:") ||
			!slices.Equal(got.Subject.Organization, node.Organization) {
			t.Fatalf("it is for %v", got.Subject.Names)
		}
		if got.IsCA || len(got.DNSNames)+len(got.IPAddresses)+len(got.EmailAddresses)+len(got.URIs) > 0 ||
			got.KeyUsage&^x509.KeyUsageKeyEncipherment != x509.KeyUsageDigitalSignature ||
			!slices.Equal(got.ExtKeyUsage, []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}) {
			t.Fatalf("it has the extensions %v", got.Extensions)
		}
	})
}
