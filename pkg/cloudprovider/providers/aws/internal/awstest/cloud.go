// Package awstest gives a test an AWS account of its own: moto on loopback, behind a proxy
// that counts calls, injects faults and adds behaviour of AWS that moto lacks. It sets the
// environment, so its tests cannot be parallel.
package awstest

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing"
	elbv2 "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"

	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/account"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/config"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/iam"
)

const (
	region = "us-west-2"
	// adminKey marks the test's own calls. All others are the product's.
	adminKey = "admin"
)

// Cloud is one account, with a VPC that is ready for a cluster.
type Cloud struct {
	// These are an admin's clients. They see the added behaviour, but are never counted,
	// faulted, denied, lagged or given small pages.
	EC2     *ec2.Client
	Classic *elb.Client
	Network *elbv2.Client

	URL, Region, ClusterID string
	// NodeGroup is a cluster-tagged security group, and Gateway the internet gateway.
	VPC, NodeGroup, Gateway string
	// MainTable is untagged, and routes the public subnets.
	MainTable string
	// Subnets are public and cluster-tagged, and lie in the first two of the three Zones.
	Zones, Subnets []string

	t      *testing.T
	proxy  *proxy
	client *http.Client
	env    []string
	layout layout
}

// New returns a new account, and points the AWS_* environment at it. If loops are given, a
// call that their IAM policy lacks fails the test.
func New(t *testing.T, loops ...iam.Loop) *Cloud {
	t.Helper()
	p := newProxy(t)
	p.model = newModel(p.forward)
	p.serve = p.model.serve
	if len(loops) > 0 {
		p.policy = iam.Actions(loops...)
	}
	return newCloud(t, p)
}

// NewPlain is New with moto as it is. Calls are counted and can be faulted or denied, but
// nothing is added.
func NewPlain(t *testing.T) *Cloud {
	t.Helper()
	p := newProxy(t)
	p.serve = p.forward
	return newCloud(t, p)
}

func newCloud(t *testing.T, p *proxy) *Cloud {
	t.Helper()
	server := httptest.NewServer(p)
	c := &Cloud{
		URL: server.URL, Region: region, ClusterID: "demo",
		Zones: []string{region + "a", region + "b", region + "c"},
		t:     t, proxy: p, client: loopbackClient(),
	}
	t.Cleanup(func() {
		close(p.closing)
		c.client.CloseIdleConnections()
		server.Close()
	})
	admin := aws.Config{
		Region: region, BaseEndpoint: &c.URL, HTTPClient: c.client, RetryMaxAttempts: 1,
		Credentials: credentials.NewStaticCredentialsProvider(adminKey, "secret", ""),
	}
	c.EC2, c.Classic, c.Network = ec2.NewFromConfig(admin), elb.NewFromConfig(admin), elbv2.NewFromConfig(admin)
	c.setEnvironment()
	c.layOut()
	return c
}

func (c *Cloud) setEnvironment() {
	values := map[string]string{}
	for _, entry := range os.Environ() {
		if name, _, _ := strings.Cut(entry, "="); strings.HasPrefix(name, "AWS_") {
			values[name] = ""
		}
	}
	values["AWS_ACCESS_KEY_ID"], values["AWS_SECRET_ACCESS_KEY"] = "manager", "secret"
	values["AWS_CONFIG_FILE"], values["AWS_SHARED_CREDENTIALS_FILE"] = os.DevNull, os.DevNull
	values["AWS_ENDPOINT_URL"] = c.URL
	values["AWS_EC2_METADATA_DISABLED"] = "true"
	values["AWS_MAX_ATTEMPTS"] = "1"
	for name, value := range values {
		c.t.Setenv(name, value)
		c.env = append(c.env, name+"="+value)
	}
}

// Env returns what a child process needs added to its environment. A request of the child's
// for any host but loopback goes to a server that refuses it and fails the test.
func (c *Cloud) Env() []string {
	trap := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		c.t.Errorf("a child process tried to reach %s", r.Host)
		w.WriteHeader(http.StatusForbidden)
	}))
	c.t.Cleanup(trap.Close)
	env := []string{"NO_PROXY=", "no_proxy="}
	for _, name := range []string{"HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"} {
		env = append(env, name+"="+trap.URL)
	}
	return append(env, c.env...)
}

// Config returns a cloud.conf that names the region, VPC and cluster, followed by lines.
func (c *Cloud) Config(lines ...string) string {
	global := []string{"[Global]", "Region = " + c.Region, "VPC = " + c.VPC, "KubernetesClusterID = " + c.ClusterID}
	return strings.Join(append(global, lines...), "\n") + "\n"
}

// Connect does what a newly started manager does with Config(lines...).
func (c *Cloud) Connect(lines ...string) (*account.Account, config.Settings) {
	c.t.Helper()
	settings, _, err := config.Parse(strings.NewReader(c.Config(lines...)))
	c.check(err)
	connected, err := account.Connect(c.t.Context(), settings, account.Options{HTTPClient: c.client})
	c.check(err)
	return connected, settings
}

// HTTPClient returns a client that reaches only loopback addresses.
func (c *Cloud) HTTPClient() *http.Client { return c.client }

func loopbackClient() *http.Client {
	return &http.Client{Transport: &http.Transport{
		MaxIdleConnsPerHost: 200,
		DialContext: func(ctx context.Context, network, address string) (net.Conn, error) {
			if target, err := netip.ParseAddrPort(address); err != nil || !target.Addr().IsLoopback() {
				return nil, fmt.Errorf("a test may not reach %s", address)
			}
			return new(net.Dialer).DialContext(ctx, network, address)
		},
	}}
}

func (c *Cloud) check(err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatal(err)
	}
}
