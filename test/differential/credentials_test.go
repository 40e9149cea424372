package differential

import (
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"path/filepath"
	"strings"

	"k8s.io/client-go/util/cert"
)

// bootstrapScenario owns objects that can only be in the system's namespaces.
const bootstrapScenario = "bootstrap-tokens"

func isForBootstrap(name string) bool {
	return name == "cluster-info" || strings.HasPrefix(name, "bootstrap-token-")
}

func (c *cluster) credentialFlags() []string {
	ca := c.ControlPlane.CAFile()
	return []string{
		"--cluster-signing-cert-file=" + ca, "--cluster-signing-key-file=" + filepath.Join(filepath.Dir(ca), "ca.pem"),
		"--service-account-private-key-file=" + c.ControlPlane.ServiceAccountKeyFile(),
		// A Secret's age cannot be forged, so the period is one that any has outlived.
		"--legacy-service-account-token-clean-up-period=1ns",
	}
}

// decodeCredentials replaces, in place, what each cluster signs with its own keys by what it says.
func decodeCredentials(o object) object {
	switch text(o, "kind") {
	case "CertificateSigningRequest":
		// This has a digest of the requester's own certificate.
		delete(fieldAs[object](o, "spec"), "extra")
		if issued, err := cert.ParseCertsPEM(fromBase64(text(o, "status.certificate"))); err == nil {
			fieldAs[object](o, "status")["certificate"] = describeCertificate(issued[0])
		}
	case "Secret":
		data := fieldAs[object](o, "data")
		for key, value := range data {
			data[key] = string(fromBase64(value.(string)))
		}
		if parts := strings.Split(text(data, "token"), "."); len(parts) == 3 {
			header := tokenPart(parts[0])
			header["kid"] = len(text(header, "kid"))
			data["token"] = object{"header": header, "claims": tokenPart(parts[1])}
		}
	}
	return o
}

func describeCertificate(c *x509.Certificate) object {
	var extensions []any
	for _, e := range c.Extensions {
		// The authority's key identifier is the only one that differs between clusters.
		if e.Id.String() == "2.5.29.35" {
			e.Value = nil
		}
		extensions = append(extensions, fmt.Sprintf("%s %t %x", e.Id, e.Critical, e.Value))
	}
	return object{
		"subject": fmt.Sprint(c.Subject.Names), "issuer": c.Issuer.String(), "key": fmt.Sprintf("%x", c.RawSubjectPublicKeyInfo),
		"algorithm": c.SignatureAlgorithm.String(), "lifetime": c.NotAfter.Sub(c.NotBefore).String(), "extensions": extensions,
	}
}

func fromBase64(s string) []byte {
	decoded, _ := base64.StdEncoding.DecodeString(s) // It came from the API server.
	return decoded
}

func tokenPart(s string) object {
	part := object{}
	decoded, _ := base64.RawURLEncoding.DecodeString(s)
	if err := json.Unmarshal(decoded, &part); err != nil {
		part["unreadable"] = s
	}
	return part
}
