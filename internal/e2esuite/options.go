package e2esuite

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/tropopause/tropopause/internal/suggest"
)

const (
	requestTimeout = 30 * time.Second
	// portCount is how many ports the balancers use, from --first-port on.
	portCount = 20
)

// target is what run and cleanup share: a cluster, and how long a clean-up may take there.
type target struct {
	kubeconfig, context string
	cleanupTimeout      time.Duration
}

func (t *target) addFlags(fs *pflag.FlagSet) {
	fs.StringVar(&t.kubeconfig, "kubeconfig", "", "The `file` that reaches the cluster. Required: the environment's is never used.")
	fs.StringVar(&t.context, "context", "", "A context of that file other than its current one.")
	fs.DurationVar(&t.cleanupTimeout, "cleanup-timeout", 10*time.Minute, "How long to wait for a run's objects to go, or to try to start a stopped instance.")
}

func (t *target) validate() error {
	var problems []error
	if t.kubeconfig == "" {
		problems = append(problems, errors.New("--kubeconfig is required: name the file of the cluster to check"))
	}
	if t.cleanupTimeout <= 0 {
		problems = append(problems, fmt.Errorf("--cleanup-timeout is %s: give a positive duration, such as 10m", t.cleanupTimeout))
	}
	return errors.Join(problems...)
}

func (t *target) connect() (client kubernetes.Interface, host string, err error) {
	file, err := (&clientcmd.ClientConfigLoadingRules{ExplicitPath: t.kubeconfig}).Load()
	if err != nil {
		return nil, "", fmt.Errorf("--kubeconfig: %w", err)
	}
	// The usual loader would fall back to the cluster that this process runs in.
	config, err := clientcmd.NewNonInteractiveClientConfig(*file, t.context, &clientcmd.ConfigOverrides{}, nil).ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		err = errors.New("it has no current context: give --context, or another file")
	}
	if err != nil {
		return nil, "", fmt.Errorf("--kubeconfig %s: %w", t.kubeconfig, err)
	}
	config.QPS, config.Burst, config.Timeout = 50, 100, requestTimeout
	config.UserAgent, config.WarningHandler = programName, rest.NoWarnings{}
	client, err = kubernetes.NewForConfig(config)
	return client, config.Host, err
}

// selection picks checks by name or by group.
type selection struct{ only, skip []string }

func (s *selection) addFlags(fs *pflag.FlagSet) {
	fs.StringSliceVar(&s.only, "only", nil, "The `checks` to run, such as nodes/routed, or groups, such as balancers. The default is all.")
	fs.StringSliceVar(&s.skip, "skip", nil, "The `checks` or groups to leave out.")
}

func (s *selection) checks() ([]check, error) {
	var known []string
	for _, c := range catalog() {
		if !slices.Contains(known, c.group()) {
			known = append(known, c.group())
		}
		known = append(known, c.name)
	}
	for _, name := range slices.Concat(s.only, s.skip) {
		if !slices.Contains(known, name) {
			return nil, fmt.Errorf("no check or group is named %q: %s", name, suggest.Hint(name, known))
		}
	}
	chosen := slices.DeleteFunc(catalog(), func(c check) bool {
		in := func(names []string) bool { return slices.Contains(names, c.name) || slices.Contains(names, c.group()) }
		return len(s.only) > 0 && !in(s.only) || in(s.skip)
	})
	if len(chosen) == 0 {
		return nil, errors.New("--skip leaves no check: skip fewer")
	}
	return chosen, nil
}

// options are the flags of the run command.
type options struct {
	target
	selection
	timeout, observe time.Duration
	parallel         int
	junit            string

	nodeSelector, image string

	connectToBalancers bool
	firstPort          int32
	balancerClass      string
	annotationPairs    []string

	storageClass string
	volumeSize   resource.QuantityValue

	victim                                      string
	stopInstance, startInstance, deleteInstance instanceCommand
}

