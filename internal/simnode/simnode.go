// Package simnode plays a node's kubelet and kube-proxy towards the API server
// and the cloud's balancers. It runs no containers and mounts nothing.
package simnode

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
)

const (
	retryInterval  = time.Second
	requestTimeout = 30 * time.Second
)

// Config describes one node.
type Config struct {
	Name string
	// IP is the loopback address on which the node answers its ports.
	IP netip.Addr
	// InSandbox allows any IP, as no other machine can reach a sandbox.
	InSandbox bool
	// Labels and Taints are added to the usual ones when the Node is created.
	Labels map[string]string
	Taints []v1.Taint
	// Kubelet has the identity system:node:NAME, in the group system:nodes.
	Kubelet *rest.Config
	// KubeProxy has the identity system:kube-proxy.
	KubeProxy *rest.Config
	// LeaseInterval defaults to 10 seconds, and StatusInterval, the heartbeat of a
	// status that has not changed, to 5 minutes.
	LeaseInterval, StatusInterval time.Duration
	// ClaimInterval is how often running pods' claims are read, to see if their disks
	// have grown. It defaults to 5 seconds.
	ClaimInterval time.Duration
	// CSIDriver is the driver that the node claims to have. Empty means none.
	CSIDriver string
}

// node is a running simulation. Its caches are shared; the fields below them
// belong to the goroutine that calls sync.
type node struct {
	Config
	client                kubernetes.Interface
	nodes, pods, services cache.Store

	ports     map[port]func()
	podStates map[types.UID]*podState
	heartbeat time.Time
	// csiNodeFor is the Node that the CSINode was last written for.
	csiNodeFor types.UID
}

// Run registers the node and keeps it alive. When ctx ends it returns nil and,
// like a machine that loses power, tells nobody. It fails only if it cannot
// start: an API server that is away is waited for.
func Run(ctx context.Context, config Config) error {
	if err := run(ctx, config); err != nil && ctx.Err() == nil {
		return fmt.Errorf("simulated node %s: %w", config.Name, err)
	}
	return nil
}

func run(ctx context.Context, config Config) error {
	switch {
	case config.Name == "" || config.Kubelet == nil || config.KubeProxy == nil:
		return errors.New("a name and both client configurations are required")
	case !config.IP.IsLoopback() && !config.InSandbox:
		return fmt.Errorf("%s is not a loopback address", config.IP)
	case config.LeaseInterval < 0 || config.StatusInterval < 0 || config.ClaimInterval < 0:
		return errors.New("an interval is negative")
	}
	config.LeaseInterval = cmp.Or(config.LeaseInterval, 10*time.Second)
	config.StatusInterval = cmp.Or(config.StatusInterval, 5*time.Minute)
	config.ClaimInterval = cmp.Or(config.ClaimInterval, 5*time.Second)
	client, err := kubernetes.NewForConfig(config.Kubelet)
	if err != nil {
		return err
	}
	proxyClient, err := kubernetes.NewForConfig(config.KubeProxy)
	if err != nil {
		return err
	}
	n := &node{Config: config, client: client, ports: map[port]func(){}, podStates: map[types.UID]*podState{}}

	var background sync.WaitGroup
	defer background.Wait()
	ctx, cancel := context.WithCancel(klog.NewContext(ctx, klog.FromContext(ctx).WithValues("node", n.Name)))
	defer cancel()

	defer n.closePorts()
	if err := n.openPort(port{kind: nodeHealth, number: kubeProxyHealthPort}); err != nil {
		return err
	}
	if err := n.register(ctx); err != nil {
		return err
	}
	changed, err := n.watch(ctx, proxyClient, &background)
	if err != nil {
		return err
	}
	background.Go(func() { repeat(ctx, nil, n.renewLease) })
	background.Go(func() { repeat(ctx, nil, n.finishExpansions) })
	repeat(ctx, changed, n.sync)
	return nil
}

