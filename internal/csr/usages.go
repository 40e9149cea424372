package csr

import (
	"crypto/x509"
	"fmt"
	"slices"

	certificatesv1 "k8s.io/api/certificates/v1"
)

var keyUsages = map[certificatesv1.KeyUsage]x509.KeyUsage{
	"cert sign":          x509.KeyUsageCertSign,
	"content commitment": x509.KeyUsageContentCommitment,
	"crl sign":           x509.KeyUsageCRLSign,
	"data encipherment":  x509.KeyUsageDataEncipherment,
	"decipher only":      x509.KeyUsageDecipherOnly,
	"digital signature":  x509.KeyUsageDigitalSignature,
	"encipher only":      x509.KeyUsageEncipherOnly,
	"key agreement":      x509.KeyUsageKeyAgreement,
	"key encipherment":   x509.KeyUsageKeyEncipherment,
	"signing":            x509.KeyUsageDigitalSignature,
}

var purposes = map[certificatesv1.KeyUsage]x509.ExtKeyUsage{
	"any":              x509.ExtKeyUsageAny,
	"client auth":      x509.ExtKeyUsageClientAuth,
	"code signing":     x509.ExtKeyUsageCodeSigning,
	"email protection": x509.ExtKeyUsageEmailProtection,
	"ipsec end system": x509.ExtKeyUsageIPSECEndSystem,
	"ipsec tunnel":     x509.ExtKeyUsageIPSECTunnel,
	"ipsec user":       x509.ExtKeyUsageIPSECUser,
	"microsoft sgc":    x509.ExtKeyUsageMicrosoftServerGatedCrypto,
	"netscape sgc":     x509.ExtKeyUsageNetscapeServerGatedCrypto,
	"ocsp signing":     x509.ExtKeyUsageOCSPSigning,
	"s/mime":           x509.ExtKeyUsageEmailProtection,
	"server auth":      x509.ExtKeyUsageServerAuth,
	"timestamping":     x509.ExtKeyUsageTimeStamping,
}

// translateUsages divides the API's one list between the two X.509 extensions.
func translateUsages(usages []certificatesv1.KeyUsage) (bits x509.KeyUsage, extended []x509.ExtKeyUsage, err error) {
	for _, usage := range usages {
		if purpose, ok := purposes[usage]; ok {
			extended = append(extended, purpose)
		} else if keyUsages[usage] == 0 {
			return 0, nil, fmt.Errorf("spec.usages must not have %q, which is unknown", usage)
		}
		bits |= keyUsages[usage]
	}
	slices.Sort(extended)
	return bits, slices.Compact(extended), nil
}
