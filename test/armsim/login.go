package armsim

import (
	"cmp"
	"crypto"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"
)

const managedIdentityPath = "/msi/token"

// CloudName is the name of the one cloud that /metadata/endpoints lists.
const CloudName = "AzureCloud"

// ADFSTenant is a tenantId that signs in as on Azure Stack, at Active Directory Federation
// Services. With any other, an SDK first asks Microsoft's own login host about ours, unless
// its program turns that off. The official manager does not.
const ADFSTenant = "adfs"

// Identity is a client, and each way in which it may log in.
type Identity struct {
	ClientID string
	Secret   string
	// Certificate has the RSA key that signs its assertions.
	Certificate *x509.Certificate
	// FederatedToken is what its token file must hold.
	FederatedToken string
	// Managed lets the managed-identity endpoint serve it, by ClientID or by ResourceID.
	// SystemAssigned lets it do so when it is given neither.
	Managed, SystemAssigned bool
	ResourceID              string
}

// Login is one request for a token.
type Login struct {
	// Method is "secret", "certificate", "federated" or "managed".
	Method, ClientID string
	Granted          bool
}

type token struct {
	client  string
	expires time.Time
}

type logins struct {
	identities     map[string]Identity
	tokens         map[string]token
	attempts       []Login
	identityHeader string
}

func newLogins() logins {
	return logins{identities: map[string]Identity{}, tokens: map[string]token{}, identityHeader: rand.Text()}
}

// SetIdentity adds a client, or replaces its credentials and so revokes the old ones. The
// tokens that it has stay good until RevokeTokens.
func (s *Server) SetIdentity(identity Identity) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.identities[keyOf(identity.ClientID)] = identity
}

// IssueToken returns a token without a login. It lasts until it is revoked.
func (s *Server) IssueToken(clientID string) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.issue(clientID, time.Now().AddDate(100, 0, 0))
}

// RevokeTokens makes ARM answer 401 to every token that the client has so far.
func (s *Server) RevokeTokens(clientID string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for text, t := range s.tokens {
		if strings.EqualFold(t.client, clientID) {
			delete(s.tokens, text)
		}
	}
}

// Logins returns every request for a token so far.
func (s *Server) Logins() []Login {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.attempts)
}

// ManagedIdentityEnv returns the variables that aim an SDK's managed identity at the simulator.
func (s *Server) ManagedIdentityEnv() []string {
	return []string{"IDENTITY_ENDPOINT=" + s.URL + managedIdentityPath, "IDENTITY_HEADER=" + s.identityHeader}
}

func (s *Server) issue(client string, expires time.Time) string {
	text := "token-" + rand.Text()
	s.tokens[text] = token{client, expires}
	return text
}

func (s *Server) authenticate(authorization string) (client string, err error) {
	text, isBearer := strings.CutPrefix(authorization, "Bearer ")
	switch t, known := s.tokens[text]; {
	case !isBearer || !known:
		return "", fail(http.StatusUnauthorized, "InvalidAuthenticationToken", "The access token is missing or not valid.").unconfirmed()
	case time.Now().After(t.expires):
		return t.client, fail(http.StatusUnauthorized, "ExpiredAuthenticationToken", "The access token has expired.").unconfirmed()
	default:
		return t.client, nil
	}
}

func (s *Server) serveEndpoints(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Content-Type", "application/json; charset=utf-8")
	_ = json.NewEncoder(w).Encode([]Object{{
		"name": CloudName, "resourceManager": s.URL + "/",
		"authentication": Object{"loginEndpoint": s.URL + "/", "audiences": []string{s.URL + "/"}},
		"suffixes":       Object{"storage": "storage.invalid", "acrLoginServer": "registry.invalid"},
	}})
}

func loginRefusal(status int, code, description string) *reply {
	return &reply{status: status, body: Object{"error": code, "error_description": description}}
}

func unknownTenant() *reply {
	return loginRefusal(http.StatusBadRequest, "invalid_tenant", "AADSTS90002: There is no such tenant.")
}

func (s *Server) serveDiscovery(w http.ResponseWriter, r *http.Request) {
	if !strings.EqualFold(r.PathValue("tenant"), s.Tenant) {
		unknownTenant().send(w)
		return
	}
	base := s.URL + "/" + r.PathValue("tenant")
	(&reply{status: http.StatusOK, body: Object{
		"authorization_endpoint": base + "/oauth2/v2.0/authorize", "token_endpoint": base + "/oauth2/v2.0/token", "issuer": base + "/v2.0",
	}}).send(w)
}

func (s *Server) serveADFSDiscovery(w http.ResponseWriter, _ *http.Request) {
	base := s.URL + "/" + ADFSTenant
	(&reply{status: http.StatusOK, body: Object{
		"authorization_endpoint": base + "/oauth2/authorize", "token_endpoint": base + "/oauth2/token", "issuer": base,
	}}).send(w)
}