func (o *options) addFlags(fs *pflag.FlagSet) {
	o.target.addFlags(fs)
	o.selection.addFlags(fs)
	o.volumeSize.Quantity = resource.MustParse("1Gi")
	fs.DurationVar(&o.timeout, "timeout", 10*time.Minute, "How long any one step may take.")
	fs.DurationVar(&o.observe, "observe", time.Minute, "How long to watch for something that must not happen.")
	fs.IntVar(&o.parallel, "parallel", 1, "How many checks run at once.")
	fs.StringVar(&o.junit, "junit", "", "A `file` to write the results to, as JUnit XML.")
	fs.StringVar(&o.nodeSelector, "node-selector", "", "The labels of the cloud's Nodes, as KEY=VALUE,... Only those are judged, and run pods. The default is all Nodes.")
	fs.StringVar(&o.image, "image", "busybox:1.37", "The pods' image. It needs busybox, with sh and httpd, on its PATH.")
	fs.BoolVar(&o.connectToBalancers, "connect", true, "Send HTTP requests to the balancers' addresses. Turn it off where this machine cannot reach them.")
	fs.Int32Var(&o.firstPort, "first-port", 8080, fmt.Sprintf("The first of the %d ports on which balancers may listen.", portCount))
	fs.StringVar(&o.balancerClass, "load-balancer-class", "", "The loadBalancerClass that the manager serves, if it needs one.")
	fs.StringArrayVar(&o.annotationPairs, "service-annotation", nil, "An annotation for every LoadBalancer Service, as `KEY=VALUE`. Repeat it for more.")
	fs.StringVar(&o.storageClass, "storage-class", "", "The StorageClass of the claims. The default is the cluster's.")
	fs.Var(&o.volumeSize, "volume-size", "What a claim asks for. An expansion doubles it.")
	fs.StringVar(&o.victim, "victim-node", "", "The Node whose instance the three instance commands act on.")
	fs.Var(&o.stopInstance, "stop-instance", "Powers the victim off. It is words or a JSON array, run with no shell, and may hold {node}, {providerID} and {instanceID}.")
	fs.Var(&o.startInstance, "start-instance", "Powers the victim on again. It has the form of --stop-instance.")
	fs.Var(&o.deleteInstance, "delete-instance", "Destroys the victim for good. It has the form of --stop-instance.")
	fs.SortFlags = false
}

func (o *options) validate() error {
	problems := []error{o.target.validate()}
	require := func(holds bool, format string, args ...any) {
		if !holds {
			problems = append(problems, fmt.Errorf(format, args...))
		}
	}
	require(o.timeout > 0, "--timeout is %s: give a positive duration, such as 10m", o.timeout)
	require(o.observe > 0, "--observe is %s: give a positive duration, such as 1m", o.observe)
	require(o.parallel > 0, "--parallel is %d: give 1 or more", o.parallel)
	require(o.image != "", "--image is empty: name an image that has busybox")
	require(o.firstPort > 0 && o.firstPort <= 65536-portCount, "--first-port is %d: give one from 1 to %d", o.firstPort, 65536-portCount)
	require(o.volumeSize.Sign() > 0, "--volume-size is %s: give a positive size, such as 10Gi", o.volumeSize.String())
	_, err := labels.ConvertSelectorToLabelsMap(o.nodeSelector)
	require(err == nil, "--node-selector %q is not a list of labels: write it as KEY=VALUE,KEY=VALUE", o.nodeSelector)
	for i, pair := range o.annotationPairs {
		key, _, paired := strings.Cut(pair, "=")
		// The text is not repeated, since it may hold a secret.
		require(paired && len(validation.IsQualifiedName(strings.ToLower(key))) == 0, "--service-annotation number %d is not an annotation: write it as example.com/KEY=VALUE", i+1)
	}
	stops, deletes := o.stopInstance != nil, o.deleteInstance != nil
	require(stops == (o.startInstance != nil), "--stop-instance and --start-instance go together: give both or neither")
	require(o.victim != "" || !stops && !deletes, "--victim-node is required with an instance command: name the Node whose instance may be stopped or destroyed")
	require(o.victim == "" || stops || deletes, "--victim-node has no command: give --delete-instance, or --stop-instance and --start-instance")
	return errors.Join(problems...)
}

func (o *options) annotations() map[string]string {
	all := map[string]string{}
	for _, pair := range o.annotationPairs {
		key, value, _ := strings.Cut(pair, "=")
		all[key] = value
	}
	return all
}

func (o *options) nodeLabels() labels.Set {
	set, _ := labels.ConvertSelectorToLabelsMap(o.nodeSelector) // It has been validated.
	return set
}
