// Command stock is the benchmark's baseline: the loops of k8s.io/cloud-provider
// around the local provider. No other code may import those loops.
package main

import (
	"os"

	"k8s.io/apimachinery/pkg/util/wait"
	cloudprovider "k8s.io/cloud-provider"
	"k8s.io/cloud-provider/app"
	"k8s.io/cloud-provider/app/config"
	"k8s.io/cloud-provider/names"
	"k8s.io/cloud-provider/options"
	"k8s.io/component-base/cli"
	cliflag "k8s.io/component-base/cli/flag"
	"k8s.io/klog/v2"

	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/local"
)

func main() {
	cloudprovider.RegisterCloudProvider(local.Name, local.New)
	defaults, err := options.NewCloudControllerManagerOptions()
	if err != nil {
		klog.Exit(err)
	}
	// The library gives this hook no way to return an error.
	open := func(completed *config.CompletedConfig) cloudprovider.Interface {
		provider, err := cloudprovider.InitCloudProvider(local.Name, completed.ComponentConfig.KubeCloudShared.CloudProvider.CloudConfigFile)
		if err != nil {
			klog.Exit(err)
		}
		return provider
	}
	os.Exit(cli.Run(app.NewCloudControllerManagerCommand(
		defaults, open, app.DefaultInitFuncConstructors, names.CCMControllerAliases(), cliflag.NamedFlagSets{}, wait.NeverStop)))
}
