package csr

import (
	"crypto/x509"
	"encoding/pem"
	"slices"
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"
)

const (
	keepPending  = 24 * time.Hour
	keepFinished = time.Hour
)

// Deadline is when a request has served its purpose.
type Deadline struct {
	At time.Time
	// State is pending, denied, failed, issued or expired.
	State string
}

// KeptUntil returns false for a request that is never cleaned up, such as one that awaits its signer.
//
// A certificate is kept from when the caller first saw it, as nothing records when it came: its
// signer may be late, and may backdate it. Its owner would otherwise have no time to fetch it.
func KeptUntil(request *certificatesv1.CertificateSigningRequest, certificateSeen time.Time) (Deadline, bool) {
	var deadlines []Deadline
	if len(request.Status.Conditions) == 0 {
		deadlines = append(deadlines, Deadline{request.CreationTimestamp.Add(keepPending), "pending"})
	}
	for _, condition := range request.Status.Conditions {
		switch since := condition.LastUpdateTime.Time; {
		case since.IsZero():
		case condition.Type == certificatesv1.CertificateDenied:
			deadlines = append(deadlines, Deadline{since.Add(keepFinished), "denied"})
		case condition.Type == certificatesv1.CertificateFailed:
			deadlines = append(deadlines, Deadline{since.Add(keepFinished), "failed"})
		case condition.Type == certificatesv1.CertificateApproved && len(request.Status.Certificate) > 0:
			deadlines = append(deadlines, Deadline{certificateSeen.Add(keepFinished), "issued"})
		}
	}
	if issued := firstCertificate(request.Status.Certificate); issued != nil && Has(request, certificatesv1.CertificateApproved) {
		deadlines = append(deadlines, Deadline{issued.NotAfter, "expired"})
	}
	if len(deadlines) == 0 {
		return Deadline{}, false
	}
	return slices.MinFunc(deadlines, func(a, b Deadline) int { return a.At.Compare(b.At) }), true
}

// firstCertificate is nil if there is none that can be read.
func firstCertificate(text []byte) *x509.Certificate {
	block, _ := pem.Decode(text)
	if block == nil {
		return nil
	}
	certificate, _ := x509.ParseCertificate(block.Bytes)
	return certificate
}
