package differential

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"sync"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/tools/cache"
	watchtools "k8s.io/client-go/tools/watch"
)

// separator follows the scenario's name in the name of an object that has no namespace.
const separator = "--"

// change is one stored write.
type change struct {
	object  object
	removed bool
}

// history is every write to one scenario's objects, in etcd's order.
type history []change

// end is the objects that are left, by kind and name.
func (h history) end() map[string]object {
	objects := map[string]object{}
	for _, c := range h {
		c.applyTo(objects)
	}
	return objects
}

func (c change) applyTo(objects map[string]object) {
	if c.removed {
		delete(objects, refOf(c.object))
	} else {
		objects[refOf(c.object)] = c.object
	}
}

// recorder watches every kind in one cluster.
type recorder struct {
	mu        sync.Mutex
	histories map[string]history
	// reached is the revision of the last change to each kind.
	reached map[string]int

	// follow starts to watch a kind that the server has.
	follow func(kind string) error
}

func record(t *testing.T, client dynamic.Interface) *recorder {
	r := &recorder{histories: map[string]history{}, reached: map[string]int{}}
	var watching sync.WaitGroup
	t.Cleanup(watching.Wait)
	r.follow = func(kind string) error {
		watcher, err := watchFromNow(t.Context(), client.Resource(kinds()[kind].groupVersionResource()))
		if err != nil {
			return err
		}
		watching.Go(func() {
			for event := range watcher.ResultChan() {
				if o, ok := event.Object.(*unstructured.Unstructured); ok && event.Type != watch.Error {
					r.add(change{o.Object, event.Type == watch.Deleted})
				} else if t.Context().Err() == nil {
					t.Errorf("the watch of %s broke: %v", kind, event.Object)
				}
			}
		})
		return nil
	}
	for kind := range kinds() {
		if kind != lateKind {
			if err := r.follow(kind); err != nil {
				t.Fatal(err)
			}
		}
	}
	return r
}

// watchFromNow is no informer, which would paper over a gap with a fresh list.
func watchFromNow(ctx context.Context, objects dynamic.ResourceInterface) (watch.Interface, error) {
	// The server's cache of a new kind may begin later than a list from etcd.
	list, err := objects.List(ctx, metav1.ListOptions{ResourceVersion: "0"})
	if err != nil {
		return nil, err
	}
	return watchtools.NewRetryWatcherWithContext(ctx, list.GetResourceVersion(), &cache.ListWatch{
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			return objects.Watch(ctx, options)
		},
	})
}

func (r *recorder) add(c change) {
	wrap(c.object).SetManagedFields(nil)
	subject := c.object["metadata"]
	switch text(c.object, "kind") {
	case "Event":
		subject = c.object["involvedObject"]
	case "VolumeAttachment":
		subject = object{"name": text(c.object, "spec.nodeName")}
	}
	scenario := scenarioOf(text(subject, "namespace"), text(subject, "name"))
	r.mu.Lock()
	defer r.mu.Unlock()
	// Each kind has its own watch, and any may lag.
	i, _ := slices.BinarySearchFunc(r.histories[scenario], revisionOf(c.object), func(c change, revision int) int { return revisionOf(c.object) - revision })
	r.histories[scenario] = slices.Insert(r.histories[scenario], i, c)
	r.reached[text(c.object, "kind")] = revisionOf(c.object)
}

// scenarioOf says whose an object is.
func scenarioOf(namespace, name string) string {
	if isForBootstrap(name) {
		return bootstrapScenario
	}
	prefix, _, _ := strings.Cut(name, separator)
	return cmp.Or(namespace, prefix)
}

func (r *recorder) historyOf(scenario string) history {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.histories[scenario])
}

// historyOfNodes spans all scenarios, since they draw on one range.
func (r *recorder) historyOfNodes() (nodes history) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, h := range r.histories {
		nodes = append(nodes, slices.DeleteFunc(slices.Clone(h), func(c change) bool { return text(c.object, "kind") != "Node" })...)
	}
	slices.SortFunc(nodes, func(a, b change) int { return revisionOf(a.object) - revisionOf(b.object) })
	return nodes
}

func (r *recorder) changesTo(scenario string) int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.histories[scenario])
}

func (r *recorder) hasSeen(o object) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.reached[text(o, "kind")] >= revisionOf(o)
}
