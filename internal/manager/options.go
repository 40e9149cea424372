package manager

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/pflag"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/apimachinery/pkg/util/validation"
	serveroptions "k8s.io/apiserver/pkg/server/options"
	utilfeature "k8s.io/apiserver/pkg/util/feature"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
	cliflag "k8s.io/component-base/cli/flag"
	componentconfig "k8s.io/component-base/config"
	logsapi "k8s.io/component-base/logs/api/v1"
	_ "k8s.io/component-base/logs/json/register" // --logging-format=json.
	"k8s.io/component-base/metrics"
	metricsfeatures "k8s.io/component-base/metrics/features"
	cmconfig "k8s.io/controller-manager/config"
	cmoptions "k8s.io/controller-manager/options"
	_ "k8s.io/controller-manager/pkg/features/register" // The stock managers' feature gates.
)

// The process's feature gates are frozen by the first flag set that offers them,
// which may be a StockFlags, so there is no later moment to add these.
func init() {
	utilruntime.Must(logsapi.AddFeatureGates(utilfeature.DefaultMutableFeatureGate))
	utilruntime.Must(metricsfeatures.AddFeatureGates(utilfeature.DefaultMutableFeatureGate))
}

// options holds the flags that every manager has.
type options struct {
	manager *Manager

	generic        *cmoptions.GenericControllerManagerConfigurationOptions
	serving        *serveroptions.SecureServingOptions
	authentication *serveroptions.DelegatingAuthenticationOptions
	authorization  *serveroptions.DelegatingAuthorizationOptions
	logging        *logsapi.LoggingConfiguration
	metrics        *metrics.Options

	master           string
	useAccounts      bool
	accountPrefix    string
	accountNamespace string
	version          string
	allowUncovered   bool
	gates            stockGates
	controllerLists  controllerLists

	flags cliflag.NamedFlagSets
	// inert are stock flags that are accepted and have no effect.
	inert *pflag.FlagSet
}

func newOptions(m *Manager) *options {
	o := &options{
		manager: m,
		generic: cmoptions.NewGenericControllerManagerConfigurationOptions(&cmconfig.GenericControllerManagerConfiguration{
			Controllers:      []string{"*"},
			MinResyncPeriod:  metav1.Duration{Duration: 12 * time.Hour},
			ClientConnection: componentconfig.ClientConnectionConfiguration{ContentType: runtime.ContentTypeProtobuf, Burst: 30},
			LeaderElection: componentconfig.LeaderElectionConfiguration{
				LeaderElect:       true,
				LeaseDuration:     metav1.Duration{Duration: 15 * time.Second},
				RenewDeadline:     metav1.Duration{Duration: 10 * time.Second},
				RetryPeriod:       metav1.Duration{Duration: 2 * time.Second},
				ResourceLock:      resourcelock.LeasesResourceLock,
				ResourceName:      m.Name,
				ResourceNamespace: metav1.NamespaceSystem,
			},
		}),
		serving:        serveroptions.NewSecureServingOptions(),
		authentication: serveroptions.NewDelegatingAuthenticationOptions(),
		authorization:  serveroptions.NewDelegatingAuthorizationOptions(),
		logging:        logsapi.NewLoggingConfiguration(),
		metrics:        metrics.NewOptions(),
		inert:          pflag.NewFlagSet("inert", pflag.ContinueOnError),
	}
	o.serving.BindPort = m.SecurePort
	o.serving.ServerCert = serveroptions.GeneratableKeyCert{PairName: m.Name}
	o.authentication.RemoteKubeConfigFileOptional = true
	o.authorization.RemoteKubeConfigFileOptional = true
	o.authorization.WithAlwaysAllowPaths("/healthz/*", "/livez/*", "/readyz/*")
	o.addFlags()
	return o
}

func (o *options) addFlags() {
	m := o.manager
	if m.Flags != nil {
		m.Flags(o.flags.FlagSet(m.Name))
	}
	var names, offByDefault []string
	shared := sharedFlags{}
	for _, c := range m.Controllers {
		names = append(names, c.Name)
		if c.OffByDefault {
			offByDefault = append(offByDefault, c.Name)
		}
		if c.Flags != nil {
			c.Flags(o.flags.FlagSet(c.Name))
			shared.join(o.flags.FlagSet(c.Name))
		}
	}

	generic := o.flags.FlagSet("generic")
	o.generic.AddFlags(&o.flags, names, offByDefault, nil)
	generic.Lookup("kube-api-qps").Usage = "Most requests a second that each client sends to the API server. 0 sets no limit."
	generic.StringVar(&o.generic.ClientConnection.Kubeconfig, "kubeconfig", "", "Kubeconfig file of the process's own identity. In a pod, the default is the pod's service account.")
	generic.StringVar(&o.master, "master", "", "Address of the API server, in place of the kubeconfig's.")
	generic.StringVar(&o.version, "version", "false", "Print the version and exit.")
	generic.Lookup("version").NoOptDefVal = "true"
	utilfeature.DefaultMutableFeatureGate.AddFlag(generic)
	if len(m.StockControllers) > 0 {
		o.gates.wrap(generic.Lookup("feature-gates"))
		o.controllerLists.wrap(generic.Lookup("controllers"))
		generic.BoolVar(&o.allowUncovered, allowUncoveredFlag, false,
			"Take the stock manager's lease although some of its default controllers do not run here, and so will run nowhere.")
	}

	accounts := o.flags.FlagSet("service account")
	accounts.BoolVar(&o.useAccounts, "use-service-account-credentials", false, "Have each loop act as its own service account.")
	accounts.StringVar(&o.accountPrefix, "service-account-prefix", "", "Name each loop's account by this prefix and the controller's name. Without it the stock names apply, which the API server binds to its built-in roles.")
	accounts.StringVar(&o.accountNamespace, "service-account-namespace", metav1.NamespaceSystem, "Namespace of the service accounts.")

	o.serving.AddFlags(o.flags.FlagSet("secure serving"))
	o.authentication.AddFlags(o.flags.FlagSet("authentication"))
	o.authorization.AddFlags(o.flags.FlagSet("authorization"))
	o.metrics.AddFlags(o.flags.FlagSet("metrics"))
	logsapi.AddFlags(o.logging, o.flags.FlagSet("logging"))

	for alias, name := range m.FlagAliases {
		for _, section := range o.flags.Order {
			fs := o.flags.FlagSets[section]
			if flag := fs.Lookup(name); flag != nil {
				fs.VarPF(flag.Value, alias, "", "Another name for --"+name+".").NoOptDefVal = flag.NoOptDefVal
			}
		}
	}
}

