package connect

import (
	"context"
	"errors"
	"net/http"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azidentity"

	"github.com/tropopause/tropopause/pkg/cloudprovider"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/arm"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/azuretest"
	"github.com/tropopause/tropopause/test/armsim"
)

func TestEachWayToSignInCostsOneLoginForManyCalls(t *testing.T) {
	const resourceID = "/Subscriptions/s/resourceGroups/g/providers/Microsoft.ManagedIdentity/userAssignedIdentities/i"
	for name, c := range map[string]struct {
		method, client string
		prepare        func(*scene) keys
	}{
		"a secret":          {"secret", azuretest.ClientID, func(*scene) keys { return nil }},
		"a secret at AD FS": {"secret", azuretest.ClientID, func(*scene) keys { return keys{"tenantId": armsim.ADFSTenant} }},
		"a secret in the environment": {"secret", otherClient, func(s *scene) keys {
			s.t.Setenv("AZURE_CLIENT_ID", otherClient)
			s.t.Setenv("AZURE_CLIENT_SECRET", "a+b&c=d")
			return nil
		}},
		"a workload identity": {"federated", otherClient, func(s *scene) keys {
			return keys{"aadClientId": otherClient, "useFederatedWorkloadIdentityExtension": true, "aadFederatedTokenFile": s.file("projected\n")}
		}},
		"a workload identity in the environment": {"federated", otherClient, func(s *scene) keys {
			s.t.Setenv("AZURE_CLIENT_ID", otherClient)
			s.t.Setenv("AZURE_TENANT_ID", s.Tenant)
			s.t.Setenv("AZURE_FEDERATED_TOKEN_FILE", s.file("projected"))
			return keys{"tenantId": nil, "useManagedIdentityExtension": true}
		}},
		"the system's identity": {"managed", azuretest.ClientID, func(*scene) keys {
			return keys{"useManagedIdentityExtension": true, "tenantId": nil, "aadClientId": "msi", "aadClientSecret": "msi"}
		}},
		"an identity by client id": {"managed", otherClient, func(*scene) keys {
			return keys{"useManagedIdentityExtension": true, "userAssignedIdentityID": otherClient}
		}},
		"an identity by resource id": {"managed", otherClient, func(*scene) keys {
			return keys{"useManagedIdentityExtension": true, "userAssignedIdentityID": resourceID}
		}},
		"PEM as Windows saves it": {"certificate", azuretest.ClientID, func(s *scene) keys {
			saved := "\ufeff" + strings.ReplaceAll(s.newCertificate(), "\n", "\r\n")
			return keys{"aadClientSecret": nil, "aadClientCertPath": s.file(saved), "aadClientCertPassword": "left over"}
		}},
		"PKCS#12": {"certificate", azuretest.ClientID, func(s *scene) keys {
			content, err := os.ReadFile("testdata/client.pfx")
			s.must(err)
			chain, _, err := azidentity.ParseCertificates(content, []byte("swordfish"))
			s.must(err)
			s.SetIdentity(armsim.Identity{ClientID: azuretest.ClientID, Certificate: chain[0]})
			return keys{"aadClientSecret": nil, "aadClientCertPath": "testdata/client.pfx", "aadClientCertPassword": "swordfish"}
		}},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			s.SetIdentity(armsim.Identity{ClientID: otherClient, Secret: "a+b&c=d", FederatedToken: "projected", Managed: true, ResourceID: resourceID})
			_, client := s.mustOpen(c.prepare(s))
			wantSame(t, len(s.Logins()), 0)
			var calls sync.WaitGroup
			for range 10 {
				calls.Go(func() { wantSame(t, s.read(client), nil) })
			}
			calls.Wait()
			s.must(s.read(client))
			wantSame(t, s.Logins(), []armsim.Login{{Method: c.method, ClientID: c.client, Granted: true}})
			wantSame(t, s.lastCall().Client, c.client)
		})
	}
}

