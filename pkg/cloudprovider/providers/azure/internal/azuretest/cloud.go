// Package azuretest gives a test an Azure subscription of its own: the simulator on loopback,
// with what an installer makes, and a client that goes through the real SDK.
//
// The methods of Cloud take an arm.ID and fail the test on an error. Those of the embedded
// armsim.Server give the log of calls, hooks, roles, throttling and switches.
package azuretest

import (
	"bytes"
	"context"
	"net/http"
	"testing"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/cloud"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"

	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/arm"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/config"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/role"
	"github.com/tropopause/tropopause/test/armsim"
)

const (
	// Location has the zones 1 to 3. The simulator also has westus, with none.
	Location = "eastus2"
	// ClientID is the manager's. It is the system-assigned identity too.
	ClientID = "33333333-3333-3333-3333-333333333333"
	// ClientSecret signs ClientID in.
	ClientSecret = "simulated-secret"
)

// Cloud is a simulator with one resource group.
type Cloud struct {
	*armsim.Server
	Client *arm.Client
	// Settings are what ConfigFile gives when it is read.
	Settings config.Settings

	// Group is "Sim-RG", which Settings spell in lower case. Subnet has 10.224.0.0/16 and
	// fd00:224::/64, in a VNet of 10.224.0.0/12 and fd00:224::/48, and uses the SecurityGroup.
	Group, VNet, Subnet, SecurityGroup arm.ID
	// RouteTable is the one that Settings name. It does not exist at the start.
	RouteTable arm.ID

	t testing.TB
}

// Start returns a Cloud that lasts as long as the test. Tests with one may run in parallel.
func Start(t testing.TB) *Cloud {
	t.Helper()
	server, err := armsim.Start(armsim.Options{})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(server.Close)
	server.SetIdentity(armsim.Identity{ClientID: ClientID, Secret: ClientSecret, Managed: true, SystemAssigned: true})
	group := arm.Group(server.Subscription, "Sim-RG")
	c := &Cloud{
		Server: server, t: t, Group: group,
		VNet: group.Network("virtualNetworks", "sim-vnet"), Subnet: group.Network("virtualNetworks", "sim-vnet", "subnets", "nodes"),
		SecurityGroup: group.Network("networkSecurityGroups", "sim-nsg"), RouteTable: group.Network("routeTables", "sim-routes"),
	}
	c.AddGroup(group.Name())
	c.Seed(c.SecurityGroup, `{}`)
	c.Seed(c.VNet, `{"properties":{"addressSpace":{"addressPrefixes":["10.224.0.0/12","fd00:224::/48"]}}}`)
	c.Seed(c.Subnet, `{"properties":{"addressPrefixes":["10.224.0.0/16","fd00:224::/64"],"networkSecurityGroup":{"id":"`+string(c.SecurityGroup)+`"}}}`)
	c.Settings, _, err = config.Parse(bytes.NewReader(c.Config()))
	c.check(err)
	c.Client = c.NewClient()
	return c
}

// NewClient returns a client that shares nothing with any other, as after a restart.
func (c *Cloud) NewClient() *arm.Client { return c.clientWith(c.ClientOptions()) }

func (c *Cloud) clientWith(options policy.ClientOptions) *arm.Client {
	client, err := arm.NewClient(c.Credential(), options)
	c.check(err)
	return client
}

// HTTPClient trusts the simulator, and refuses every other address.
func (c *Cloud) HTTPClient() *http.Client {
	client := c.Server.Client()
	c.t.Cleanup(client.CloseIdleConnections)
	return client
}

// ClientOptions aim any client of the SDK at the simulator. It retries three times, at once.
func (c *Cloud) ClientOptions() policy.ClientOptions {
	return policy.ClientOptions{
		Transport: c.HTTPClient(),
		Retry:     policy.RetryOptions{RetryDelay: time.Millisecond, MaxRetryDelay: 10 * time.Millisecond},
		Cloud: cloud.Configuration{
			ActiveDirectoryAuthorityHost: c.URL,
			Services:                     map[cloud.ServiceName]cloud.ServiceConfiguration{cloud.ResourceManager: {Endpoint: c.URL, Audience: c.URL}},
		},
	}
}

// Credential has a token of ClientID that needs no login.
func (c *Cloud) Credential() azcore.TokenCredential { return staticToken(c.IssueToken(ClientID)) }

type staticToken string

func (token staticToken) GetToken(context.Context, policy.TokenRequestOptions) (azcore.AccessToken, error) {
	return azcore.AccessToken{Token: string(token), ExpiresOn: time.Now().Add(time.Hour)}, nil
}

// AllowOnly gives the manager a role with the actions of these needs, and no others.
func (c *Cloud) AllowOnly(needs ...[]role.Need) {
	var actions []string
	for _, part := range needs {
		for _, need := range part {
			actions = append(actions, need.Action)
		}
	}
	c.Allow(actions...)
}

func (c *Cloud) check(err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatal(err)
	}
}
