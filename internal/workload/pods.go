package workload

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tropopause/tropopause/internal/manager"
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
	// Spoiled, if set during Setup, describes any further change by admission that makes
	// a new pod useless to its owner. It returns nothing for a good pod.
	Spoiled func(sent, admitted *v1.Pod) string
	// Prepare, if set during Setup, makes what a pod needs just before CreateAll makes the pod.
	Prepare func(context.Context, O, *v1.Pod) error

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

// Claim is Family.Claim. It also settles the creates that got no answer and turn out to have happened.
func (p *Pods[O]) Claim(ctx context.Context, owner O) ([]*v1.Pod, error) {
	pods, err := p.Family.Claim(ctx, owner)
	past := p.takeTrouble(owner)
	past.settle(pods)
	p.keepTrouble(owner, past)
	return pods, err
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

// DeleteAll deletes the pods and records one event for them all. It returns those that it
// deleted. An error has a *Failure that the worker reports as the Warning FailedDelete.
func (p *Pods[O]) DeleteAll(ctx context.Context, owner O, pods []*v1.Pod) ([]*v1.Pod, error) {
	var deleted []*v1.Pod
	var failure error
	for batch := range slices.Chunk(pods, maxBatch) {
		for i, err := range atOnce(len(batch), func(i int) error { return p.Delete(ctx, batch[i]) }) {
			if err == nil {
				deleted = append(deleted, batch[i])
			}
			failure = cmp.Or(failure, err)
		}
	}
	p.report(owner, "SuccessfulDelete", "Deleted", deleted)
	if failure == nil {
		return deleted, nil
	}
	return deleted, manager.Warn(owner, "FailedDelete", &Failure{Reason: "FailedDelete", action: "Error", Cause: failure})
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

func (p *Pods[O]) report(owner O, reason, verb string, pods []*v1.Pod) {
	var names []string
	for _, pod := range pods[:min(len(pods), namesInEvent)] {
		names = append(names, pod.Name)
	}
	switch n := len(pods); {
	case n == 1:
		p.loop.Events.Eventf(owner, v1.EventTypeNormal, reason, "%s pod: %s", verb, names[0])
	case n > namesInEvent:
		names = append(names, fmt.Sprintf("and %d more", n-namesInEvent))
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
