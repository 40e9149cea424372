package kinds

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
	resourceinformers "k8s.io/client-go/informers/resource/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
)

// loadTimeout is how long each resource gets for its first list before it counts as failing.
const loadTimeout = 30 * time.Second

// ErrLoading means that a cache has not loaded yet, and is not known to be failing.
var ErrLoading = errors.New("its cache is loading")

// Pool has at most one watch of each resource for the whole process.
type Pool struct {
	lifetime context.Context
	client   kubernetes.Interface
	metadata metadata.Interface

	mu      sync.Mutex
	sources map[schema.GroupVersionResource]*source
}

// source is one informer. It runs while it has users.
type source struct {
	informer cache.SharedIndexInformer
	started  time.Time
	failure  atomic.Pointer[error]
	users    int
	// stop is nil for an informer that is only borrowed.
	stop context.CancelFunc
}

// NewPool makes no request. Its watches end with the context at the latest.
func NewPool(lifetime context.Context, config *rest.Config) (*Pool, error) {
	p := &Pool{lifetime: lifetime, sources: map[schema.GroupVersionResource]*source{}}
	var typedErr, metadataErr error
	p.client, typedErr = kubernetes.NewForConfig(quiet(config))
	p.metadata, metadataErr = metadata.NewForConfig(quiet(config))
	return p, errors.Join(typedErr, metadataErr)
}

// Borrow offers an informer that runs anyway, so that its objects are not cached twice.
func (p *Pool) Borrow(resource schema.GroupVersionResource, informer cache.SharedIndexInformer) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.sources[resource] == nil {
		p.sources[resource] = &source{informer: informer, started: time.Now()}
	}
}

// acquire also adds the indexes that the informer lacks. Release must follow, even after an error.
func (p *Pool) acquire(resource schema.GroupVersionResource, indexers cache.Indexers) (*source, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	var problems []error
	s := p.sources[resource]
	if s == nil {
		s = &source{informer: p.newInformer(resource), started: time.Now()}
		problems = append(problems, s.informer.SetTransform(lean), s.informer.SetWatchErrorHandlerWithContext(s.failed))
		ctx, stop := context.WithCancel(klog.NewContext(p.lifetime, klog.FromContext(p.lifetime).WithValues("resource", resource.GroupResource())))
		s.stop, p.sources[resource] = stop, s
		go s.informer.RunWithContext(ctx)
	}
	s.users++
	for name, index := range indexers {
		if s.informer.GetIndexer().GetIndexers()[name] == nil {
			problems = append(problems, s.informer.AddIndexers(cache.Indexers{name: index}))
		}
	}
	return s, errors.Join(problems...)
}

func (p *Pool) release(resource schema.GroupVersionResource) {
	p.mu.Lock()
	defer p.mu.Unlock()
	s := p.sources[resource]
	if s.users--; s.users == 0 && s.stop != nil {
		s.stop()
		delete(p.sources, resource)
	}
}

func (p *Pool) newInformer(resource schema.GroupVersionResource) cache.SharedIndexInformer {
	// Quota counts the devices in claims, but must not wait for them: a server may have the API off.
	if resource == resourcev1.SchemeGroupVersion.WithResource("resourceclaims") {
		return resourceinformers.NewResourceClaimInformer(p.client, metav1.NamespaceAll, 0, cache.Indexers{})
	}
	client := p.metadata.Resource(resource)
	return cache.NewSharedIndexInformerWithOptions(&cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			return client.List(ctx, options)
		},
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			return client.Watch(ctx, options)
		},
	}, &metav1.PartialObjectMetadata{}, cache.SharedIndexInformerOptions{Indexers: cache.Indexers{}, ObjectDescription: resource.GroupResource().String()})
}

// lean keeps an object's identity, its owners and the state of its deletion.
func lean(object any) (any, error) {
	switch o := object.(type) {
	case *metav1.PartialObjectMetadata:
		return &metav1.PartialObjectMetadata{ObjectMeta: leanMeta(o.ObjectMeta)}, nil
	case *resourcev1.ResourceClaim:
		claim := &resourcev1.ResourceClaim{ObjectMeta: leanMeta(o.ObjectMeta)}
		claim.Spec.Devices.Requests = o.Spec.Devices.Requests
		return claim, nil
	}
	return object, nil
}

func leanMeta(m metav1.ObjectMeta) metav1.ObjectMeta {
	return metav1.ObjectMeta{
		Namespace: m.Namespace, Name: m.Name, UID: m.UID, ResourceVersion: m.ResourceVersion,
		OwnerReferences: m.OwnerReferences, Finalizers: m.Finalizers, DeletionTimestamp: m.DeletionTimestamp,
	}
}

// failed logs each cause once. The informer backs off and tries again by itself.
func (s *source) failed(ctx context.Context, _ *cache.Reflector, err error) {
	if last := s.failure.Swap(&err); ctx.Err() == nil && (last == nil || (*last).Error() != err.Error()) {
		klog.FromContext(ctx).Error(err, "Watch failed")
	}
}

// loaded returns nil once the first list is in the cache.
func (s *source) loaded() error {
	switch failure := s.failure.Load(); {
	case s.informer.HasSynced():
		return nil
	case failure != nil:
		return *failure
	case time.Since(s.started) > loadTimeout:
		return fmt.Errorf("it was not listed within %s", loadTimeout)
	}
	return ErrLoading
}
