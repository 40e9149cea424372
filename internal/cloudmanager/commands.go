package cloudmanager

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	upstream "k8s.io/cloud-provider"

	"github.com/tropopause/tropopause/internal/cloud"
	"github.com/tropopause/tropopause/internal/extension"
	"github.com/tropopause/tropopause/internal/inspect"
	"github.com/tropopause/tropopause/internal/inspect/doctor"
	"github.com/tropopause/tropopause/internal/inspect/orphans"
	"github.com/tropopause/tropopause/internal/inspect/plan"
)

// commands open the provider in place of Prepare, and leave it where Lead finds it.
func (c *choice) commands(cl *cloud.Cloud, provider *upstream.Interface) []extension.Command {
	p := inspect.Provider{
		Cloud: cl,
		Open: func(ctx context.Context, client kubernetes.Interface) (warnings []string, err error) {
			if err := cl.Validate(); err != nil {
				return nil, err
			} else if client == nil && c.source.inSecret() {
				return nil, fmt.Errorf("%s: there is no cluster to read it from: pass a file as --cloud-config", &c.source)
			}
			opened, err := c.open(ctx, client)
			if err == nil {
				*provider = opened.provider
				cl.Use(opened.provider)
				cl.BePatient()
			}
			return opened.warnings, err
		},
		Initialize: func(ctx context.Context, config *rest.Config) error {
			if config == nil {
				// A provider may make its clients with OrDie.
				config = &rest.Config{Host: "cluster.invalid", Transport: noCluster{}}
			}
			return contain(func() error {
				(*provider).Initialize(clientBuilder(func(string) (*rest.Config, error) { return rest.CopyConfig(config), nil }), ctx.Done())
				return nil
			})
		},
	}
	for _, controller := range c.vendorControllers() {
		p.VendorLoops = append(p.VendorLoops, controller.Name)
	}
	return []extension.Command{plan.Command(p), doctor.Command(p), orphans.Command(p)}
}

type noCluster struct{}

func (noCluster) RoundTrip(*http.Request) (*http.Response, error) {
	return nil, errors.New("there is no cluster")
}
