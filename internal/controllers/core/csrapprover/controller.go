// Package csrapprover approves kubelets' requests for client certificates, if the
// authorizer says that the requester is entitled to one.
package csrapprover

import (
	"context"
	"fmt"
	"strings"
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"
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

// Controller declares the loop.
func Controller() manager.Controller {
	return manager.Controller{
		Name:    "certificatesigningrequest-approving-controller",
		Aliases: []string{"csrapproving"},
		Summary: "Approves a kubelet's request for a client certificate, if the authorizer entitles its requester to one.",
		Account: "certificate-controller",
		Watches: []schema.GroupVersionResource{certificatesv1.SchemeGroupVersion.WithResource("certificatesigningrequests")},
		Rules: []rbacv1.PolicyRule{
			access.Rule(certificatesv1.GroupName, "certificatesigningrequests/approval", "update"),
			access.Rule(certificatesv1.GroupName, "signers", "approve", csr.KubeletClient),
			access.Rule("authorization.k8s.io", "subjectaccessreviews", "create"),
		},
		Setup: setup,
	}
}

type approver struct {
	loop     *manager.Loop
	requests certificateslisters.CertificateSigningRequestLister
}

func setup(_ context.Context, loop *manager.Loop) error {
	requests := loop.Informers.Certificates().V1().CertificateSigningRequests()
	a := &approver{loop: loop, requests: requests.Lister()}
	worker := manager.NewWorker(loop, manager.WorkerSpec[string]{Name: "csrapproving", Concurrency: 5, Sync: a.sync})
	manager.Watch(loop, requests.Informer(), func(before, after *certificatesv1.CertificateSigningRequest) {
		if awaitsApproval(after) {
			worker.Add(after.Name)
		} else if awaitsApproval(before) {
			worker.Add(before.Name)
		}
	})
	return nil
}

func (a *approver) sync(ctx context.Context, name string) error {
	request, _ := a.requests.Get(name) // Nil if there is none.
	if !awaitsApproval(request) {
		return nil
	}
	asked, err := csr.Admit(&request.Spec)
	if err != nil {
		// The spec cannot change, so there is nothing to try again.
		klog.FromContext(ctx).V(2).Info("Left a request that is not a kubelet's", "reason", err.Error())
		return nil
	}
	rights := entitlingRights(request, asked)
	for _, right := range rights {
		answer, err := a.loop.Client.AuthorizationV1().SubjectAccessReviews().Create(ctx, review(request, right), metav1.CreateOptions{})
		if err != nil {
			return fmt.Errorf("reviewing the rights behind CertificateSigningRequest %s: %w", name, err)
		}
		if answer.Status.Allowed {
			return a.approve(ctx, request, right)
		}
	}
	// This is no fault: some clusters approve every node by hand.
	return manager.Wait(recheckDelay(time.Since(request.CreationTimestamp.Time)), fmt.Sprintf(
		"%q may not create certificatesigningrequests/%s: grant that, or approve the request by hand", request.Spec.Username, strings.Join(rights, " or /")))
}

func (a *approver) approve(ctx context.Context, request *certificatesv1.CertificateSigningRequest, right string) error {
	// The resource version makes this fail if someone has denied or replaced the request since.
	written, err := a.loop.Client.CertificatesV1().CertificateSigningRequests().UpdateApproval(ctx, request.Name, approved(request, right), metav1.UpdateOptions{})
	if live.Gone(err) {
		return nil
	} else if err != nil {
		return fmt.Errorf("approving CertificateSigningRequest %s: %w", request.Name, err)
	}
	a.loop.Wrote(ctx, written)
	klog.FromContext(ctx).Info("Approved a kubelet's client certificate", "requester", request.Spec.Username, "right", right)
	return nil
}