func TestCredentialsThatCannotWorkStopTheStart(t *testing.T) {
	s := newScene(t)
	for want, changes := range map[string]keys{
		"there are no credentials":      nil,
		"needs tenantId":                {"aadClientSecret": "s", "tenantId": nil},
		"federated token: absent: no":   {"useFederatedWorkloadIdentityExtension": true, "aadFederatedTokenFile": "absent"},
		"the file is empty":             {"useFederatedWorkloadIdentityExtension": true, "aadFederatedTokenFile": s.file("\n")},
		"aadClientCertPath: open gone":  {"aadClientCertPath": "gone"},
		"check aadClientCertPassword":   {"aadClientCertPath": "testdata/client.pfx", "aadClientCertPassword": "wrong"},
		"larger than the limit of 1 Mi": {"aadClientCertPath": s.file(strings.Repeat("x", 1<<20+1))},
	} {
		_, err := s.open(keys{"aadClientSecret": nil}, changes)
		wantError(t, err, want)
	}
}

func TestAFailureToSignInIsNoAnswerOfARMAndTellsNoSecret(t *testing.T) {
	const leak = azuretest.ClientSecret
	for name, c := range map[string]struct {
		status     int
		body, want string
	}{
		"not found":    {http.StatusNotFound, `{"error":{"code":"ResourceNotFound","message":"` + leak + `"}}`, "answered HTTP 404"},
		"forbidden":    {http.StatusForbidden, "<html>client_secret=" + leak, "answered HTTP 403"},
		"an echo":      {http.StatusBadRequest, `{"error":"` + leak + `","error_description":"AADSTS7000222: ` + leak + `"}`, "HTTP 400, AADSTS7000222 ("},
		"half a token": {http.StatusOK, `{"access_token":"` + leak, "reply cannot be used"},
		"no token":     {http.StatusOK, `{"expires_in":3600,"note":"` + leak + `"}`, "reply cannot be used"},
	} {
		for _, managed := range []bool{false, true} {
			s := newScene(t)
			_, client := s.mustOpen(keys{"useManagedIdentityExtension": managed})
			failures := s.metric("tropopause_azure_token_failures_total")
			s.answerWith("/token", c.status, c.body)
			_, err := arm.Find[struct{}](t.Context(), client, s.SecurityGroup)
			wantError(t, err, "signing in with a", c.want)
			if _, fromARM := errors.AsType[*arm.Error](err); err == nil || fromARM || strings.Contains(err.Error()+s.logs(), leak) {
				t.Errorf("%s gives %v", name, err)
			}
			wantSame(t, len(s.Calls()), 0)
			wantSame(t, s.metric("tropopause_azure_token_failures_total"), failures+1)
			s.answer = nil
			s.must(s.read(client))
		}
	}
}

func TestARefusalToSignInNamesTheFix(t *testing.T) {
	s := newScene(t)
	for want, changes := range map[string]keys{
		"HTTP 401, invalid_client, AADSTS7000215 (the secret is wrong": {"aadClientSecret": "wrong"},
		"AADSTS700016 (the tenant has no such application":             {"aadClientId": otherClient},
		"AADSTS90002 (there is no such tenant":                         {"tenantId": "wrong"},
		"assigned to the manager's machine":                            {"useManagedIdentityExtension": true, "userAssignedIdentityID": otherClient},
	} {
		_, client := s.mustOpen(changes)
		wantError(t, s.read(client), want)
	}
}

func TestACallStopsWaitingForATokenWhenItsContextEnds(t *testing.T) {
	s := newScene(t)
	_, client := s.mustOpen()
	ctx, cancel := context.WithCancel(t.Context())
	release := make(chan struct{})
	s.answer = func(req *http.Request) *http.Response {
		if strings.HasSuffix(req.URL.Path, "/token") {
			cancel()
			<-release
		}
		return nil
	}
	_, err := arm.Get[struct{}](ctx, client, s.SecurityGroup)
	wantSame(t, errors.Is(err, context.Canceled), true)
	close(release)
	s.must(s.read(client))
	wantSame(t, len(s.Logins()), 1)
}

func TestARefusedTokenIsReplacedWithTheLatestFederatedToken(t *testing.T) {
	s := newScene(t)
	path := s.file("first")
	s.SetIdentity(armsim.Identity{ClientID: azuretest.ClientID, FederatedToken: "first"})
	c, client := s.mustOpen(keys{"useFederatedWorkloadIdentityExtension": true, "aadFederatedTokenFile": path})
	skip := stopClock(c)
	s.must(s.read(client))
	s.SetIdentity(armsim.Identity{ClientID: azuretest.ClientID, FederatedToken: "second"})
	s.RevokeTokens(azuretest.ClientID)
	s.write(path, "second")
	for range 3 {
		wantError(t, s.read(client), "Azure rejects the credentials")
	}
	skip()
	s.must(s.read(client))
	wantSame(t, len(s.Logins()), 2)
}

