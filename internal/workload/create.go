package workload

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apiserver/pkg/storage/names"

	"github.com/tropopause/tropopause/internal/manager"
)

var (
	errAltered   = errors.New("admission changed the pod")
	errNameTaken = errors.New("the name of a new pod was taken")
)

// CreateAll creates count pods, each built by build from New. It starts slowly: one pod,
// then twice as many at a time, until a batch has a failure. It returns the pods that it
// made and records one event for them all. An error is a manager.Wait, or has a *Failure
// that the worker reports as the Warning FailedCreate.
//
// The key is not synced again until the cache holds the new pods, and a create that got no
// answer is repeated under the same name. So a sync may trust what Claim returns.
func (p *Pods[O]) CreateAll(ctx context.Context, owner O, count int, build func(i int) *v1.Pod) ([]*v1.Pod, error) {
	if count == 0 {
		return nil, nil
	}
	past := p.takeTrouble(owner)
	defer p.keepTrouble(owner, past)
	var err error
	if past.altered {
		// A real pod would have to be deleted again, and that would wake the loop at once.
		if err = p.rehearse(ctx, owner, build(0)); err == nil {
			past.altered = false
		}
	}
	var created []*v1.Pod
	for size := 1; len(created) < count && err == nil; size = min(2*size, maxBatch) {
		batch := make([]attempt, min(size, count-len(created)))
		for i := range batch {
			batch[i] = past.name(build(len(created) + i))
		}
		stored := make([]*v1.Pod, len(batch))
		for i, failure := range atOnce(len(batch), func(i int) (err error) {
			stored[i], err = p.create(ctx, owner, batch[i])
			return err
		}) {
			if failure == nil {
				created = append(created, stored[i])
			} else {
				past.note(batch[i], failure)
				err = cmp.Or(err, failure)
			}
		}
	}
	p.report(owner, "SuccessfulCreate", "Created", created)
	switch {
	case err == nil:
		return created, nil
	case errors.Is(err, errNameTaken):
		return created, manager.Wait(cacheRecheck/10, err.Error())
	case NamespaceGone(err):
		return created, AwaitNamespace()
	}
	return created, manager.Warn(owner, "FailedCreate", &Failure{Reason: "FailedCreate", action: "Error creating:", Cause: err})
}

func (p *Pods[O]) create(ctx context.Context, owner O, a attempt) (*v1.Pod, error) {
	if p.Prepare != nil {
		if err := p.Prepare(ctx, owner, a.pod); err != nil {
			return nil, err
		}
	}
	pods := p.loop.Client.CoreV1().Pods(a.pod.Namespace)
	stored, err := pods.Create(ctx, a.pod, metav1.CreateOptions{})
	if apierrors.IsAlreadyExists(err) {
		// It may be ours, and then the next sync must see it. The stock roles allow no get.
		found, err := pods.List(ctx, metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector("metadata.name", a.pod.Name).String()})
		if err != nil {
			return nil, fmt.Errorf("looking for the pod %s: %w", a.pod.Name, err)
		}
		for i := range found.Items {
			p.loop.Wrote(ctx, &found.Items[i])
		}
		return nil, errNameTaken
	}
	if err != nil && a.named {
		return nil, err
	} else if err != nil {
		return nil, steady(err, a.pod)
	}
	p.loop.Wrote(ctx, stored)
	if err := p.checkAdmitted(owner, a.pod, stored); err != nil {
		return nil, errors.Join(err, p.Delete(ctx, stored))
	}
	return stored, nil
}

func (p *Pods[O]) rehearse(ctx context.Context, owner O, pod *v1.Pod) error {
	pod.Name = cmp.Or(pod.Name, names.SimpleNameGenerator.GenerateName(pod.GenerateName))
	admitted, err := p.loop.Client.CoreV1().Pods(pod.Namespace).Create(ctx, pod, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
	if err != nil {
		return steady(err, pod)
	}
	return p.checkAdmitted(owner, pod, admitted)
}

// checkAdmitted fails if the owner would not count the pod, and so would make others for ever.
func (p *Pods[O]) checkAdmitted(owner O, sent, admitted *v1.Pod) error {
	selector, err := p.selector(owner)
	if err != nil {
		return err
	}
	var change string
	switch controller := metav1.GetControllerOfNoCopy(admitted); {
	case !selector.Matches(labels.Set(admitted.Labels)):
		change = fmt.Sprintf("its labels no longer match the selector %q", selector)
	case controller != nil && controller.UID != owner.GetUID():
		change = fmt.Sprintf("it belongs to %s %s", controller.Kind, controller.Name)
	case p.Spoiled != nil:
		change = p.Spoiled(sent, admitted)
	}
	if change == "" {
		return nil
	}
	return fmt.Errorf("%w so that %s: correct the mutating webhook or policy", errAltered, change)
}

// steady takes the random name out of a refusal, so that its repeats read the same and
// cause no new event, log line or status write.
func steady(err error, pod *v1.Pod) error {
	refusal, ok := errors.AsType[*apierrors.StatusError](err)
	if !ok || pod.GenerateName == "" {
		return err
	}
	status := refusal.ErrStatus
	status.Message = strings.ReplaceAll(status.Message, pod.Name, pod.GenerateName)
	return &apierrors.StatusError{ErrStatus: status}
}

// TargetNode names the node that a pod is bound to, or else the one that its affinity
// pins it to, as a DaemonSet's does. It is empty if there is neither.
func TargetNode(pod *v1.Pod) string {
	affinity := pod.Spec.Affinity
	if pod.Spec.NodeName != "" || affinity == nil || affinity.NodeAffinity == nil || affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution == nil {
		return pod.Spec.NodeName
	}
	for _, term := range affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms {
		for _, field := range term.MatchFields {
			if field.Key == metav1.ObjectNameField && field.Operator == v1.NodeSelectorOpIn && len(field.Values) == 1 {
				return field.Values[0]
			}
		}
	}
	return ""
}
