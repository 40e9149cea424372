package identity

import (
	"crypto"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"path/filepath"
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	certificatesclient "k8s.io/client-go/kubernetes/typed/certificates/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"

	"github.com/tropopause/tropopause/internal/csr"
	"github.com/tropopause/tropopause/internal/looptest"
	"github.com/tropopause/tropopause/internal/pki"
)

const (
	nodeClientRole     = "system:certificates.k8s.io:certificatesigningrequests:nodeclient"
	selfNodeClientRole = "system:certificates.k8s.io:certificatesigningrequests:selfnodeclient"
)

func binding(role, group string) string {
	return fmt.Sprintf(`{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: "%s:%s"},
		roleRef: {kind: ClusterRole, name: %[2]q}, subjects: [{kind: Group, name: %[1]q}]}`, group, role)
}

// keyFileOf names the file in which a pki.Authority keeps its key.
func keyFileOf(certFile string) string { return filepath.Join(filepath.Dir(certFile), "ca.pem") }

func signingFlags(prefix, certFile string) []string {
	return []string{"--" + prefix + "-cert-file=" + certFile, "--" + prefix + "-key-file=" + keyFileOf(certFile)}
}

func (s scene) clusterSigningFlags() []string {
	return signingFlags("cluster-signing", s.ControlPlane.CAFile())
}

func (s scene) newAuthority() *pki.Authority {
	return looptest.Must(pki.OpenAuthority(s.t.TempDir(), "ca"))(s.t)
}

// redated returns another certificate for an authority's key, which began long ago and has so much life left.
func (s scene) redated(authority *pki.Authority, left time.Duration) []byte {
	key := looptest.Must(keyutil.PrivateKeyFromFile(keyFileOf(authority.CertFile)))(s.t).(crypto.Signer)
	template := &x509.Certificate{BasicConstraintsValid: true, IsCA: true, NotAfter: time.Now().Add(left)}
	der := looptest.Must(x509.CreateCertificate(rand.Reader, template, template, key.Public(), key))(s.t)
	return pem.EncodeToMemory(&pem.Block{Type: cert.CertificateBlockType, Bytes: der})
}

func (s scene) requests() certificatesclient.CertificateSigningRequestInterface {
	return s.Client.CertificatesV1().CertificateSigningRequests()
}

func (s scene) request(name string) *certificatesv1.CertificateSigningRequest {
	s.t.Helper()
	return looptest.Must(s.requests().Get(s.t.Context(), name, metav1.GetOptions{}))(s.t)
}

func node(name string) pkix.Name {
	return pkix.Name{CommonName: "system:node:" + name, Organization: []string{"system:nodes"}}
}

// ask makes the kind of request that the signer is for, with a new key, which it returns.
func (s scene) ask(as *rest.Config, name, signer string, subject pkix.Name) (key []byte) {
	s.t.Helper()
	key = looptest.Must(keyutil.MakeEllipticPrivateKeyPEM())(s.t)
	var hosts []string
	purpose := certificatesv1.UsageClientAuth
	if signer == csr.KubeletServing {
		hosts, purpose = []string{name}, certificatesv1.UsageServerAuth
	}
	request := &certificatesv1.CertificateSigningRequest{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: certificatesv1.CertificateSigningRequestSpec{
		SignerName: signer, Usages: []certificatesv1.KeyUsage{certificatesv1.UsageDigitalSignature, purpose},
		Request: looptest.Must(cert.MakeCSR(looptest.Must(keyutil.ParsePrivateKeyPEM(key))(s.t), &subject, hosts, nil))(s.t),
	}}
	client := looptest.Must(kubernetes.NewForConfig(as))(s.t)
	// The authorizer may not have seen the requester's binding yet.
	s.Eventually("the request is accepted", func() error {
		_, err := client.CertificatesV1().CertificateSigningRequests().Create(s.t.Context(), request, metav1.CreateOptions{})
		return err
	})
	return key
}

// judge approves or denies by hand, as of some time ago.
func (s scene) judge(name string, verdict certificatesv1.RequestConditionType, ago time.Duration) {
	s.t.Helper()
	request := s.request(name)
	request.Status.Conditions = append(request.Status.Conditions, certificatesv1.CertificateSigningRequestCondition{
		Type: verdict, Status: v1.ConditionTrue, LastUpdateTime: metav1.NewTime(time.Now().Add(-ago)),
	})
	looptest.Must(s.requests().UpdateApproval(s.t.Context(), name, request, metav1.UpdateOptions{}))(s.t)
}

func (s scene) askApproved(name, signer string, subject pkix.Name) {
	s.t.Helper()
	s.ask(s.Config, name, signer, subject)
	s.judge(name, certificatesv1.CertificateApproved, 0)
}

func (s scene) isIssued(name string, authority []byte) func() error {
	return func() error {
		status := s.request(name).Status
		issued, err := cert.ParseCertsPEM(status.Certificate)
		if err != nil || len(status.Conditions) != 1 {
			return errors.Join(err, fmt.Errorf("its conditions are %v", status.Conditions))
		}
		roots := looptest.Must(cert.NewPoolFromBytes(authority))(s.t)
		_, err = issued[0].Verify(x509.VerifyOptions{Roots: roots, KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageAny}})
		return err
	}
}

// obtain takes a kubelet's steps to a client certificate, and returns credentials with it.
func (s scene) obtain(as *rest.Config, name, nodeName string) *rest.Config {
	s.t.Helper()
	key := s.ask(as, name, csr.KubeletClient, node(nodeName))
	s.Eventually(name+" is issued", s.isIssued(name, s.Config.CAData))
	config := rest.AnonymousClientConfig(s.Config)
	config.CertData, config.KeyData = s.request(name).Status.Certificate, key
	looptest.Must(tls.X509KeyPair(config.CertData, config.KeyData))(s.t)
	s.check(s.authenticatesAs(config, "system:node:"+nodeName))
	return config
}

func (s scene) assertUnanswered(names ...string) {
	s.t.Helper()
	for _, name := range names {
		if status := s.request(name).Status; len(status.Certificate) > 0 || len(status.Conditions) > 0 {
			s.t.Errorf("%s has been answered: %v", name, status.Conditions)
		}
	}
}
