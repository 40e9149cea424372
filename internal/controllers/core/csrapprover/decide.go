package csrapprover

import (
	"crypto/x509"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	certificatesv1 "k8s.io/api/certificates/v1"
	v1 "k8s.io/api/core/v1"

	"github.com/tropopause/tropopause/internal/csr"
)

// These subresources exist only in roles.
const (
	ownNode = "selfnodeclient"
	anyNode = "nodeclient"
)

func awaitsApproval(request *certificatesv1.CertificateSigningRequest) bool {
	return request != nil && request.Spec.SignerName == csr.KubeletClient && request.DeletionTimestamp == nil &&
		len(request.Status.Certificate) == 0 && !csr.Has(request, certificatesv1.CertificateApproved, certificatesv1.CertificateDenied)
}

// entitlingRights lists those of which any one is enough, the narrowest first.
func entitlingRights(request *certificatesv1.CertificateSigningRequest, asked *x509.CertificateRequest) []string {
	if asked.Subject.CommonName == request.Spec.Username {
		return []string{ownNode, anyNode}
	}
	return []string{anyNode}
}

// review asks about the identity that the API server recorded when the request was made.
func review(request *certificatesv1.CertificateSigningRequest, right string) *authorizationv1.SubjectAccessReview {
	spec := authorizationv1.SubjectAccessReviewSpec{
		User: request.Spec.Username, UID: request.Spec.UID, Groups: request.Spec.Groups, Extra: map[string]authorizationv1.ExtraValue{},
		ResourceAttributes: &authorizationv1.ResourceAttributes{
			Verb: "create", Group: certificatesv1.GroupName, Version: "*", Resource: "certificatesigningrequests", Subresource: right,
		},
	}
	for key, values := range request.Spec.Extra {
		spec.Extra[key] = authorizationv1.ExtraValue(values)
	}
	return &authorizationv1.SubjectAccessReview{Spec: spec}
}

func approved(request *certificatesv1.CertificateSigningRequest, right string) *certificatesv1.CertificateSigningRequest {
	request = request.DeepCopy()
	request.Status.Conditions = append(request.Status.Conditions, certificatesv1.CertificateSigningRequestCondition{
		Type: certificatesv1.CertificateApproved, Status: v1.ConditionTrue, Reason: "AutoApproved",
		Message: "The requester may create certificatesigningrequests/" + right + ".",
	})
	return request
}

// recheckDelay grows with a request's age, since a new role binding raises no event here
// and most often comes moments after the request.
func recheckDelay(age time.Duration) time.Duration {
	return min(max(age/4, 250*time.Millisecond), 5*time.Minute)
}
