package doctor

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	v1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/tropopause/tropopause/internal/extension"
	"github.com/tropopause/tropopause/internal/inspect"
	"github.com/tropopause/tropopause/internal/inspect/console"
	"github.com/tropopause/tropopause/pkg/cloudprovider"
)

const exitProblems = extension.Exit(2)

// Command declares doctor.
func Command(p inspect.Provider) extension.Command {
	var output console.Flags
	var user string
	return extension.Command{
		Use:   "doctor [node/NAME | service/NAMESPACE/NAME | pvc/NAMESPACE/NAME]",
		Short: "Find what keeps the manager from working, and how to mend it",
		Long: "Checks the configuration, the credentials, the cloud, each loop's permissions and the lease, and then gives each\n" +
			"stuck Node, Service and claim with its cause and fix. Given an object, it explains that one, with its cloud\n" +
			"resources. It writes nothing and takes no lease. Give it the flags that the manager runs with.\n\n" +
			"Exit codes: 0 no problems, 1 it could not run, 2 problems.",
		MaxArgs: 1,
		Flags: func(fs *pflag.FlagSet) {
			output.Add(fs)
			fs.StringVar(&user, "user", "", "The user that the manager runs as. The default is the kubeconfig's, or, if that is an administrator, the service account that the rbac command names.")
		},
		Run: func(cmd *cobra.Command, args []string, m extension.Manager) (err error) {
			out, err := output.Open(cmd)
			if err != nil {
				return err
			}
			defer func() { err = out.Close(err) }()
			d := &doctor{Provider: p, manager: m, out: out, user: user}
			if d.class, err = cmd.Flags().GetString("load-balancer-class"); err != nil {
				return err
			}
			if len(args) > 0 {
				if d.asked, err = parseObject(args[0]); err != nil {
					return err
				}
			}
			if err := errors.Join(d.examine(cmd.Context()), cmd.Context().Err()); err != nil {
				return err
			}
			if d.sort(); out.JSON {
				out.Encode(d.Report)
			} else {
				d.show(out)
			}
			if d.count(Problem) > 0 {
				return exitProblems
			}
			return nil
		},
	}
}

// doctor is one run of the command. Each check goes on without what an earlier one lacked.
type doctor struct {
	Report
	inspect.Provider
	manager extension.Manager
	out     *console.Console
	user    string
	// class is that of the manager's Services.
	class string
	// asked is nil unless one object is to be explained.
	asked *v1.ObjectReference

	// cluster is nil if the API server does not answer, and rehearsed if the loops could not be run.
	cluster   *inspect.Cluster
	rehearsed *inspect.Rehearsed
	// opened is true once Cloud can be used, and answers if its cloud does.
	opened, answers bool
	// noLeader says why none of our managers is at work, if that is known.
	noLeader string
	objects  objects
}

var errNoCloud = errors.New("the cloud cannot be used")

func (d *doctor) examine(ctx context.Context) (err error) {
	if err := d.manager.Validate(); err != nil {
		d.reportConfig(nil, err)
		return nil
	}
	d.out.Doing("Connecting")
	var client kubernetes.Interface
	if d.cluster, err = inspect.Connect(ctx, d.manager); err != nil {
		d.say(checkCluster, Problem, "", "%v", err)
	} else {
		d.say(checkCluster, OK, "", "the API server answers, and is %s", d.cluster.Version)
		client = d.cluster.Client
		d.out.Doing("Reading the cluster")
		d.objects = readObjects(ctx, client)
		if err := d.objects.find(d.asked); err != nil {
			return err
		}
	}
	d.out.Doing("Opening the provider")
	warnings, err := d.Open(ctx, client)
	d.reportConfig(warnings, err)
	if d.opened = err == nil; d.cluster == nil {
		d.Cloud.Rehearse()
		if d.opened && d.Initialize(ctx, nil) == nil {
			d.checkCloud(ctx)
		}
		return nil
	}
	if d.opened {
		d.rehearse(ctx)
	}
	d.out.Doing("Checking permissions")
	d.checkPermissions(ctx)
	d.checkLease(ctx)
	d.checkObjects()
	if d.asked != nil {
		d.out.Doing("Reading its cloud resources")
		d.explain(ctx)
	}
	return nil
}

func (d *doctor) reportConfig(warnings []string, err error) {
	for _, warning := range warnings {
		d.say(checkConfig, Warning, "", "%s", warning)
	}
	switch {
	case err == nil:
		d.say(checkConfig, OK, "", "the provider %s accepts the flags and its configuration", d.Cloud.Name())
	case errors.Is(err, cloudprovider.ErrCredentials):
		d.reportCredentials(err)
	default:
		for mistake := range strings.SplitSeq(strings.TrimSpace(err.Error()), "\n") {
			d.say(checkConfig, Problem, "", "%s", mistake)
		}
	}
}

// rehearse finds causes as they are now, whichever manager is running, if any is.
func (d *doctor) rehearse(ctx context.Context) {
	rehearsal := inspect.Rehearsal{Progress: d.out.Doing, Ready: func(ctx context.Context) error {
		if d.checkCloud(ctx); !d.answers {
			return errNoCloud
		}
		return nil
	}}
	if d.asked != nil {
		rehearsal.Focus = func(service *v1.Service) bool {
			return inspect.NameOf(serviceReference(service)) == inspect.NameOf(*d.asked)
		}
	}
	var err error
	switch d.rehearsed, err = d.cluster.Rehearse(ctx, d.manager, d.Provider, rehearsal); {
	case errors.Is(err, errNoCloud):
		d.say(checkLoops, Skipped, "", "they were not rehearsed, since %v", err)
	case err != nil:
		d.add(Finding{Check: checkLoops, Status: Problem, Message: "they cannot start", Cause: err.Error()})
	}
}

// parseObject takes kubectl's names for the kinds, in any letter case.
func parseObject(text string) (*v1.ObjectReference, error) {
	parts := strings.Split(strings.ToLower(strings.TrimSpace(text)), "/")
	kind := map[string]string{
		"node": kindNode, "nodes": kindNode, "no": kindNode, "service": kindService, "services": kindService, "svc": kindService,
		"pvc": kindClaim, "pvcs": kindClaim, "persistentvolumeclaim": kindClaim, "persistentvolumeclaims": kindClaim,
	}[parts[0]]
	switch {
	case kind == "", slices.Contains(parts, ""):
	case kind == kindNode && len(parts) == 2:
		return &v1.ObjectReference{Kind: kind, Name: parts[1]}, nil
	case kind != kindNode && len(parts) == 3:
		return &v1.ObjectReference{Kind: kind, Namespace: parts[1], Name: parts[2]}, nil
	}
	return nil, fmt.Errorf("%.100q names no object: write node/NAME, service/NAMESPACE/NAME or pvc/NAMESPACE/NAME", text)
}