// addTo puts the declared flags in a flag set, then the stock ones that are left.
func (o *options) addTo(fs *pflag.FlagSet) {
	for _, name := range o.flags.Order {
		fs.AddFlagSet(o.flags.FlagSets[name])
	}
	if o.manager.StockFlags == nil {
		return
	}
	o.manager.StockFlags.VisitAll(func(flag *pflag.Flag) {
		if fs.Lookup(flag.Name) == nil {
			flag.Hidden = true
			fs.AddFlag(flag)
			o.inert.AddFlag(flag)
		}
	})
}

// validate checks what both running and printing RBAC depend on.
func (o *options) validate() error {
	problems := o.serving.Validate()
	problems = append(problems, o.authentication.Validate()...)
	problems = append(problems, o.authorization.Validate()...)
	problems = append(problems, o.metrics.Validate()...)
	check := func(ok bool, format string, args ...any) {
		if !ok {
			problems = append(problems, fmt.Errorf(format, args...))
		}
	}
	checkName := func(flag, value string, faults []string) {
		check(len(faults) == 0, "%s %q is not valid: use lower-case letters, digits and inner hyphens", flag, value)
	}
	checkName("--service-account-prefix", o.accountPrefix, validation.IsDNS1123Subdomain(o.accountPrefix+o.manager.Name))
	checkName("--service-account-namespace", o.accountNamespace, validation.IsDNS1123Label(o.accountNamespace))
	check(o.generic.MinResyncPeriod.Duration >= 0, "--min-resync-period is %s: give a positive time, or 0 for no resync", o.generic.MinResyncPeriod.Duration)
	connection := o.generic.ClientConnection
	check(connection.QPS <= 0 || connection.Burst > 0, "--kube-api-burst must be at least 1 when --kube-api-qps is set")
	check(connection.ContentType == runtime.ContentTypeProtobuf || connection.ContentType == runtime.ContentTypeJSON,
		"--kube-api-content-type %q is not supported: use %s or %s", connection.ContentType, runtime.ContentTypeProtobuf, runtime.ContentTypeJSON)

	if e := o.generic.LeaderElection; e.LeaderElect {
		checkName("--leader-elect-resource-name", e.ResourceName, validation.IsDNS1123Subdomain(e.ResourceName))
		checkName("--leader-elect-resource-namespace", e.ResourceNamespace, validation.IsDNS1123Label(e.ResourceNamespace))
		check(e.ResourceLock == resourcelock.LeasesResourceLock, "--leader-elect-resource-lock %q is not supported: use leases", e.ResourceLock)
		check(e.LeaseDuration.Duration > e.RenewDeadline.Duration && e.LeaseDuration.Duration >= time.Second,
			"--leader-elect-lease-duration must be at least 1s and longer than --leader-elect-renew-deadline")
		check(e.RetryPeriod.Duration > 0 && e.RenewDeadline.Seconds() > leaderelection.JitterFactor*e.RetryPeriod.Seconds(),
			"--leader-elect-retry-period must be positive, and --leader-elect-renew-deadline over %v times as long", leaderelection.JitterFactor)
	}
	return errors.Join(problems...)
}

// accountOf names a loop's service account. Some stock accounts serve several
// loops; with a prefix, none does.
func (o *options) accountOf(c *Controller) string {
	if o.accountPrefix != "" {
		return o.accountPrefix + c.Name
	}
	return cmp.Or(c.Account, c.Name)
}

// effective is the /configz page: every flag that has an effect, and its value.
func (o *options) effective() map[string]string {
	values := map[string]string{}
	for _, fs := range o.flags.FlagSets {
		fs.VisitAll(func(flag *pflag.Flag) { values[flag.Name] = redact(flag) })
	}
	return values
}

// redact hides a password in a URL, and the value of a flag that a vendor's
// controller may have named after a secret.
func redact(flag *pflag.Flag) string {
	const hidden = "(hidden)"
	value := flag.Value.String()
	for _, suffix := range []string{"token", "password", "secret", "key"} {
		if value != "" && strings.HasSuffix(flag.Name, suffix) {
			return hidden
		}
	}
	if at := strings.LastIndex(value, "@"); at >= 0 && strings.Contains(value[:at], ":") {
		return hidden + value[at:]
	}
	return value
}
