package azuretest

import (
	"encoding/json"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
)

// Config returns an azure.json that signs in with ClientSecret. Each of the changes sets keys,
// and a nil value removes one.
func (c *Cloud) Config(changes ...map[string]any) []byte {
	keys := map[string]any{
		"resourceManagerEndpoint": c.URL, "tenantId": c.Tenant, "subscriptionId": c.Subscription,
		"aadClientId": ClientID, "aadClientSecret": ClientSecret,
		"resourceGroup": c.Group.Name(), "location": Location, "vmType": "vmss", "loadBalancerSku": "standard",
		"vnetName": c.VNet.Name(), "subnetName": c.Subnet.Name(), "securityGroupName": c.SecurityGroup.Name(), "routeTableName": c.RouteTable.Name(),
	}
	for _, change := range changes {
		maps.Copy(keys, change)
	}
	maps.DeleteFunc(keys, func(_ string, value any) bool { return value == nil })
	text, err := json.MarshalIndent(keys, "", "  ")
	c.check(err)
	return text
}

// ConfigFile writes Config to a new file, and returns its path.
func (c *Cloud) ConfigFile(changes ...map[string]any) string {
	return c.write("azure.json", c.Config(changes...))
}

func (c *Cloud) write(name string, content []byte) string {
	path := filepath.Join(c.t.TempDir(), name)
	c.check(os.WriteFile(path, content, 0o600))
	return path
}

// Env returns what a child process needs added to its environment. The child trusts the
// simulator, takes a managed identity from it, and inherits no Azure credentials. A request
// of the child's for any host but loopback goes to a server that refuses it and fails the test.
func (c *Cloud) Env() []string {
	trap := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		c.t.Errorf("a child process tried to reach %s", r.Host)
		w.WriteHeader(http.StatusForbidden)
	}))
	c.t.Cleanup(trap.Close)
	env := []string{"NO_PROXY=", "no_proxy=", "SSL_CERT_FILE=" + c.write("armsim.pem", c.CertificatePEM)}
	for _, name := range []string{"HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"} {
		env = append(env, name+"="+trap.URL)
	}
	for _, entry := range os.Environ() {
		name, _, _ := strings.Cut(entry, "=")
		if prefix, _, _ := strings.Cut(name, "_"); prefix == "AZURE" || prefix == "IDENTITY" || prefix == "MSI" || prefix == "IMDS" {
			env = append(env, name+"=")
		}
	}
	return append(env, c.ManagedIdentityEnv()...)
}
