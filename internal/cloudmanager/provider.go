package cloudmanager

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/pflag"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	upstream "k8s.io/cloud-provider"
	"k8s.io/klog/v2"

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

// offByDefault names the controllers that every candidate leaves out.
func (c *choice) offByDefault(controllers []manager.Controller) ([]string, error) {
	providers, err := c.candidates()
	if err != nil {
		return nil, err
	}
	var known, off []string
	for _, controller := range controllers {
		names := append([]string{controller.Name}, controller.Aliases...)
		known = append(known, names...)
		runs := func(provider Provider) bool {
			return !slices.ContainsFunc(names, func(name string) bool { return slices.Contains(provider.OffByDefault, name) })
		}
		if len(providers) > 0 && !slices.ContainsFunc(providers, runs) {
			off = append(off, controller.Name)
		}
	}
	for _, provider := range providers {
		for _, name := range provider.OffByDefault {
			if !slices.Contains(known, name) {
				return nil, fmt.Errorf("the provider %s has the unknown controller %q in OffByDefault: %s", provider.Name, name, suggest.Hint(name, known))
			}
		}
	}
	return off, nil
}

// opened is a provider and what it was made from.
type opened struct {
	provider upstream.Interface
	declared Provider
	config   config
	warnings []string
}

// open makes the provider. The warnings count even with an error.
func (c *choice) open(ctx context.Context, client kubernetes.Interface) (o opened, err error) {
	if o.declared, err = c.find(); err != nil {
		return o, err
	}
	if o.config, err = c.source.read(ctx, client); err != nil {
		return o, err
	}
	logger := klog.FromContext(ctx).WithValues(c.source.logValues()...)
	if c.source.file != "" && c.source.secret != "" {
		logger.Info("Flag has no effect, since --cloud-config is set", "flag", "--cloud-config-secret-name")
	}
	// The warnings go first, since an ignored key may be why New fails.
	report, checkErr := o.config.check(o.declared)
	logWarnings(logger, report)
	o.warnings = report.Warnings
	err = contain(func() (err error) {
		switch o.provider, err = o.declared.New(o.config.reader()); {
		case err != nil:
			return err
		case o.provider == nil:
			return errors.New("the factory returned no provider")
		case !o.provider.HasClusterID() && !c.allowUntagged:
			return errors.New("the provider has no cluster ID: configure one, or pass --allow-untagged-cloud")
		}
		return nil
	})
	switch {
	case err != nil && !o.config.given:
		return o, fmt.Errorf("--cloud-provider %s: %w", o.declared.Name, err)
	case err != nil:
		return o, fmt.Errorf("%s: %w", &c.source, err)
	case checkErr != nil:
		logger.Error(checkErr, "The provider accepts a configuration that fails its check")
	}
	return o, nil
}

// follow keeps the provider's configuration up to date until ctx ends.
func (c *choice) follow(ctx context.Context, client kubernetes.Interface, o opened) {
	logger := klog.FromContext(ctx).WithValues(c.source.logValues()...)
	if able, ok := o.provider.(cloudprovider.ConfigReloader); ok && o.config.given {
		go (&reloader{source: &c.source, client: client, declared: o.declared, provider: able, log: logger, inUse: o.config}).run(ctx)
	} else if c.source.reloadAll {
		logger.Info("Flag has no effect, since the provider reads its configuration only at start-up", "flag", "--enable-dynamic-reloading")
	}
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
