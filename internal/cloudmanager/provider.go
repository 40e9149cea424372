package cloudmanager

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/pflag"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	upstream "k8s.io/cloud-provider"

	"github.com/tropopause/tropopause/internal/configfile"
	"github.com/tropopause/tropopause/internal/suggest"
	"github.com/tropopause/tropopause/pkg/manager"
)

// Provider mirrors ccm.Provider, which documents it.
type Provider struct {
	Name     string
	New      upstream.Factory
	Accounts []manager.Account
}

// choice is the provider that the flags pick.
type choice struct {
	providers     []Provider
	name          string
	configFile    string
	allowUntagged bool
}

func (c *choice) addFlags(fs *pflag.FlagSet) {
	fs.StringVar(&c.name, "cloud-provider", "", "The provider to run. Required. This binary has: "+strings.Join(c.names(), ", ")+".")
	fs.StringVar(&c.configFile, "cloud-config", "", "The provider's configuration file, of at most 1 MiB.")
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

// accounts needs no --cloud-provider, so that a bare rbac command works.
func (c *choice) accounts() ([]manager.Account, error) {
	if c.name == "" && len(c.providers) == 1 {
		return c.providers[0].Accounts, nil
	} else if c.name == "" {
		return nil, nil
	}
	provider, err := c.find()
	return provider.Accounts, err
}

func (c *choice) open() (opened upstream.Interface, err error) {
	provider, err := c.find()
	if err != nil {
		return nil, err
	}
	source := "--cloud-provider " + provider.Name
	var config io.Reader
	if c.configFile != "" {
		text, err := configfile.Read(c.configFile)
		if err != nil {
			return nil, fmt.Errorf("--cloud-config: %w", err)
		}
		config, source = bytes.NewReader(text), "--cloud-config "+c.configFile
	}
	err = contain(func() (err error) {
		switch opened, err = provider.New(config); {
		case err != nil:
			return err
		case opened == nil:
			return errors.New("the factory returned no provider")
		case !opened.HasClusterID() && !c.allowUntagged:
			return errors.New("the provider has no cluster ID: configure one, or pass --allow-untagged-cloud")
		}
		return nil
	})
	if err != nil {
		return nil, fmt.Errorf("%s: %w", source, err)
	}
	return opened, nil
}

func initialize(ctx context.Context, provider upstream.Interface, process manager.Process) error {
	return contain(func() error {
		provider.Initialize(clientBuilder(process.Config), ctx.Done())
		if user, ok := provider.(upstream.InformerUser); ok {
			user.SetInformers(process.Informers)
		}
		return nil
	})
}

// contain turns a provider's panic into an error.
func contain(run func() error) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("the provider panicked: %v", cause)
		}
	}()
	return run()
}

// clientBuilder gives a provider the accounts that it asks for. It makes no
// request, so its OrDie methods can fail only on a broken kubeconfig, which
// start-up has already ruled out.
type clientBuilder func(account string) (*rest.Config, error)

func (b clientBuilder) Config(name string) (*rest.Config, error) { return b(name) }

func (b clientBuilder) ConfigOrDie(name string) *rest.Config {
	config, err := b(name)
	if err != nil {
		panic(err)
	}
	return config
}

func (b clientBuilder) Client(name string) (kubernetes.Interface, error) {
	config, err := b(name)
	if err != nil {
		return nil, err
	}
	return kubernetes.NewForConfig(config)
}

func (b clientBuilder) ClientOrDie(name string) kubernetes.Interface {
	return kubernetes.NewForConfigOrDie(b.ConfigOrDie(name))
}
