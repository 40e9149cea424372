package overlay

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utiljson "k8s.io/apimachinery/pkg/util/json"
)

const (
	// firstVersion is newer than any that a real server gives.
	firstVersion = 1 << 60
	fetchTimeout = time.Minute
	pageSize     = "500"
)

// resource is what the overlay has of one resource. Overlay.mu guards it.
type resource struct {
	// loading is held while the snapshot is taken.
	loading sync.Mutex
	// list is that of the snapshot, less its items. It is nil until there is one.
	list *list
	// objects are by namespace and name. They are never changed in place.
	objects map[string]json.RawMessage
	// originals has what each changed object was, and nil for one that did not exist.
	originals map[string]json.RawMessage
	events    []event
	// changed is closed, and replaced, at each event.
	changed chan struct{}
}

type list struct {
	metav1.TypeMeta
	Metadata metav1.ListMeta   `json:"metadata"`
	Items    []json.RawMessage `json:"items"`
}

func (o *Overlay) resourceOf(name schema.GroupResource) *resource {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.resources[name] == nil {
		o.resources[name] = &resource{objects: map[string]json.RawMessage{}, originals: map[string]json.RawMessage{}, changed: make(chan struct{})}
	}
	return o.resources[name]
}

// Version returns that of the last change to a resource, or "" if there has been none.
func (o *Overlay) Version(name schema.GroupResource) string {
	r := o.resourceOf(name)
	o.mu.Lock()
	defer o.mu.Unlock()
	if len(r.events) == 0 {
		return ""
	}
	return strconv.FormatInt(r.events[len(r.events)-1].version, 10)
}

// load takes the snapshot, unless there is one.
func (o *Overlay) load(c call, r *resource) error {
	r.loading.Lock()
	defer r.loading.Unlock()
	if r.list != nil {
		return nil
	}
	objects, page := map[string]json.RawMessage{}, list{}
	for first := true; first || page.Metadata.Continue != ""; first = false {
		query := url.Values{"limit": {pageSize}, "continue": {page.Metadata.Continue}}
		page = list{}
		if err := c.fetch(c.request.URL.Path, query, &page); err != nil {
			return err
		}
		for _, item := range page.Items {
			object, err := decode(item)
			if err != nil {
				return err
			}
			object.SetAPIVersion(page.APIVersion)
			object.SetKind(strings.TrimSuffix(page.Kind, "List"))
			objects[keyOf(object)] = encode(object)
		}
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	maps.DeleteFunc(objects, func(key string, _ json.RawMessage) bool { _, changed := r.originals[key]; return changed })
	maps.Copy(r.objects, objects)
	page.Items, r.list = nil, &page
	return nil
}

// list takes a snapshot only for a list of everything, as an informer makes.
func (o *Overlay) list(c call) (any, error) {
	r, query := o.resourceOf(c.resource()), c.request.URL.Query()
	if c.whole() {
		if err := o.load(c, r); err != nil {
			o.mu.Lock()
			defer o.mu.Unlock()
			if o.failure == nil {
				o.failure = fmt.Errorf("listing %s: %w", c.resource(), err)
			}
			return nil, err
		}
	}
	byLabels, labelErr := labels.Parse(query.Get("labelSelector"))
	byFields, fieldErr := fields.ParseSelector(query.Get("fieldSelector"))
	o.mu.Lock()
	defer o.mu.Unlock()
	// The resolver takes the name from a selector for one.
	if r.list == nil || labelErr != nil || fieldErr != nil || len(byFields.Requirements()) > min(len(c.Name), 1) {
		return nil, errUnknown
	}
	reply := *r.list
	if len(r.events) > 0 {
		reply.Metadata.ResourceVersion = strconv.FormatInt(r.events[len(r.events)-1].version, 10)
	}
	for _, key := range slices.Sorted(maps.Keys(r.objects)) {
		namespace, name, _ := strings.Cut(key, "/")
		if (c.Namespace == "" || c.Namespace == namespace) && (c.Name == "" || c.Name == name) && hasLabels(r.objects[key], byLabels) {
			reply.Items = append(reply.Items, r.objects[key])
		}
	}
	return reply, nil
}

func (c call) whole() bool {
	query := c.request.URL.Query()
	return c.Namespace == "" && query.Get("labelSelector") == "" && query.Get("fieldSelector") == ""
}

func hasLabels(raw json.RawMessage, selector labels.Selector) bool {
	if selector.Empty() {
		return true
	}
	object, err := decode(raw)
	return err == nil && selector.Matches(labels.Set(object.GetLabels()))
}

func (o *Overlay) get(c call) (json.RawMessage, error) {
	r := o.resourceOf(c.resource())
	o.mu.Lock()
	defer o.mu.Unlock()
	_, changed := r.originals[c.key()]
	switch object := r.objects[c.key()]; {
	case c.Subresource != "" && c.Subresource != "status", object == nil && !changed && r.list == nil:
		return nil, errUnknown
	case object == nil:
		return nil, apierrors.NewNotFound(c.resource(), c.Name)
	default:
		return object, nil
	}
}

func keyOf(object *unstructured.Unstructured) string {
	return object.GetNamespace() + "/" + object.GetName()
}

func decode(raw []byte) (*unstructured.Unstructured, error) {
	object := &unstructured.Unstructured{}
	err := utiljson.Unmarshal(raw, &object.Object)
	return object, err
}

// encode leaves out the managed fields, which no client here reads.
func encode(object *unstructured.Unstructured) json.RawMessage {
	object.SetManagedFields(nil)
	raw, _ := json.Marshal(object.Object) // It came from JSON.
	return raw
}
