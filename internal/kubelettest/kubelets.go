// Package kubelettest plays the scheduler and every node's kubelet inside a test.
// It binds pending pods, runs them with an address of each family, makes them
// Ready and finishes their deletion. A pod that has failed or succeeded stays so,
// and a pod on a node that does not exist is left alone.
package kubelettest

import (
	"context"
	"maps"
	"slices"
	"sync"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"
)

const (
	workers       = 4
	retryInterval = 100 * time.Millisecond
)

// Kubelets are those of all Nodes, whoever created them.
type Kubelets struct {
	t           *testing.T
	client      kubernetes.Interface
	pods, nodes cache.Store
	queue       workqueue.TypedDelayingInterface[string]
	background  sync.WaitGroup

	mu sync.Mutex
	// The rules are keyed by serial number.
	unready, lingering map[int]func(*v1.Pod) bool
	poweredOff         map[string]bool
	// serial numbers rules and addresses.
	serial int
	// bound counts the pods that each node has been given.
	bound map[string]int
	// lastFailure is logged if the test fails.
	lastFailure error
}

// Start runs the kubelets until the test ends. There are no nodes until the test adds some.
func Start(t *testing.T, client kubernetes.Interface) *Kubelets {
	t.Helper()
	pods := coreinformers.NewPodInformer(client, metav1.NamespaceAll, 0, nil)
	nodes := coreinformers.NewNodeInformer(client, 0, nil)
	k := &Kubelets{
		t: t, client: client, pods: pods.GetStore(), nodes: nodes.GetStore(), queue: workqueue.NewTypedDelayingQueue[string](),
		unready: map[int]func(*v1.Pod) bool{}, lingering: map[int]func(*v1.Pod) bool{},
		poweredOff: map[string]bool{}, bound: map[string]int{},
	}
	t.Cleanup(func() {
		k.queue.ShutDown()
		k.background.Wait()
		if t.Failed() && k.lastFailure != nil {
			t.Logf("the kubelets' last failure: %v", k.lastFailure)
		}
	})
	for informer, changed := range map[cache.SharedIndexInformer]func(any){
		pods:  func(pod any) { k.queue.Add(cache.MetaObjectToName(pod.(*v1.Pod)).String()) },
		nodes: func(any) { k.revisitPods() },
	} {
		handler := cache.ResourceEventHandlerFuncs{AddFunc: changed, UpdateFunc: func(_, object any) { changed(object) }}
		if _, err := informer.AddEventHandler(handler); err != nil {
			t.Fatal(err)
		}
		k.background.Go(func() { informer.RunWithContext(t.Context()) })
	}
	for range workers {
		k.background.Go(func() { k.work(t.Context()) })
	}
	return k
}

func (k *Kubelets) work(ctx context.Context) {
	for {
		key, stopped := k.queue.Get()
		if stopped {
			return
		}
		if pod, exists, _ := k.pods.GetByKey(key); exists && k.failed(ctx, k.syncPod(ctx, pod.(*v1.Pod))) {
			k.queue.AddAfter(key, retryInterval)
		}
		k.queue.Done(key)
	}
}

// failed ignores a write from an old copy, as the watch brings the new one.
func (k *Kubelets) failed(ctx context.Context, err error) bool {
	if err == nil || ctx.Err() != nil || apierrors.IsConflict(err) || apierrors.IsNotFound(err) {
		return false
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	k.lastFailure = err
	return true
}

func (k *Kubelets) revisitPods() {
	for _, key := range k.pods.ListKeys() {
		k.queue.Add(key)
	}
}

// Hold keeps matching pods running but unready, those that were ready too. Holds
// add up. The function that it returns lifts this one alone.
func (k *Kubelets) Hold(matches func(*v1.Pod) bool) (release func()) {
	return k.addRule(k.unready, matches)
}

// Linger keeps matching pods terminating, and as ready as they were, once they are deleted.
func (k *Kubelets) Linger(matches func(*v1.Pod) bool) (release func()) {
	return k.addRule(k.lingering, matches)
}

// Release lifts every Hold and Linger.
func (k *Kubelets) Release() {
	k.change(func() {
		clear(k.unready)
		clear(k.lingering)
	})
}

func (k *Kubelets) addRule(rules map[int]func(*v1.Pod) bool, matches func(*v1.Pod) bool) (remove func()) {
	id := k.nextSerial()
	k.change(func() { rules[id] = matches })
	return func() { k.change(func() { delete(rules, id) }) }
}

func (k *Kubelets) change(edit func()) {
	k.mu.Lock()
	edit()
	k.mu.Unlock()
	k.revisitPods()
}

func (k *Kubelets) applies(rules map[int]func(*v1.Pod) bool, pod *v1.Pod) bool {
	k.mu.Lock()
	current := slices.Collect(maps.Values(rules))
	k.mu.Unlock()
	return slices.ContainsFunc(current, func(matches func(*v1.Pod) bool) bool { return matches(pod) })
}

func (k *Kubelets) nextSerial() int {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.serial++
	return k.serial
}
