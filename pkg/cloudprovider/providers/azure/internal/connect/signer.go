package connect

import (
	"bytes"
	"net/http"
	"sync"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
	"k8s.io/klog/v2"

	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/config"
)

// checkPeriod is how long a call may go on trusting that a certificate file is unchanged,
// and that a token which ARM has refused cannot be bettered.
const checkPeriod = 10 * time.Second

// signer gives each request a token of the identity that is in force. The SDK's own policy
// would keep one for hours after that has changed, and wait for one past a call's deadline.
type signer struct {
	options policy.ClientOptions
	log     klog.Logger
	now     func() time.Time

	mu      sync.Mutex
	session *session
	// certificate is the file's content at the last check, whether good or not.
	certificate []byte
	refused     bool
	nextCheck   time.Time
}

// use changes the identity, unless it returns an error.
func (s *signer) use(identity config.Identity) error {
	if err := identity.Check(); err != nil {
		return err
	}
	certificate, err := readCertificate(identity)
	if err != nil {
		return err
	}
	next, err := newSession(identity, certificate, s.options)
	if err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.session, s.certificate, s.refused = next, certificate, false
	return nil
}

func (s *signer) Do(req *policy.Request) (*http.Response, error) {
	session := s.current()
	token, err := session.token(req.Raw().Context())
	if err != nil {
		return nil, err
	}
	req.Raw().Header.Set("Authorization", "Bearer "+token)
	reply, err := req.Next()
	if err == nil && reply.StatusCode == http.StatusUnauthorized {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.refused = s.refused || s.session == session
	}
	return reply, err
}

func (s *signer) current() *session {
	s.mu.Lock()
	defer s.mu.Unlock()
	if now := s.now(); !now.Before(s.nextCheck) {
		s.nextCheck = now.Add(checkPeriod)
		s.followCertificate()
		if s.refused {
			s.dropToken()
		}
	}
	return s.session
}

func (s *signer) followCertificate() {
	identity := s.session.identity
	certificate, err := readCertificate(identity)
	if bytes.Equal(certificate, s.certificate) {
		return
	}
	s.certificate = certificate
	var next *session
	if err == nil {
		next, err = newSession(identity, certificate, s.options)
	}
	if err != nil {
		s.log.Error(err, "Keeping the last good Azure certificate")
		return
	}
	s.session, s.refused = next, false
	s.log.Info("Reloaded the Azure certificate", "file", identity.CertificateFile)
}

// dropToken starts afresh, since a credential cannot be told to forget its token.
func (s *signer) dropToken() {
	if next, err := newSession(s.session.identity, s.session.certificate, s.options); err == nil {
		s.session, s.refused = next, false
	}
}
