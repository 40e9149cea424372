// Package csrcleaner deletes CertificateSigningRequests that have served their purpose.
package csrcleaner

import (
	"cmp"
	"context"
	"fmt"
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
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
		Name:    "certificatesigningrequest-cleaner-controller",
		Aliases: []string{"csrcleaner"},
		Summary: "Deletes a certificate request an hour after it was answered, or after a day with no answer.",
		Account: "certificate-controller",
		Watches: []schema.GroupVersionResource{certificatesv1.SchemeGroupVersion.WithResource("certificatesigningrequests")},
		Rules:   []rbacv1.PolicyRule{access.Rule(certificatesv1.GroupName, "certificatesigningrequests", "delete")},
		Setup:   setup,
	}
}

type cleaner struct {
	loop     *manager.Loop
	requests certificateslisters.CertificateSigningRequestLister
	// issued has the requests that have a certificate, by name. It needs no lock, as syncs run one at a time.
	issued map[string]sighting
}

type sighting struct {
	uid types.UID
	at  time.Time
}

func setup(_ context.Context, loop *manager.Loop) error {
	requests := loop.Informers.Certificates().V1().CertificateSigningRequests()
	c := &cleaner{loop: loop, requests: requests.Lister(), issued: map[string]sighting{}}
	worker := manager.NewWorker(loop, manager.WorkerSpec[string]{Name: "csrcleaner", Sync: c.sync})
	manager.Watch(loop, requests.Informer(), func(before, after *certificatesv1.CertificateSigningRequest) {
		worker.Add(cmp.Or(after, before).Name)
	})
	return nil
}

func (c *cleaner) sync(ctx context.Context, name string) error {
	request, _ := c.requests.Get(name) // Nil if there is none.
	seen := c.certificateSeen(name, request)
	if request == nil || request.DeletionTimestamp != nil {
		return nil
	}
	deadline, ends := csr.KeptUntil(request, seen)
	if !ends {
		return nil
	}
	if time.Now().Before(deadline.At) {
		return manager.WaitUntil(deadline.At, "it is kept until")
	}
	// A request that has been approved or replaced since is judged afresh.
	err := c.loop.Client.CertificatesV1().CertificateSigningRequests().Delete(ctx, name, metav1.DeleteOptions{
		Preconditions: &metav1.Preconditions{UID: &request.UID, ResourceVersion: &request.ResourceVersion},
	})
	if live.Gone(err) {
		return nil
	} else if err != nil {
		return fmt.Errorf("deleting CertificateSigningRequest %s: %w", name, err)
	}
	klog.FromContext(ctx).V(2).Info("Deleted an old certificate request", "state", deadline.State)
	return nil
}

// certificateSeen is when this process first saw the request with a certificate. The request may be nil.
func (c *cleaner) certificateSeen(name string, request *certificatesv1.CertificateSigningRequest) time.Time {
	if request == nil || len(request.Status.Certificate) == 0 {
		delete(c.issued, name)
	} else if c.issued[name].uid != request.UID {
		c.issued[name] = sighting{request.UID, time.Now()}
	}
	return c.issued[name].at
}