// watch fills the caches, and returns a channel that signals a change in any.
func (n *node) watch(ctx context.Context, proxyClient kubernetes.Interface, background *sync.WaitGroup) (<-chan struct{}, error) {
	only := func(field string) func(*metav1.ListOptions) {
		return func(options *metav1.ListOptions) {
			options.FieldSelector = fields.OneTermEqualSelector(field, n.Name).String()
		}
	}
	nodes := coreinformers.NewFilteredNodeInformer(n.client, 0, nil, only("metadata.name"))
	pods := coreinformers.NewFilteredPodInformer(n.client, metav1.NamespaceAll, 0, nil, only("spec.nodeName"))
	services := coreinformers.NewServiceInformer(proxyClient, metav1.NamespaceAll, 0, nil)
	n.nodes, n.pods, n.services = nodes.GetStore(), pods.GetStore(), services.GetStore()

	changed := make(chan struct{}, 1)
	signal := func(any) {
		select {
		case changed <- struct{}{}:
		default:
		}
	}
	handler := cache.ResourceEventHandlerFuncs{AddFunc: signal, UpdateFunc: func(_, _ any) { signal(nil) }, DeleteFunc: signal}
	for _, informer := range []cache.SharedIndexInformer{nodes, pods, services} {
		if _, err := informer.AddEventHandler(handler); err != nil {
			return nil, err
		}
		background.Go(func() { informer.RunWithContext(ctx) })
	}
	if !cache.WaitForCacheSync(ctx.Done(), nodes.HasSynced, pods.HasSynced, services.HasSynced) {
		return nil, ctx.Err()
	}
	return changed, nil
}

// repeat calls step after the delay that it returns, on a change, and soon after
// a failure. A failure is logged once, and only if it lasts, because
// races with controllers and with the authorizer's own cache are routine.
func repeat(ctx context.Context, changed <-chan struct{}, step func(context.Context) (time.Duration, error)) {
	var failure, logged string
	var since time.Time
	for ctx.Err() == nil {
		stepCtx, cancel := context.WithTimeout(ctx, requestTimeout)
		delay, err := step(stepCtx)
		cancel()
		switch {
		case err == nil:
			failure, logged = "", ""
		case err.Error() != failure:
			failure, since = err.Error(), time.Now()
		case failure != logged && time.Since(since) >= retryInterval && ctx.Err() == nil:
			klog.FromContext(ctx).Error(err, "A simulated node keeps failing")
			logged = failure
		}
		if err != nil && (delay <= 0 || delay > retryInterval) {
			delay = retryInterval
		}
		select {
		case <-ctx.Done():
		case <-changed:
		case <-time.After(delay):
		}
	}
}

// sync brings the ports, the Node and its pods up to date.
func (n *node) sync(ctx context.Context) (time.Duration, error) {
	portsErr := n.syncPorts()
	self := n.self()
	if self == nil {
		// A kubelet registers only when it starts.
		return n.StatusInterval, portsErr
	}
	pods := listOf[*v1.Pod](n.pods)
	volumesErr := n.trackPods(ctx, pods)
	err := errors.Join(portsErr, volumesErr, n.syncStatus(ctx, self, pods), n.syncCSINode(ctx, self), n.syncPods(ctx, self, pods))
	return time.Until(n.heartbeat.Add(n.StatusInterval)), err
}

// self returns nil if the Node has been deleted.
func (n *node) self() *v1.Node {
	if found := listOf[*v1.Node](n.nodes); len(found) > 0 {
		return found[0]
	}
	return nil
}

func listOf[T any](store cache.Store) []T {
	var objects []T
	for _, object := range store.List() {
		objects = append(objects, object.(T))
	}
	return objects
}

// unlessStale drops the error of a write that was based on an old copy. The
// watch brings the new one, and with it another sync.
func unlessStale(err error) error {
	if apierrors.IsConflict(err) || apierrors.IsNotFound(err) {
		return nil
	}
	return err
}
