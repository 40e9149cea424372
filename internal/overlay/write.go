package overlay

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes/scheme"
)

// write refuses what it cannot imitate. It never passes a request on.
func (o *Overlay) write(c call) (json.RawMessage, error) {
	var body []byte
	if c.request.Body != nil {
		defer c.request.Body.Close()
		var err error
		if body, err = io.ReadAll(c.request.Body); err != nil {
			return nil, err
		}
	}
	switch {
	case !c.IsResourceRequest, c.Subresource != "" && c.Subresource != "status":
	case c.Verb == "create":
		return o.create(c, body)
	case c.Verb == "update", c.Verb == "patch", c.Verb == "delete":
		return o.change(c, body)
	}
	return nil, apierrors.NewMethodNotSupported(c.resource(), c.request.Method+" in a plan")
}

func (o *Overlay) create(c call, body []byte) (json.RawMessage, error) {
	object, err := decode(body)
	if err != nil {
		return nil, apierrors.NewBadRequest(err.Error())
	}
	object.SetUID(uuid.NewUUID())
	object.SetNamespace(c.Namespace)
	object.SetCreationTimestamp(metav1.Now())
	if object.GetName() == "" {
		object.SetName(object.GetGenerateName() + string(object.GetUID())[:5])
	}
	r := o.resourceOf(c.resource())
	o.mu.Lock()
	defer o.mu.Unlock()
	if r.objects[keyOf(object)] != nil {
		return nil, apierrors.NewAlreadyExists(c.resource(), object.GetName())
	}
	return o.store(r, watch.Added, object), nil
}

func (o *Overlay) change(c call, body []byte) (json.RawMessage, error) {
	r := o.resourceOf(c.resource())
	if err := o.adopt(c, r); err != nil {
		return nil, err
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	stored := r.objects[c.key()]
	if stored == nil {
		return nil, apierrors.NewNotFound(c.resource(), c.Name)
	}
	before, err := decode(stored)
	if err != nil {
		return nil, err
	}
	after, err := c.apply(stored, before, body)
	if err != nil {
		return nil, apierrors.NewBadRequest(err.Error())
	}
	if uid, version := after.GetUID(), after.GetResourceVersion(); uid != "" && uid != before.GetUID() || version != "" && version != before.GetResourceVersion() {
		return nil, apierrors.NewConflict(c.resource(), c.Name, errors.New("the object has changed"))
	}
	after.SetUID(before.GetUID())
	after.SetResourceVersion(before.GetResourceVersion())
	// A write of the status keeps the spec, and any other write keeps the status.
	kept := map[string]string{"": "status", "status": "spec"}[c.Subresource]
	if after.Object[kept] = before.Object[kept]; before.Object[kept] == nil {
		delete(after.Object, kept)
	}
	if after.GetDeletionTimestamp() != nil && len(after.GetFinalizers()) == 0 {
		// As from a real server, the event has the object as it was stored, which is what a handler compares.
		o.store(r, watch.Deleted, before)
		after.SetResourceVersion(before.GetResourceVersion())
		return encode(after), nil
	} else if bytes.Equal(encode(before), encode(after)) {
		return stored, nil
	}
	return o.store(r, watch.Modified, after), nil
}

// adopt reads an object of a resource that has no snapshot.
func (o *Overlay) adopt(c call, r *resource) error {
	if _, err := o.get(c); !errors.Is(err, errUnknown) {
		return err
	}
	var object json.RawMessage
	if err := c.fetch(strings.TrimSuffix(c.request.URL.Path, "/"+c.Subresource), nil, &object); err != nil {
		return err
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	if _, changed := r.originals[c.key()]; !changed {
		r.objects[c.key()] = object
	}
	return nil
}

// apply returns the object that a request asks for. Its UID and version are the request's conditions.
func (c call) apply(stored []byte, before *unstructured.Unstructured, body []byte) (after *unstructured.Unstructured, err error) {
	switch patch := types.PatchType(c.request.Header.Get("Content-Type")); {
	case c.request.Method == http.MethodDelete:
		return deleted(before, body)
	case c.request.Method == http.MethodPut:
	case patch == types.MergePatchType:
		body, err = jsonpatch.MergePatch(stored, body)
	case patch == types.StrategicMergePatchType:
		model, unknown := scheme.Scheme.New(before.GroupVersionKind())
		if unknown != nil {
			return nil, unknown
		}
		body, err = strategicpatch.StrategicMergePatch(stored, body, model)
	default:
		err = fmt.Errorf("a plan cannot follow a patch of the type %s", patch)
	}
	if err != nil {
		return nil, err
	}
	return decode(body)
}

func deleted(before *unstructured.Unstructured, body []byte) (*unstructured.Unstructured, error) {
	var options struct {
		Preconditions struct {
			UID             types.UID
			ResourceVersion string
		}
	}
	if err := json.Unmarshal(body, &options); err != nil && len(body) > 0 {
		return nil, err
	}
	after := before.DeepCopy()
	after.SetUID(options.Preconditions.UID)
	after.SetResourceVersion(options.Preconditions.ResourceVersion)
	if after.GetDeletionTimestamp() == nil {
		after.SetDeletionTimestamp(new(metav1.Now()))
	}
	return after, nil
}

// store needs Overlay.mu.
func (o *Overlay) store(r *resource, kind watch.EventType, object *unstructured.Unstructured) json.RawMessage {
	o.version++
	object.SetResourceVersion(strconv.FormatInt(o.version, 10))
	key, raw := keyOf(object), encode(object)
	if _, changed := r.originals[key]; !changed {
		r.originals[key] = r.objects[key]
	}
	if r.objects[key] = raw; kind == watch.Deleted {
		delete(r.objects, key)
	}
	r.events = append(r.events, event{kind, raw, o.version})
	close(r.changed)
	r.changed = make(chan struct{})
	return raw
}

// Change is the net effect of all writes to one object.
type Change struct {
	// Before is nil if the object was created, and After if it was deleted.
	Before, After *unstructured.Unstructured
}

// Changes come in no order.
func (o *Overlay) Changes() (changes []Change) {
	o.mu.Lock()
	defer o.mu.Unlock()
	orNil := func(raw json.RawMessage) *unstructured.Unstructured {
		if object, err := decode(raw); err == nil {
			return object
		}
		return nil
	}
	for _, r := range o.resources {
		for key, original := range r.originals {
			if original != nil || r.objects[key] != nil {
				changes = append(changes, Change{orNil(original), orNil(r.objects[key])})
			}
		}
	}
	return changes
}
