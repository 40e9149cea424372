package connect

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"regexp"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/cloud"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/runtime"
	"golang.org/x/sync/singleflight"

	"github.com/tropopause/tropopause/pkg/cloudprovider"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/config"
)

// tokenTimeout is shorter than a read's default deadline, so that the call can tell the cause.
const tokenTimeout = 45 * time.Second

// session is one identity's credential, which keeps and renews its token.
type session struct {
	identity    config.Identity
	certificate []byte
	credential  azcore.TokenCredential
	scope       string
	asking      singleflight.Group
}

func newSession(identity config.Identity, certificate []byte, options policy.ClientOptions) (*session, error) {
	options.PerRetryPolicies = []policy.Policy{policyFunc(observeLogin)}
	credential, err := newCredential(identity, certificate, options)
	if err != nil {
		return nil, fmt.Errorf("signing in with a %s: %w", identity.Method, err)
	}
	scope := options.Cloud.Services[cloud.ResourceManager].Audience + "/.default"
	return &session{identity: identity, certificate: certificate, credential: credential, scope: scope}, nil
}

// token has all who wait share one request, and each stop waiting at its own deadline.
func (s *session) token(ctx context.Context) (string, error) {
	select {
	case <-ctx.Done():
		return "", ctx.Err()
	case result := <-s.asking.DoChan("", func() (any, error) { return s.ask() }):
		return result.Val.(string), result.Err
	}
}

func (s *session) ask() (string, error) {
	var cause loginFailure
	ctx, cancel := context.WithTimeout(context.WithValue(context.Background(), causeKey{}, &cause), tokenTimeout)
	defer cancel()
	token, err := s.credential.GetToken(ctx, policy.TokenRequestOptions{Scopes: []string{s.scope}})
	if err == nil && token.Token != "" {
		return token.Token, nil
	}
	tokenFailures.Inc()
	err = tokenError(fmt.Sprintf("signing in with a %s: %s", s.identity.Method,
		cmp.Or(cause.text, "the login service's reply cannot be used; check tenantId and the cloud's login endpoint")))
	if cause.credentials {
		err = credentialsError{err}
	}
	return "", err
}

// credentialsError makes an error count as cloudprovider.ErrCredentials, and keeps its text.
type credentialsError struct{ error }

func (e credentialsError) Unwrap() []error { return []error{e.error, cloudprovider.ErrCredentials} }

// tokenError wraps nothing, so that what the login service said is never taken for ARM's answer.
// Its text is ours: the SDK's quotes whole replies, which may hold a token or echo a secret.
type tokenError string

func (e tokenError) Error() string { return string(e) }

// NonRetriable tells the SDK that the credential has had its own retries.
func (tokenError) NonRetriable() {}

type causeKey struct{}

type loginFailure struct {
	text string
	// credentials is true if they are missing or rejected, and false if the service is at fault.
	credentials bool
}

func noteCause(ctx context.Context, failure loginFailure) {
	if cause, ok := ctx.Value(causeKey{}).(*loginFailure); ok {
		*cause = failure
	}
}

// observeLogin notes why a request for a token failed, if it did.
func observeLogin(req *policy.Request) (*http.Response, error) {
	reply, err := req.Next()
	ctx, host := req.Raw().Context(), req.Raw().URL.Host
	switch {
	case err != nil:
		noteCause(ctx, loginFailure{text: fmt.Sprintf("calling %s: %v", host, withoutURL(err))})
	case reply.StatusCode >= http.StatusBadRequest:
		rejected := reply.StatusCode == http.StatusBadRequest || reply.StatusCode == http.StatusUnauthorized
		noteCause(ctx, loginFailure{host + " answered " + describeRefusal(reply), rejected})
	default:
		noteCause(ctx, loginFailure{})
	}
	return reply, err
}

var (
	oauthCode = regexp.MustCompile(`^(invalid|unauthorized|unsupported|access|temporarily|server)_[a-z_]{1,20}$`)
	entraCode = regexp.MustCompile(`AADSTS\d{5,7}\b`)
)

// describeRefusal repeats nothing of a reply but its codes.
func describeRefusal(reply *http.Response) string {
	text := fmt.Sprintf("HTTP %d", reply.StatusCode)
	payload, _ := runtime.Payload(reply) // Without one, the status has to do.
	var body struct{ Error string }
	if json.Unmarshal(payload, &body) == nil && oauthCode.MatchString(body.Error) {
		text += ", " + body.Error
	}
	code := string(entraCode.Find(payload))
	if code != "" {
		text += ", " + code
	}
	return text + " (" + remedy(code) + ")"
}

func remedy(code string) string {
	switch code {
	case "AADSTS7000215":
		return "the secret is wrong: give aadClientSecret the secret's value, and not its id"
	case "AADSTS7000222":
		return "the secret has expired: replace aadClientSecret"
	case "AADSTS700016":
		return "the tenant has no such application: check aadClientId and tenantId"
	case "AADSTS90002", "AADSTS900023":
		return "there is no such tenant: check tenantId and cloud"
	case "AADSTS700027":
		return "the application does not accept the certificate: check that it is registered and has not expired"
	case "AADSTS70021", "AADSTS700211", "AADSTS700212", "AADSTS700213":
		return "give the identity a federated credential with the issuer, subject and audience of the manager's service account token"
	}
	return "check the identity in the cloud config, and that a managed one is assigned to the manager's machine"
}
