package fleet

import (
	"context"
	"errors"
	"os"

	cloudprovider "k8s.io/cloud-provider"

	tropopause "github.com/tropopause/tropopause/pkg/cloudprovider"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/local"
)

// OpenProvider returns the local provider for a config file, for as long as ctx lasts.
func OpenProvider(ctx context.Context, configFile string) (cloudprovider.Interface, error) {
	config, err := os.Open(configFile)
	if err != nil {
		return nil, err
	}
	defer config.Close()
	provider, err := local.New(config)
	if err != nil {
		return nil, err
	}
	provider.Initialize(nil, ctx.Done())
	return provider, nil
}

// Instances lists the cloud's instances by the name of their Node.
func Instances(ctx context.Context, provider cloudprovider.Interface) (map[string]cloudprovider.InstanceMetadata, error) {
	lister, ok := provider.(tropopause.InstanceLister)
	if !ok {
		return nil, errors.New("the provider cannot list instances")
	}
	listed, err := lister.ListInstances(ctx)
	byName := make(map[string]cloudprovider.InstanceMetadata, len(listed))
	for _, instance := range listed {
		byName[instance.NodeNames[0]] = instance.InstanceMetadata
	}
	return byName, err
}
