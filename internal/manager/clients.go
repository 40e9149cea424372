package manager

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/utils/lru"

	"github.com/tropopause/tropopause/internal/access"
	"github.com/tropopause/tropopause/internal/configfile"
	"github.com/tropopause/tropopause/internal/extension"
	"github.com/tropopause/tropopause/internal/version"
)

// clients hands out identities on the API server, one for each account.
type clients struct {
	options *options
	process *access.Identity
	open    func(account string) (*access.Identity, error)

	mu       sync.Mutex
	accounts map[string]*access.Identity
}

// newClients takes the config of the flags if it is given none.
func newClients(ctx context.Context, o *options, config *rest.Config) (_ *clients, err error) {
	if config == nil {
		if config, err = o.restConfig(); err != nil {
			return nil, err
		}
	}
	remedy := fmt.Sprintf("apply the output of '%s rbac'", o.manager.Name)
	process, err := access.NewIdentity(ctx, config, remedy)
	if err != nil {
		return nil, fmt.Errorf("--kubeconfig %s: %w", o.generic.ClientConnection.Kubeconfig, err)
	}
	return &clients{
		options:  o,
		process:  process,
		accounts: map[string]*access.Identity{},
		open: func(account string) (*access.Identity, error) {
			return process.ServiceAccount(ctx, o.accountNamespace, account)
		},
	}, nil
}

// identity is the process's own unless loops use service accounts.
func (c *clients) identity(account string) (*access.Identity, error) {
	if !c.options.useAccounts {
		return c.process, nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.accounts[account] == nil {
		identity, err := c.open(account)
		if err != nil {
			return nil, fmt.Errorf("making a client for service account %s: %w", account, err)
		}
		c.accounts[account] = identity
	}
	return c.accounts[account], nil
}

// config serves code outside the loops, which asks by the unprefixed name.
func (c *clients) config(account string) (*rest.Config, error) {
	identity, err := c.identity(c.options.accountPrefix + account)
	if err != nil {
		return nil, err
	}
	return identity.Config(account), nil
}

func (o *options) restConfig() (*rest.Config, error) {
	connection := o.generic.ClientConnection
	config, err := loadKubeconfig(connection.Kubeconfig, o.master)
	if err != nil {
		return nil, err
	}
	config.UserAgent = o.manager.Name + "/" + version.String()
	config.ContentType = connection.ContentType
	config.DisableCompression = true
	config.WarningHandler = newWarnings{next: rest.WarningLogger{}, seen: lru.New(256)}
	// Worker counts already bound the load, and the server has its own fair queuing.
	config.QPS, config.Burst = -1, int(connection.Burst)
	if connection.QPS > 0 {
		config.QPS = connection.QPS
	}
	return config, nil
}

func loadKubeconfig(path, master string) (*rest.Config, error) {
	if path == "" && master == "" {
		config, err := rest.InClusterConfig()
		if errors.Is(err, rest.ErrNotInCluster) {
			return nil, extension.ErrNoCluster
		}
		return config, err
	}
	if path != "" {
		// clientcmd would read a file of any size, and has several voices for a missing one.
		if _, err := configfile.Read(path); err != nil {
			return nil, fmt.Errorf("--kubeconfig: %w", err)
		}
	}
	config, err := clientcmd.BuildConfigFromFlags(master, path)
	if clientcmd.IsEmptyConfig(err) {
		return nil, fmt.Errorf("--kubeconfig %s names no cluster: set current-context in it", path)
	} else if err != nil {
		return nil, fmt.Errorf("--kubeconfig %s: %w", path, err)
	}
	return config, nil
}
