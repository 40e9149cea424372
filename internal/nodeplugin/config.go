package nodeplugin

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/tropopause/tropopause/internal/nodeplugin/device"
)

// maxSocketPath is the kernel's limit.
const maxSocketPath = 107

type config struct {
	driverName, nodeName, kubeletDir, healthAddress string
	maxVolumes                                      int64

	host device.Host
	// patience is how long a call waits for a device, its new size or its turn.
	patience            time.Duration
	socketCheckInterval time.Duration
	// A plugin that is not registered offers itself again after offerPause, which doubles up to maxOfferPause.
	offerPause, maxOfferPause time.Duration
}

func defaultConfig() config {
	return config{
		kubeletDir: "/var/lib/kubelet", host: device.Host{Sys: "/sys", Dev: "/dev"},
		patience: 15 * time.Second, socketCheckInterval: time.Second, offerPause: 5 * time.Second, maxOfferPause: 30 * time.Second,
	}
}

func driverNames() string {
	return strings.Join(slices.Sorted(maps.Keys(device.Drivers())), ", ")
}

func (c *config) addTo(flags *pflag.FlagSet) {
	flags.StringVar(&c.driverName, "driver", "", "The CSI driver to serve: one of "+driverNames()+". Required.")
	flags.StringVar(&c.nodeName, "node-name", "", "The name of this machine's Node. Required.")
	flags.StringVar(&c.kubeletDir, "kubelet-dir", c.kubeletDir, "The kubelet's --root-dir, which the plugin must see at the same path.")
	flags.Int64Var(&c.maxVolumes, "max-volumes", 0, "How many of the driver's volumes the scheduler may put on this node. 0 is the driver's default.")
	flags.StringVar(&c.healthAddress, "health-address", "", "Serve /livez and /readyz over HTTP at this HOST:PORT. Off if empty.")
}

// validate reports every mistake at once.
func (c *config) validate() error {
	var problems []string
	complain := func(format string, args ...any) { problems = append(problems, fmt.Sprintf(format, args...)) }
	if device.Drivers()[c.driverName] == nil {
		complain("--driver is %.80q: use one of %s", c.driverName, driverNames())
	}
	if len(validation.IsDNS1123Subdomain(c.nodeName)) > 0 {
		complain("--node-name is %.80q: give the Node's name, which a pod has in spec.nodeName", c.nodeName)
	}
	if c.maxVolumes < 0 || c.maxVolumes > math.MaxInt32 {
		complain("--max-volumes is %d: use 1 to %d, or 0 for the driver's default", c.maxVolumes, math.MaxInt32)
	}
	if info, err := os.Stat(c.kubeletDir); err != nil || !info.IsDir() || !filepath.IsAbs(c.kubeletDir) {
		complain("--kubelet-dir %.200q is not the absolute path of a folder: give the kubelet's --root-dir", c.kubeletDir)
	} else if excess := len(c.registrySocket()) - maxSocketPath; excess > 0 && len(problems) == 0 {
		complain("--kubelet-dir is too long to hold a socket: shorten it by %d bytes", excess)
	}
	if len(problems) > 0 {
		return errors.New(strings.Join(problems, "; "))
	}
	return nil
}

func (c *config) pluginDir() string { return filepath.Join(c.kubeletDir, "plugins", c.driverName) }
func (c *config) csiSocket() string { return filepath.Join(c.pluginDir(), "csi.sock") }

func (c *config) registrySocket() string {
	return filepath.Join(c.kubeletDir, "plugins_registry", c.driverName+"-reg.sock")
}
