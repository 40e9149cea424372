// Package dashboard serves a read-only page about the cloud loops and what they manage.
// All that it shows comes from API objects, so a standby serves it as well as the leader.
package dashboard

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apiserver/pkg/server"
	"k8s.io/apiserver/pkg/server/dynamiccertificates"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/util/cert"
	"k8s.io/klog/v2"
	"k8s.io/utils/clock"

	"github.com/tropopause/tropopause/internal/access"
	"github.com/tropopause/tropopause/internal/extension"
)

const (
	// Account is the dashboard's service account, less any prefix.
	Account = "cloud-dashboard"
	// ViewPath is the non-resource URL that a viewer must be allowed to get.
	ViewPath = "/tropopause/dashboard"
	// TokenHeader carries the viewer's token, since the API server's proxy strips Authorization.
	TokenHeader = "X-Tropopause-Token"
)

// Rules are all that the dashboard's account needs.
func Rules() []rbacv1.PolicyRule {
	return []rbacv1.PolicyRule{
		access.Rule("", "events nodes persistentvolumeclaims persistentvolumes services", "list watch"),
		access.Rule("storage.k8s.io", "volumeattachments", "list watch"),
		access.Rule("coordination.k8s.io", "leases", "get"),
		access.Rule("authentication.k8s.io", "tokenreviews", "create"),
		access.Rule("authorization.k8s.io", "subjectaccessreviews", "create"),
	}
}

// Subject is the manager that a dashboard is about.
type Subject struct {
	extension.Replica
	// Manager names it in the events that no loop records.
	Manager           string
	Cluster, Provider string
	// Driver is the provider's CSI driver. It is empty if there is none.
	Driver string
}

// Start serves HTTPS on the listener until ctx ends, and then closes it. If it fails,
// the listener is still the caller's.
func Start(ctx context.Context, listener net.Listener, subject Subject, allowAnonymous bool) error {
	config, err := subject.Config(Account)
	if err != nil {
		return err
	}
	client, err := kubernetes.NewForConfig(config)
	if err != nil {
		return err
	}
	certificate, err := servingCertificate(subject.CertFile, subject.KeyFile)
	if err != nil {
		return err
	}
	h := &handler{observer: newObserver(ctx, client, subject, clock.RealClock{})}
	if !allowAnonymous {
		h.gate = newGate(client, clock.RealClock{})
	}
	// With only the newest TLS, no flag for the manager's other port can be stricter.
	serving := server.SecureServingInfo{Listener: listener, Cert: certificate, MinTLSVersion: tls.VersionTLS13}
	if _, _, err := serving.Serve(h, time.Second, ctx.Done()); err != nil {
		return err
	}
	klog.FromContext(ctx).Info("Serving the dashboard", "address", listener.Addr().String(), "anonymous", allowAnonymous)
	return nil
}

// servingCertificate follows the files as they are renewed, if there are any.
func servingCertificate(certFile, keyFile string) (dynamiccertificates.CertKeyContentProvider, error) {
	const name = "dashboard"
	if certFile != "" || keyFile != "" {
		files, err := dynamiccertificates.NewDynamicServingContentFromFiles(name, certFile, keyFile)
		if err != nil {
			return nil, fmt.Errorf("--tls-cert-file and --tls-private-key-file: %w", err)
		}
		return files, nil
	}
	certificate, key, err := cert.GenerateSelfSignedCertKey("localhost", []net.IP{net.IPv4(127, 0, 0, 1)}, nil)
	if err != nil {
		return nil, fmt.Errorf("making a certificate: %w", err)
	}
	return dynamiccertificates.NewStaticCertKeyContent(name, certificate, key)
}
