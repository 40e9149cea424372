// Package csrsigner issues the certificates of approved requests to the built-in signers.
package csrsigner

import (
	"context"
	"fmt"
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"
	v1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	certificateslisters "k8s.io/client-go/listers/certificates/v1"
	"k8s.io/klog/v2"

	"github.com/tropopause/tropopause/internal/access"
	"github.com/tropopause/tropopause/internal/csr"
	"github.com/tropopause/tropopause/internal/live"
	"github.com/tropopause/tropopause/internal/manager"
)

const (
	// reasonRefused is that of the Failed condition.
	reasonRefused = "SignerValidationFailure"
	// reasonFailed is that of the event for a fault of the signer's own.
	reasonFailed = "SigningFailed"
)

// Controller declares the loop.
func Controller() manager.Controller {
	o := newOptions()
	return manager.Controller{
		Name:        "certificatesigningrequest-signing-controller",
		Aliases:     []string{"csrsigning"},
		Summary:     "Issues the certificates of approved requests to the four built-in signers.",
		Account:     "certificate-controller",
		EventSource: "certificate-controller",
		Watches:     []schema.GroupVersionResource{certificatesv1.SchemeGroupVersion.WithResource("certificatesigningrequests")},
		Rules: []rbacv1.PolicyRule{
			access.Rule(certificatesv1.GroupName, "certificatesigningrequests/status", "update"),
			access.Rule(certificatesv1.GroupName, "signers", "sign", csr.APIServerClient, csr.KubeletClient, csr.KubeletServing, csr.LegacyUnknown),
		},
		Flags:    o.addFlags,
		Validate: o.validate,
		Setup:    o.setup,
	}
}

type signer struct {
	*options
	loop     *manager.Loop
	requests certificateslisters.CertificateSigningRequestLister
}

func (o *options) setup(ctx context.Context, loop *manager.Loop) error {
	if len(o.pairs) == 0 {
		return manager.Skip(fmt.Sprintf("it has no authority: to have certificates issued, set %s", o.common))
	}
	for _, own := range o.own {
		if o.pairs[own.signer] == nil {
			klog.FromContext(ctx).Info("A signer has no authority, so its requests are left alone", "signer", own.signer)
		}
	}
	requests := loop.Informers.Certificates().V1().CertificateSigningRequests()
	s := &signer{options: o, loop: loop, requests: requests.Lister()}
	worker := manager.NewWorker(loop, manager.WorkerSpec[string]{Name: "csrsigning", Concurrency: 5, Sync: s.sync})
	manager.Watch(loop, requests.Informer(), func(_, after *certificatesv1.CertificateSigningRequest) {
		if s.owes(after) {
			worker.Add(after.Name)
		}
	})
	return nil
}

func (s *signer) owes(request *certificatesv1.CertificateSigningRequest) bool {
	return request != nil && s.pairs[request.Spec.SignerName] != nil && request.DeletionTimestamp == nil && len(request.Status.Certificate) == 0 &&
		csr.Has(request, certificatesv1.CertificateApproved) && !csr.Has(request, certificatesv1.CertificateDenied, certificatesv1.CertificateFailed)
}

func (s *signer) sync(ctx context.Context, name string) error {
	request, _ := s.requests.Get(name) // Nil if there is none.
	if !s.owes(request) {
		return nil
	}
	request = request.DeepCopy()
	asked, refusal := csr.Admit(&request.Spec)
	if refusal != nil {
		request.Status.Conditions = append(request.Status.Conditions, certificatesv1.CertificateSigningRequestCondition{
			Type: certificatesv1.CertificateFailed, Status: v1.ConditionTrue, Reason: reasonRefused, Message: refusal.Error(),
		})
		return s.answer(ctx, request, "Refused to issue a certificate", "reason", refusal.Error())
	}
	pair := s.pairs[request.Spec.SignerName]
	var err error
	if request.Status.Certificate, err = pair.current(ctx).Issue(asked, &request.Spec, s.longest, time.Now()); err != nil {
		return manager.Warn(request, reasonFailed, fmt.Errorf("signing with %s: %w", pair, err))
	}
	return s.answer(ctx, request, "Issued a certificate", "signer", request.Spec.SignerName, "requester", request.Spec.Username)
}

// answer names the resource version, so the certificate reaches only the request that was approved, once.
func (s *signer) answer(ctx context.Context, request *certificatesv1.CertificateSigningRequest, message string, details ...any) error {
	written, err := s.loop.Client.CertificatesV1().CertificateSigningRequests().UpdateStatus(ctx, request, metav1.UpdateOptions{})
	if live.Gone(err) {
		return nil
	} else if err != nil {
		return fmt.Errorf("writing the status of CertificateSigningRequest %s: %w", request.Name, err)
	}
	s.loop.Wrote(ctx, written)
	klog.FromContext(ctx).Info(message, details...)
	return nil
}
