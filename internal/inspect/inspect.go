// Package inspect is what the commands plan, doctor and orphans share: a way to the cluster
// that cannot write, and a rehearsal of the loops over it.
package inspect

import (
	"context"
	"fmt"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/tropopause/tropopause/internal/cloud"
	"github.com/tropopause/tropopause/internal/extension"
	"github.com/tropopause/tropopause/internal/overlay"
)

// RequestTimeout bounds one small request to the API server.
const RequestTimeout = 20 * time.Second

// Provider is the one that the flags choose.
type Provider struct {
	// Cloud can be used once Open has succeeded.
	Cloud *cloud.Cloud
	// Open makes the provider, and returns its configuration's warnings. It needs the client
	// only for a configuration in a Secret.
	Open func(context.Context, kubernetes.Interface) (warnings []string, err error)
	// Initialize stands in for taking the lead. It gives the provider no informers.
	Initialize func(context.Context, *rest.Config) error
	// VendorLoops names the loops that vendors have added.
	VendorLoops []string
}

// Cluster is the API server as the process sees it. Nothing sent through it is stored.
type Cluster struct {
	// Client and Config read the cluster as it was before any rehearsal.
	Client kubernetes.Interface
	Config *rest.Config
	// Version is the server's.
	Version string

	real *rest.Config
}

// Connect fails if the server does not answer, or cannot read.
func Connect(ctx context.Context, m extension.Manager) (*Cluster, error) {
	config, err := m.Config()
	if err != nil {
		return nil, err
	}
	c := &Cluster{real: config}
	_, c.Config = overlay.New(config)
	client, err := kubernetes.NewForConfig(c.Config)
	if err != nil {
		return nil, fmt.Errorf("--kubeconfig: %w", err)
	}
	ctx, cancel := context.WithTimeout(ctx, RequestTimeout)
	defer cancel()
	version, err := client.ServerVersionWithContext(ctx)
	if err != nil {
		return nil, fmt.Errorf("reaching the API server: %w: check --kubeconfig", err)
	}
	// The version needs no storage, and a manager would wait for this answer for ever.
	if _, err := client.CoreV1().Namespaces().Get(ctx, metav1.NamespaceSystem, metav1.GetOptions{}); err != nil && !apierrors.IsForbidden(err) {
		return nil, fmt.Errorf("the API server answers, but not with the namespace kube-system: %w: check it and its etcd", err)
	}
	c.Client, c.Version = client, version.GitVersion
	return c, nil
}

// Rehearsed is all that the loops would do and say.
type Rehearsed struct {
	extension.Outcome
	Cloud   []cloud.Step
	Cluster []overlay.Change
}

// Rehearsal says how to run one.
type Rehearsal struct {
	// Focus may limit the balancers that are looked at.
	Focus func(*v1.Service) bool
	// Ready may make checks once the provider is initialised. Its error ends the rehearsal.
	Ready    func(context.Context) error
	Progress func(string)
}

// Rehearse needs an open provider, and can be called once.
func (c *Cluster) Rehearse(ctx context.Context, m extension.Manager, p Provider, r Rehearsal) (*Rehearsed, error) {
	changes, config := overlay.New(c.real)
	journal := p.Cloud.Rehearse()
	journal.Focus = r.Focus
	outcome, err := m.Rehearse(ctx, extension.Rehearsal{
		Config: config, Version: changes.Version, Failure: changes.Failure, Omit: p.VendorLoops,
		Ready: func(ctx context.Context) (err error) {
			if r.Ready != nil {
				err = r.Ready(ctx)
			}
			r.Progress("Reading the cluster")
			return err
		},
		Progress: func(done, pending int) {
			r.Progress(fmt.Sprintf("Rehearsing the loops: %d steps done, %d to go", done, pending))
		},
	})
	if err != nil {
		return nil, err
	}
	return &Rehearsed{Outcome: outcome, Cloud: journal.Steps(), Cluster: changes.Changes()}, nil
}

// NameOf is such as "node/a", "service/default/web" or "pvc/default/data".
func NameOf(object v1.ObjectReference) string {
	kind := strings.ReplaceAll(strings.ToLower(object.Kind), " ", "-")
	switch {
	case kind == "persistentvolumeclaim":
		kind = "pvc"
	case kind == "persistentvolume":
		kind = "pv"
	case object.APIVersion == cloud.Reference("", "").APIVersion:
		// It is in the cloud, and only its events are in a namespace.
		object.Namespace = ""
	}
	if object.Namespace != "" {
		kind += "/" + object.Namespace
	}
	return kind + "/" + strings.TrimPrefix(object.Name, "/")
}

// SubjectOf names a remark's object, or else its loop and the item.
func SubjectOf(remark extension.Remark) string {
	switch {
	case remark.Object != nil:
		return NameOf(*remark.Object)
	case remark.Key == "{}":
		return remark.Loop
	}
	return remark.Loop + " " + remark.Key
}
