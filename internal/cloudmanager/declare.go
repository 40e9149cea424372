// Package cloudmanager declares the cloud-controller-manager: its loops, and how
// it opens and initialises a provider.
package cloudmanager

import (
	"context"
	"errors"
	"io"
	"time"

	"github.com/spf13/pflag"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	upstream "k8s.io/cloud-provider"
	stock "k8s.io/cloud-provider/options"

	"github.com/tropopause/tropopause/internal/access"
	"github.com/tropopause/tropopause/internal/cloud"
	"github.com/tropopause/tropopause/internal/controllers/cloud/node"
	"github.com/tropopause/tropopause/internal/controllers/cloud/nodeipam"
	"github.com/tropopause/tropopause/internal/controllers/cloud/nodelifecycle"
	"github.com/tropopause/tropopause/internal/controllers/cloud/orphan"
	"github.com/tropopause/tropopause/internal/controllers/cloud/route"
	"github.com/tropopause/tropopause/internal/controllers/cloud/service"
	"github.com/tropopause/tropopause/internal/controllers/cloud/tagging"
	"github.com/tropopause/tropopause/internal/controllers/cloud/volume"
	"github.com/tropopause/tropopause/internal/extension"
	"github.com/tropopause/tropopause/internal/manager"
)

const managerName = "cloud-controller-manager"

// Declare returns the manager for a choice of providers.
func Declare(providers []Provider) manager.Manager {
	c := &cloud.Cloud{}
	choice := &choice{providers: providers}
	var provider upstream.Interface
	initializer, lifecycle, routes := node.Controller(c), withAzureGrace(nodelifecycle.Controller(c)), route.Controller(c)
	reportUninitialized(c, &initializer, &lifecycle)
	allocator := nodeipam.Controller(c, lendFlag(&routes, "cluster-cidr"))
	controllers := []manager.Controller{
		initializer,
		lifecycle,
		allocator,
		routes,
		service.Controller(c),
		volume.Controller(c),
		orphan.Controller(c),
		tagging.Controller(c),
	}
	controllers = append(controllers, choice.vendorControllers()...)
	return withDashboard(c, manager.Manager{
		Name:         managerName,
		Summary:      "Runs the loops that connect a Kubernetes cluster to its cloud: nodes, routes, load balancers and volumes.",
		SecurePort:   upstream.CloudControllerManagerPort,
		Controllers:  controllers,
		OffByDefault: func() ([]string, error) { return choice.leftOut(controllers, allocator.Name) },
		Flags: func(fs *pflag.FlagSet) {
			choice.addFlags(fs)
			c.AddFlags(fs)
		},
		FlagAliases:    azureAliases(),
		StockFlags:     stockFlags(),
		Rules:          []rbacv1.PolicyRule{access.Rule("", "namespaces", "get", metav1.NamespaceSystem)},
		NamespaceRules: choice.source.rules,
		Accounts:       choice.accounts,
		Trim:           c.Trim,
		CheckConfig:    func(out io.Writer) error { return errors.Join(c.Validate(), choice.checkConfig(out)) },
		Extensions:     extension.Extensions{Commands: choice.commands(c, &provider)},
		Prepare: func(ctx context.Context, client kubernetes.Interface) error {
			if err := c.Validate(); err != nil {
				return err
			}
			opened, err := choice.open(ctx, client)
			if err == nil {
				provider = opened.provider
				c.Use(provider)
				choice.follow(ctx, client, opened)
			}
			return err
		},
		Lead: func(ctx context.Context, process manager.Process) error {
			if c.Identify(ctx, process.Client); ctx.Err() == nil {
				// The provider keeps the long context, which tells it when to stop.
				return manager.Step(ctx, "Initialize", 5*time.Minute, func(context.Context) error { return initialize(ctx, provider, process) })
			}
			return ctx.Err()
		},
	})
}

// stockFlags come from the library, so that none is ever missing.
func stockFlags() *pflag.FlagSet {
	all := pflag.NewFlagSet("stock", pflag.ContinueOnError)
	options, err := stock.NewCloudControllerManagerOptions()
	if err != nil {
		// It only converts compiled-in defaults, and a test covers the result.
		return all
	}
	for _, fs := range options.Flags(nil, nil, nil, nil, nil).FlagSets {
		all.AddFlagSet(fs)
	}
	return all
}

// lendFlag returns a reader of one of a loop's flags, since only one loop can declare it.
func lendFlag(owner *manager.Controller, name string) func() string {
	declare := owner.Flags
	var flag *pflag.Flag
	owner.Flags = func(fs *pflag.FlagSet) {
		declare(fs)
		flag = fs.Lookup(name)
	}
	return func() string { return flag.Value.String() }
}
