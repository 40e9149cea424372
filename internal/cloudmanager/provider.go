package cloudmanager

import (
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/pflag"
	upstream "k8s.io/cloud-provider"

	"github.com/tropopause/tropopause/internal/manager"
	"github.com/tropopause/tropopause/internal/suggest"
	"github.com/tropopause/tropopause/pkg/cloudprovider"
)

// Provider is a ccm.Provider in the runner's terms.
type Provider struct {
	Name         string
	New          upstream.Factory
	Accounts     []manager.Account
	CheckConfig  cloudprovider.ConfigChecker
	OffByDefault []string

	AllocatesNodeCIDRs bool
	Controllers        []manager.Controller
}

// choice is the provider that the flags pick.
type choice struct {
	providers     []Provider
	name          string
	source        source
	allowUntagged bool
}

func (c *choice) addFlags(fs *pflag.FlagSet) {
	usage := "The provider to run. Required. This binary has: " + strings.Join(c.names(), ", ") + "."
	for _, provider := range c.providers {
		if len(provider.OffByDefault) > 0 {
			usage += fmt.Sprintf(" With %s, --controllers=* leaves out %s.", provider.Name, strings.Join(provider.OffByDefault, ", "))
		}
	}
	fs.StringVar(&c.name, "cloud-provider", "", usage)
	c.source.addFlags(fs)
	fs.BoolVar(&c.allowUntagged, "allow-untagged-cloud", false, "Run even if the provider has no cluster ID.")
}

func (c *choice) names() []string {
	var names []string
	for _, provider := range c.providers {
		names = append(names, provider.Name)
	}
	return names
}

func (c *choice) find() (Provider, error) {
	for _, provider := range c.providers {
		if strings.EqualFold(provider.Name, c.name) {
			return provider, nil
		}
	}
	if upstream.IsCloudProvider(c.name) {
		return Provider{Name: c.name, New: func(config io.Reader) (upstream.Interface, error) {
			return upstream.GetCloudProvider(c.name, config)
		}}, nil
	}
	hint := "give the name that the provider registers"
	if len(c.providers) > 0 {
		hint = suggest.Hint(c.name, c.names())
	}
	if c.name == "" {
		return Provider{}, fmt.Errorf("--cloud-provider is required: %s", hint)
	}
	return Provider{}, fmt.Errorf("--cloud-provider: unknown provider %q: %s", c.name, hint)
}

// candidates are all the providers if none is named, so that the output of a bare rbac
// command serves whichever runs.
func (c *choice) candidates() ([]Provider, error) {
	if c.name == "" {
		return c.providers, nil
	}
	provider, err := c.find()
	if err != nil {
		return nil, err
	}
	return []Provider{provider}, nil
}

// accounts merges those of one name, which share a role.
func (c *choice) accounts() ([]manager.Account, error) {
	providers, err := c.candidates()
	var merged []manager.Account
	for _, provider := range providers {
		for _, account := range provider.Accounts {
			i := slices.IndexFunc(merged, func(a manager.Account) bool { return a.Name == account.Name })
			if i < 0 {
				merged = append(merged, account)
				continue
			}
			merged[i].Rules = slices.Concat(merged[i].Rules, account.Rules)
			merged[i].Watches = slices.Concat(merged[i].Watches, account.Watches)
		}
	}
	return merged, err
}
