// Package csr holds the rules for CertificateSigningRequests: what each built-in
// signer accepts, what it issues, and how long a request is kept.
package csr

import (
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"slices"
	"strings"

	certificatesv1 "k8s.io/api/certificates/v1"
	"k8s.io/apiserver/pkg/authentication/user"
)

// The built-in signers.
const (
	APIServerClient = certificatesv1.KubeAPIServerClientSignerName
	KubeletClient   = certificatesv1.KubeAPIServerClientKubeletSignerName
	KubeletServing  = certificatesv1.KubeletServingSignerName
	// LegacyUnknown is only on requests that were made through the v1beta1 API.
	LegacyUnknown = "kubernetes.io/legacy-unknown"
)

const nodePrefix = "system:node:"

// Has reports whether the request has a condition of one of these types. The API
// server lets none of the three known ones be false, or be removed.
func Has(request *certificatesv1.CertificateSigningRequest, types ...certificatesv1.RequestConditionType) bool {
	return slices.ContainsFunc(request.Status.Conditions, func(c certificatesv1.CertificateSigningRequestCondition) bool {
		return slices.Contains(types, c.Type)
	})
}

// Admit returns what a request asks for, or the reason why its signer never grants that.
func Admit(spec *certificatesv1.CertificateSigningRequestSpec) (*x509.CertificateRequest, error) {
	block, _ := pem.Decode(spec.Request)
	if block == nil || block.Type != "CERTIFICATE REQUEST" {
		return nil, errors.New("spec.request must be a PEM block of type CERTIFICATE REQUEST")
	}
	asked, err := x509.ParseCertificateRequest(block.Bytes)
	if err != nil {
		return nil, fmt.Errorf("spec.request is damaged: %w", err)
	}
	if err := checkPolicy(spec.SignerName, asked, spec.Usages); err != nil {
		return nil, fmt.Errorf("for %s, %w", spec.SignerName, err)
	}
	if err := asked.CheckSignature(); err != nil {
		return nil, fmt.Errorf("spec.request must be signed with its own key: %w", err)
	}
	return asked, nil
}

func checkPolicy(signer string, asked *x509.CertificateRequest, usages []certificatesv1.KeyUsage) error {
	hasHost := len(asked.DNSNames)+len(asked.IPAddresses) > 0
	switch signer {
	case LegacyUnknown:
		_, _, err := translateUsages(usages)
		return err
	case APIServerClient:
		return checkUsages(usages, certificatesv1.UsageClientAuth)
	case KubeletClient:
		if hasHost {
			return errors.New("spec.request must have no DNS name or IP address")
		}
		return checkKubelet(asked, usages, certificatesv1.UsageClientAuth)
	case KubeletServing:
		if !hasHost {
			return errors.New("spec.request must have a DNS name or an IP address")
		}
		return checkKubelet(asked, usages, certificatesv1.UsageServerAuth)
	}
	return errors.New("there is no built-in signer")
}

func checkKubelet(asked *x509.CertificateRequest, usages []certificatesv1.KeyUsage, purpose certificatesv1.KeyUsage) error {
	switch {
	case !slices.Equal(asked.Subject.Organization, []string{user.NodesGroup}):
		return fmt.Errorf("the only organization in spec.request must be %s", user.NodesGroup)
	case !strings.HasPrefix(asked.Subject.CommonName, nodePrefix):
		return fmt.Errorf("the common name in spec.request must begin with %q", nodePrefix)
	case len(asked.EmailAddresses)+len(asked.URIs) > 0:
		return errors.New("spec.request must have no email address or URI")
	}
	return checkUsages(usages, purpose, certificatesv1.UsageDigitalSignature)
}

// checkUsages allows the required usages, and the two that TLS may need of a key.
func checkUsages(usages []certificatesv1.KeyUsage, required ...certificatesv1.KeyUsage) error {
	for _, usage := range required {
		if !slices.Contains(usages, usage) {
			return fmt.Errorf("spec.usages must have %q", usage)
		}
	}
	for _, usage := range usages {
		if !slices.Contains(required, usage) && usage != certificatesv1.UsageDigitalSignature && usage != certificatesv1.UsageKeyEncipherment {
			return fmt.Errorf("spec.usages must not have %q", usage)
		}
	}
	return nil
}
