package workload

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tropopause/tropopause/pkg/manager"
)

const (
	// maxBatch is the most requests that one sync has in flight.
	maxBatch = 64
	// namesInEvent is the most pods that one event names.
	namesInEvent = 20
)

// Pods is a family whose dependents are pods. The loop must watch pods, and needs to
// create, list, patch and delete them.
type Pods[O Object] struct {
	*Family[O, *v1.Pod]

	troublesMu sync.Mutex
	troubles   map[types.UID]*trouble
}

// NewPods is called during Setup. Pods for which retired, which may be nil, is true
// are neither adopted nor released.
func NewPods[O Object](loop *manager.Loop, owner OwnerKind[O], retired func(*v1.Pod) bool) (*Pods[O], error) {
	family, err := NewFamily(loop, owner, DependentKind[*v1.Pod]{
		Informer: loop.Informers.Core().V1().Pods().Informer(),
		Client:   func(namespace string) Client[*v1.Pod] { return loop.Client.CoreV1().Pods(namespace) },
		Retired:  retired,
	})
	p := &Pods[O]{Family: family, troubles: map[types.UID]*trouble{}}
	manager.Watch(loop, owner.Informer, func(before, after O) {
		var none O
		if after == none {
			p.troublesMu.Lock()
			defer p.troublesMu.Unlock()
			delete(p.troubles, before.GetUID())
		}
	})
	return p, err
}

// New makes the owner's pod from a template, with which it shares nothing.
func (p *Pods[O]) New(owner O, template *v1.PodTemplateSpec) *v1.Pod {
	template = template.DeepCopy()
	return &v1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Namespace:       owner.GetNamespace(),
			GenerateName:    owner.GetName() + "-",
			Labels:          template.Labels,
			Annotations:     template.Annotations,
			Finalizers:      template.Finalizers,
			OwnerReferences: []metav1.OwnerReference{p.Reference(owner)},
		},
		Spec: template.Spec,
	}
}

// DeleteAll deletes the pods and records one event for them all. It returns the first
// failure, which the worker reports as the Warning FailedDelete.
func (p *Pods[O]) DeleteAll(ctx context.Context, owner O, pods []*v1.Pod) error {
	var deleted []string
	var failure error
	for batch := range slices.Chunk(pods, maxBatch) {
		for i, err := range atOnce(len(batch), func(i int) error { return p.Delete(ctx, batch[i]) }) {
			if err == nil {
				deleted = append(deleted, batch[i].Name)
			}
			failure = cmp.Or(failure, err)
		}
	}
	p.report(owner, "SuccessfulDelete", "Deleted", deleted)
	if failure == nil {
		return nil
	}
	return manager.Warn(owner, "FailedDelete", &Failure{Reason: "FailedDelete", action: "Error", Cause: failure})
}

// Failure is why pods could not be created or deleted.
type Failure struct {
	// Reason suits an event or a condition.
	Reason string
	Cause  error
	action string
}

func (f *Failure) Error() string { return f.action + " " + f.Cause.Error() }

func (f *Failure) Unwrap() error { return f.Cause }

func (p *Pods[O]) report(owner O, reason, verb string, names []string) {
	switch n := len(names); {
	case n == 1:
		p.loop.Events.Eventf(owner, v1.EventTypeNormal, reason, "%s pod: %s", verb, names[0])
	case n > namesInEvent:
		names = append(names[:namesInEvent], fmt.Sprintf("and %d more", n-namesInEvent))
		fallthrough
	case n > 1:
		p.loop.Events.Eventf(owner, v1.EventTypeNormal, reason, "%s %d pods: %s", verb, n, strings.Join(names, ", "))
	}
}

func atOnce(n int, call func(i int) error) []error {
	errs := make([]error, n)
	var calls sync.WaitGroup
	for i := range n {
		calls.Go(func() { errs[i] = call(i) })
	}
	calls.Wait()
	return errs
}

// NamespaceGone reports whether a create failed because its namespace is being deleted, or has been.
func NamespaceGone(err error) bool {
	if apierrors.HasStatusCause(err, v1.NamespaceTerminatingCause) {
		return true
	}
	status, ok := errors.AsType[*apierrors.StatusError](err)
	return ok && apierrors.IsNotFound(err) && status.ErrStatus.Details != nil && status.ErrStatus.Details.Kind == "namespaces"
}
