// Package connect makes the client for a configuration: it finds the cloud, signs in, and
// measures each request. It follows the configuration as that changes.
package connect

import (
	"context"
	"reflect"
	"strings"
	"sync/atomic"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore/cloud"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
	"k8s.io/klog/v2"

	"github.com/tropopause/tropopause/internal/version"
	"github.com/tropopause/tropopause/pkg/cloudprovider"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/arm"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/config"
)

// These bound one request, so that a hung connection leaves time for another. ARM may take
// long over a large list.
const (
	loginTryTimeout = 20 * time.Second
	armTryTimeout   = 2 * time.Minute
)

// Options are what a program, and not its user, chooses.
type Options struct {
	// Transport carries every request. If it is nil, the SDK's own does.
	Transport policy.Transporter
}

// Connection is the way to one cloud.
type Connection struct {
	base    policy.ClientOptions
	signer  *signer
	current atomic.Pointer[generation]
}

type generation struct {
	client   *arm.Client
	settings config.Settings
}

// Open makes no request, but for the metadata of a resourceManagerEndpoint. So a login
// service that is down fails calls, and not the start.
func Open(ctx context.Context, settings config.Settings, options Options) (*Connection, error) {
	registerMetrics()
	if err := settings.Auth.Identity.Check(); err != nil {
		return nil, credentialsError{err}
	}
	c := &Connection{base: policy.ClientOptions{Transport: options.Transport, Retry: policy.RetryOptions{TryTimeout: loginTryTimeout}}}
	var err error
	if c.base.Cloud, err = findCloud(ctx, settings.Auth.Cloud, c.base); err != nil {
		return nil, err
	}
	c.signer = &signer{options: c.base, log: klog.FromContext(ctx), now: time.Now}
	if err := c.signer.use(settings.Auth.Identity); err != nil {
		return nil, credentialsError{err}
	}
	// The signer stands in for the SDK's credential.
	client, err := arm.NewClient(nil, c.clientOptions(settings.Requests))
	if err != nil {
		return nil, err
	}
	c.current.Store(&generation{client, settings})
	klog.FromContext(ctx).Info("Using Azure", "endpoint", c.base.Cloud.Services[cloud.ResourceManager].Endpoint, "subscription", settings.Subscription,
		"resourceGroup", settings.ResourceGroup, "location", settings.Location, "signIn", settings.Auth.Identity.Method)
	return c, nil
}

// Current returns the client and the settings that are in force.
func (c *Connection) Current() (*arm.Client, config.Settings) {
	current := c.current.Load()
	return current.client, current.settings
}

// Reload serves cloudprovider.ConfigReloader, and changes nothing if it fails. New
// credentials reach every client, earlier ones and their running operations included.
// It reports whether anything else has changed: what was built on Current is then out of date.
func (c *Connection) Reload(change cloudprovider.ConfigChange) (rebuild bool, err error) {
	client, old := c.Current()
	next, _, err := config.Parse(change.Config)
	if err != nil {
		return false, err
	}
	if next, err = old.Reloaded(next, change.CredentialsOnly); err != nil {
		return false, err
	}
	if next.Requests != old.Requests {
		if client, err = client.Renewed(nil, c.clientOptions(next.Requests)); err != nil {
			return false, err
		}
	}
	if next.Auth.Identity != old.Auth.Identity {
		if err := c.signer.use(next.Auth.Identity); err != nil {
			return false, err
		}
	}
	c.current.Store(&generation{client, next})
	old.Auth = next.Auth
	return !reflect.DeepEqual(old, next), nil
}

func (c *Connection) clientOptions(requests config.Requests) policy.ClientOptions {
	options := c.base
	options.Retry = policy.RetryOptions{MaxRetries: requests.Retries, RetryDelay: requests.RetryDelay, TryTimeout: armTryTimeout}
	options.PerCallPolicies = []policy.Policy{
		userAgent(strings.TrimSpace(requests.UserAgent + " tropopause/" + version.String())),
		policyFunc(explainDeadline),
	}
	options.PerRetryPolicies = []policy.Policy{c.signer, policyFunc(measure), leastRetryAfter(requests.LeastRetryAfter)}
	return options
}
