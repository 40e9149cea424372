package connect

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"

	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/config"
)

func TestTheKnownCloudsAreFoundWithNoRequest(t *testing.T) {
	s := newScene(t)
	public := endpoints{"https://management.azure.com", "https://management.core.windows.net/", "https://login.microsoftonline.com/"}
	for cloud, want := range map[config.Cloud]endpoints{
		{}:                             public,
		{Name: config.PublicCloud}:     public,
		{Name: config.ChinaCloud}:      {"https://management.chinacloudapi.cn", "https://management.core.chinacloudapi.cn/", "https://login.chinacloudapi.cn/"},
		{Name: config.GovernmentCloud}: {"https://management.usgovcloudapi.net", "https://management.core.usgovcloudapi.net/", "https://login.microsoftonline.us/"},
	} {
		got, err := findEndpoints(t.Context(), cloud, policy.ClientOptions{Transport: s})
		s.must(err)
		wantSame(t, got, want)
	}
}

func listed(name, manager, login, audiences string) string {
	return fmt.Sprintf(`{"name":%q,"resourceManager":%q,"authentication":{"loginEndpoint":%q,"audiences":[%s]}}`, name, manager, login, audiences)
}

func TestAnEndpointsMetadataIsSearchedForTheCloud(t *testing.T) {
	s := newScene(t)
	_, client := s.mustOpen(keys{"cloud": "azurepubliccloud", "resourceManagerEndpoint": s.URL + "/"})
	s.must(s.read(client))

	s.answerWith("/endpoints", http.StatusOK, "["+listed("Other", s.URL+"/other", s.URL, `"other"`)+","+listed("Depot", "", s.URL, `"`+s.URL+`"`)+"]")
	_, client = s.mustOpen(keys{"cloud": "DEPOT"})
	s.must(s.read(client))
}

func TestMetadataThatDoesNotServeIsAnErrorAndNeverThePublicCloud(t *testing.T) {
	s := newScene(t)
	for body, want := range map[string]string{
		"[" + listed("Depots", "", s.URL, `"a"`) + "]":                `its metadata lacks the cloud Depot; did you mean "Depots"?`,
		"[" + listed("Depot", "", s.URL, "") + "]":                    "authentication.audiences is missing",
		"[" + listed("Depot", "", "http://127.0.0.1", `"a"`) + "]":    "authentication.loginEndpoint must be like https://host",
		"[" + listed("Depot", "http://127.0.0.1", s.URL, `"a"`) + "]": "a resourceManager without https",
		"[" + listed("Depot", "", "", `"a"`) + "]":                    "the cloud has no login endpoint",
		"[]":     "no list of clouds",
		"<html>": "no list of clouds",
	} {
		s.answerWith("/endpoints", http.StatusOK, body)
		_, err := s.open(keys{"cloud": "Depot"})
		wantError(t, err, want)
	}
	s.answerWith("/endpoints", http.StatusNotFound, "")
	_, err := s.open()
	wantError(t, err, "resourceManagerEndpoint "+s.URL, "HTTP 404")
	s.answer = nil
	_, err = s.open(keys{"cloud": "AzureChinaCloud"})
	wantError(t, err, "its metadata lacks the cloud AzureChinaCloud")
}

func TestAFileDescribesACloud(t *testing.T) {
	s := newScene(t)
	stack, alone := keys{"cloud": "AzureStackCloud", "disableAzureStackCloud": true}, keys{"resourceManagerEndpoint": nil}
	describe := func(format string) { t.Setenv(config.CloudFileVariable, s.file(fmt.Sprintf(format, s.URL))) }
	_, err := s.open(stack, alone)
	wantError(t, err, "needs resourceManagerEndpoint, or the variable AZURE_ENVIRONMENT_FILEPATH")

	describe("\ufeff" + `{"name":"x","ResourceManagerEndpoint":%[1]q,"tokenAudience":%[1]q,"activeDirectoryEndpoint":%[1]q,"resourceIdentifiers":{}}`)
	// The simulator's metadata lacks this cloud, so the file must win.
	for _, endpoint := range []keys{alone, nil} {
		_, client := s.mustOpen(stack, endpoint)
		s.must(s.read(client))
	}

	describe(`{"resourceManagerEndpoint":%[1]q,"tokenAudience":%[1]q}`)
	_, client := s.mustOpen(stack, alone, keys{"useManagedIdentityExtension": true})
	s.must(s.read(client))
	_, err = s.open(stack, alone)
	wantError(t, err, "add activeDirectoryEndpoint")
	s.answerWith("/endpoints", http.StatusOK, "["+listed("AzureStackCloud", s.URL+"/other", s.URL, `"other"`)+"]")
	_, client = s.mustOpen(stack)
	s.must(s.read(client))

	describe(`{"resourceManagerEndpoint":%q}`)
	_, err = s.open(stack, alone)
	wantError(t, err, "AZURE_ENVIRONMENT_FILEPATH /", "tokenAudience is missing")
	t.Setenv(config.CloudFileVariable, "absent")
	_, err = s.open(stack, alone)
	wantError(t, err, "AZURE_ENVIRONMENT_FILEPATH absent: no such file")
}