func TestACertificateFileIsFollowedAndTheLastGoodOneKept(t *testing.T) {
	s := newScene(t)
	path := s.file(s.newCertificate())
	c, client := s.mustOpen(keys{"aadClientSecret": nil, "aadClientCertPath": path})
	skip := stopClock(c)
	s.must(s.read(client))
	s.write(path, "-----BEGIN CERTIFICATE-----\nMII")
	for range 2 {
		skip()
		s.must(s.read(client))
	}
	wantSame(t, strings.Count(s.logs(), "Keeping the last good Azure certificate"), 1)
	s.write(path, s.newCertificate())
	skip()
	s.must(s.read(client))
}

func TestARotatedSecretReachesAnOperationThatIsUnderWay(t *testing.T) {
	s := newScene(t)
	c, client := s.mustOpen()
	finish := make(chan struct{})
	s.Once(http.MethodPut, "routeTables", armsim.Fault{When: armsim.Hold, Until: finish})
	var rotate sync.Once
	s.answer = func(req *http.Request) *http.Response {
		if req.Method != http.MethodPut {
			return nil
		}
		reply, err := s.transport.Do(req)
		s.must(err)
		rotate.Do(func() {
			s.SetIdentity(armsim.Identity{ClientID: azuretest.ClientID, Secret: "rotated"})
			s.RevokeTokens(azuretest.ClientID)
			rebuild, err := s.reload(c, keys{"aadClientSecret": "rotated"})
			s.must(err)
			wantSame(t, rebuild, false)
			close(finish)
		})
		return reply
	}
	_, err := arm.Put(t.Context(), client, s.RouteTable, nil, &keys{"location": azuretest.Location})
	s.must(err)
	wantSame(t, len(s.Logins()), 2)
	wantSame(t, len(s.Calls().Where(func(c armsim.Call) bool { return c.Poll })) > 0, true)
}

func TestARefusedReloadChangesNothing(t *testing.T) {
	s := newScene(t)
	c, client := s.mustOpen()
	_, before := c.Current()
	for want, changes := range map[string]keys{
		"vmType: unknown value":                     {"vmType": "wrong"},
		"a change of resourceGroup needs a restart": {"resourceGroup": "other"},
		"there are no credentials":                  {"aadClientSecret": nil},
		"aadClientCertPath: open absent":            {"aadClientSecret": nil, "aadClientCertPath": "absent"},
	} {
		_, err := s.reload(c, keys{"aadClientSecret": "wrong", "userAgent": "new"}, changes)
		wantError(t, err, want)
		same, after := c.Current()
		wantSame(t, after, before)
		wantSame(t, same == client, true)
		s.must(s.read(client))
	}
}

func TestOtherSettingsAreReloadedOnlyOnRequestAndKeepAPause(t *testing.T) {
	s := newScene(t)
	c, _ := s.mustOpen()
	changes := keys{"userAgent": "a name that is longer than 24 bytes", "subnetName": "other", "useManagedIdentityExtension": true}
	rebuild, err := c.Reload(cloudprovider.ConfigChange{Config: strings.NewReader(string(s.Config(changes))), CredentialsOnly: true})
	client, settings := c.Current()
	s.must(errors.Join(err, s.read(client)))
	wantSame(t, []any{rebuild, settings.Network.Subnet, s.Logins()[0].Method}, []any{false, "nodes", "managed"})
	wantSame(t, strings.HasPrefix(s.lastCall().UserAgent, "tropopause/"), true)

	rebuild, err = s.reload(c, changes)
	client, settings = c.Current()
	s.must(errors.Join(err, s.read(client)))
	wantSame(t, []any{rebuild, settings.Network.Subnet}, []any{true, "other"})
	wantSame(t, strings.HasPrefix(s.lastCall().UserAgent, "a name that is longer than 24 bytes tropopause/"), true)

	s.Throttle(time.Hour)
	wantError(t, s.read(client), "throttled")
	_, err = s.reload(c)
	s.must(err)
	renewed, _ := c.Current()
	wantError(t, s.read(renewed), "throttled")
	wantSame(t, []any{renewed == client, s.EarlyCalls()}, []any{false, 0})
}
