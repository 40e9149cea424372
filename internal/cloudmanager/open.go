package cloudmanager

import (
	"context"
	"errors"
	"fmt"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	upstream "k8s.io/cloud-provider"
	"k8s.io/klog/v2"

	"github.com/tropopause/tropopause/internal/manager"
	"github.com/tropopause/tropopause/pkg/cloudprovider"
)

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
	} else if o.declared.New == nil {
		return o, fmt.Errorf("the provider %s is declared without New: set it to the provider's factory", o.declared.Name)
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