func (s *Server) isAudience(text string) bool {
	return strings.TrimRight(strings.TrimSuffix(text, "/.default"), "/") == s.URL
}

func (s *Server) serveToken(w http.ResponseWriter, r *http.Request) {
	client, secret, assertion := r.PostFormValue("client_id"), r.PostFormValue("client_secret"), r.PostFormValue("client_assertion")
	s.mu.Lock()
	defer s.mu.Unlock()
	identity, known := s.identities[keyOf(client)]
	login := Login{Method: "secret", ClientID: client}
	proven := secret != "" && secret == identity.Secret
	if header := jwtPart(assertion, 0); cmp.Or(header["x5t"], header["x5t#S256"]) != nil && Text(jwtPart(assertion, 1), "sub") == client {
		login.Method, proven = "certificate", signedBy(assertion, identity.Certificate)
	} else if assertion = strings.TrimSpace(assertion); assertion != "" {
		login.Method, proven = "federated", assertion == identity.FederatedToken
	}
	var answer *reply
	switch life := s.behaviour.TokenLife; {
	case r.PathValue("tenant") != "" && !strings.EqualFold(r.PathValue("tenant"), s.Tenant):
		answer = unknownTenant()
	case r.PostFormValue("grant_type") != "client_credentials":
		answer = loginRefusal(http.StatusBadRequest, "unsupported_grant_type", "AADSTS70003: The grant must be client_credentials.")
	case !known:
		answer = loginRefusal(http.StatusBadRequest, "unauthorized_client", "AADSTS700016: The tenant has no such application.")
	case !proven:
		answer = loginRefusal(http.StatusUnauthorized, "invalid_client", "AADSTS7000215: The secret or assertion is not valid.")
	case !slices.ContainsFunc(strings.Fields(r.PostFormValue("scope")), s.isAudience):
		answer = loginRefusal(http.StatusBadRequest, "invalid_resource", "AADSTS500011: The scope is not the simulator's.")
	default:
		login.Granted = true
		answer = &reply{status: http.StatusOK, body: Object{
			"token_type": "Bearer", "expires_in": int(life.Seconds()), "ext_expires_in": int(life.Seconds()), "access_token": s.issue(client, time.Now().Add(life)),
		}}
	}
	s.attempts = append(s.attempts, login)
	answer.send(w)
}

// jwtPart is nil for what is no JWT.
func jwtPart(assertion string, i int) Object {
	parts := strings.Split(assertion, ".")
	if len(parts) != 3 {
		return nil
	}
	text, _ := base64.RawURLEncoding.DecodeString(parts[i])
	part, _ := parse(text)
	return part
}

func signedBy(assertion string, certificate *x509.Certificate) bool {
	if certificate == nil {
		return false
	}
	dot := strings.LastIndexByte(assertion, '.')
	key, isRSA := certificate.PublicKey.(*rsa.PublicKey)
	signature, err := base64.RawURLEncoding.DecodeString(assertion[dot+1:])
	digest := sha256.Sum256([]byte(assertion[:dot]))
	return isRSA && err == nil &&
		(rsa.VerifyPSS(key, crypto.SHA256, digest[:], signature, nil) == nil || rsa.VerifyPKCS1v15(key, crypto.SHA256, digest[:], signature) == nil)
}

func (s *Server) serveManagedIdentity(w http.ResponseWriter, r *http.Request) {
	query := r.URL.Query()
	client, resource := query.Get("client_id"), cmp.Or(query.Get("mi_res_id"), query.Get("msi_res_id"))
	s.mu.Lock()
	defer s.mu.Unlock()
	login, found := Login{Method: "managed", ClientID: client}, false
	for _, identity := range s.identities {
		if client+resource == "" && identity.SystemAssigned ||
			identity.Managed && (client != "" && strings.EqualFold(client, identity.ClientID) || resource != "" && strings.EqualFold(resource, identity.ResourceID)) {
			login.ClientID, found = identity.ClientID, true
		}
	}
	var answer *reply
	switch expires := time.Now().Add(s.behaviour.TokenLife); {
	case r.Header.Get("X-IDENTITY-HEADER") != s.identityHeader:
		answer = loginRefusal(http.StatusUnauthorized, "unauthorized", "X-IDENTITY-HEADER is missing or wrong.")
	case !found:
		answer = loginRefusal(http.StatusBadRequest, "invalid_request", "There is no such managed identity.")
	case !s.isAudience(query.Get("resource")):
		answer = loginRefusal(http.StatusBadRequest, "invalid_resource", "The resource is not the simulator's.")
	default:
		login.Granted = true
		answer = &reply{status: http.StatusOK, body: Object{
			"token_type": "Bearer", "resource": query.Get("resource"), "client_id": login.ClientID,
			"expires_on": strconv.FormatInt(expires.Unix(), 10), "access_token": s.issue(login.ClientID, expires),
		}}
	}
	s.attempts = append(s.attempts, login)
	answer.send(w)
}
