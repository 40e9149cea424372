package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	cloudprovider "k8s.io/cloud-provider"

	"github.com/tropopause/tropopause/internal/controlplane"
	"github.com/tropopause/tropopause/internal/localcloud"
	"github.com/tropopause/tropopause/internal/localcloud/cloudapi"
	"github.com/tropopause/tropopause/internal/process"
)

const (
	callLatency = 100 * time.Millisecond
	// ensureLatency is the time to ensure a new balancer, which is a read and a write.
	ensureLatency = time.Second
	// patience bounds one step of a trial. The slowest cloud one takes about five minutes.
	patience = 10 * time.Minute
)

// rig is the cluster and cloud of one trial.
type rig struct {
	trial
	programs programPaths
	dir      string
	plane    *controlplane.ControlPlane
	client   kubernetes.Interface
	cloud    *localcloud.Cloud
	// admin meets no latency and is not counted.
	admin *cloudapi.Client
	// instances are those that should have an initialised Node in the end.
	instances map[string]cloudprovider.InstanceMetadata
	children  []*process.Process
	// abort ends the present step.
	abort   context.CancelCauseFunc
	samples samples
	// notes explain a figure, in the progress report.
	notes []string
}

// open prepares the trial. The rig must be closed even if it fails.
func (r *rig) open(ctx context.Context, parent, caseName string) (err error) {
	if r.dir, err = os.MkdirTemp(parent, fmt.Sprintf("%s-%s-", caseName, r.who)); err != nil {
		return err
	}
	if r.cloud, err = localcloud.Create(ctx, filepath.Join(r.dir, "cloud"), localcloud.Options{}); err != nil {
		return err
	}
	r.admin = r.cloud.Client()
	if err := r.cloud.WriteProviderConfig(r.cloudConfig(), "bench"); err != nil {
		return err
	}
	return r.step(ctx, func(ctx context.Context) error {
		if err := r.startControlPlane(ctx); err != nil {
			return err
		}
		if err := r.admit(ctx); err != nil {
			return err
		}
		return r.prepare(ctx, r)
	})
}

func (r *rig) startControlPlane(ctx context.Context) (err error) {
	if err := ctx.Err(); err != nil {
		return err
	}
	r.plane, err = controlplane.Start(ctx, controlplane.Options{
		Dir: filepath.Join(r.dir, "control-plane"), LogDir: r.dir, APIServer: r.programs.apiServer, Audit: r.audit,
		// A cloud trial has no core manager to lift the taint that this plugin gives new Nodes.
		APIServerArgs: []string{"--disable-admission-plugins=TaintNodesByCondition"},
	})
	if err != nil {
		return err
	}
	config := r.plane.AdminConfig()
	config.ContentType, config.DisableCompression = runtime.ContentTypeProtobuf, true
	config.WarningHandler = rest.NoWarnings{}
	r.client, err = kubernetes.NewForConfig(config)
	return err
}

// run slows the cloud down and measures. The balancer's delay is on the read, so
// that ensuring one that exists is slow too.
func (r *rig) run(ctx context.Context) error {
	return r.step(ctx, func(ctx context.Context) error {
		for _, fault := range []cloudapi.Fault{
			{Kind: cloudapi.Latency, Delay: callLatency},
			{Kind: cloudapi.Latency, Delay: ensureLatency - 2*callLatency, Operations: []cloudapi.Operation{cloudapi.OpGetBalancer}},
		} {
			if err := r.admin.AddFault(ctx, fault); err != nil {
				return err
			}
		}
		return r.measure(ctx, r)
	})
}

// step runs work until it is done, takes too long, or a contender dies.
func (r *rig) step(ctx context.Context, work func(context.Context) error) error {
	limit := cmp.Or(r.patience, patience)
	ctx, cancel := context.WithTimeoutCause(ctx, limit, fmt.Errorf("not done after %s", limit))
	defer cancel()
	ctx, r.abort = context.WithCancelCause(ctx)
	defer r.abort(nil)
	err := work(ctx)
	if cause := context.Cause(ctx); cause != nil && !errors.Is(err, cause) {
		return errors.Join(cause, err)
	}
	return err
}

func (r *rig) close() (err error) {
	for _, child := range r.children {
		err = errors.Join(err, child.Stop())
	}
	if r.plane != nil {
		err = errors.Join(err, r.plane.Err(), r.plane.Stop())
	}
	if r.cloud != nil {
		r.admin.Close()
		err = errors.Join(err, r.cloud.Close())
	}
	return err
}

func (r *rig) cloudConfig() string { return filepath.Join(r.dir, "provider.yaml") }

func (r *rig) record(name string, value float64) { r.samples.add(r.who, name, value) }
