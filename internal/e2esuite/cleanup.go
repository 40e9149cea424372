package e2esuite

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/kubernetes"
)

const (
	// runLabel is on everything that a run creates. Nothing without it is ever deleted.
	runLabel   = "tropopause.dev/e2e-run"
	checkLabel = "tropopause.dev/e2e-check"

	runIDLength     = 8
	namespacePrefix = programName + "-"
)

var runID = regexp.MustCompile(fmt.Sprintf("^[a-z0-9]{%d}$", runIDLength))

func namespaceOf(run string) string { return namespacePrefix + run }

func validateRuns(runs []string, all bool) error {
	if all && len(runs) > 0 {
		return errors.New("--all takes no RUN: give one or the other")
	}
	for _, id := range runs {
		if !runID.MatchString(id) {
			return fmt.Errorf("%q is not a run: give the %d letters and digits from the first line of its output", id, runIDLength)
		}
	}
	return nil
}

// findRuns needs no list of namespaced objects, which cannot outlive their namespace.
func findRuns(ctx context.Context, client kubernetes.Interface) ([]string, error) {
	core, labelled := client.CoreV1(), metav1.ListOptions{LabelSelector: runLabel}
	namespaces, err := core.Namespaces().List(ctx, labelled)
	if err != nil {
		return nil, err
	}
	nodes, err := core.Nodes().List(ctx, labelled)
	if err != nil {
		return nil, err
	}
	volumes, err := core.PersistentVolumes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	runs := sets.New[string]()
	note := func(id string) {
		if runID.MatchString(id) {
			runs.Insert(id)
		}
	}
	for _, namespace := range namespaces.Items {
		note(namespace.Labels[runLabel])
	}
	for _, node := range nodes.Items {
		note(node.Labels[runLabel])
	}
	for _, volume := range volumes.Items {
		if claim := volume.Spec.ClaimRef; claim != nil && strings.HasPrefix(claim.Namespace, namespacePrefix) {
			note(strings.TrimPrefix(claim.Namespace, namespacePrefix))
		}
	}
	return sets.List(runs), nil
}

// cleanUp deletes a run's objects and waits until they are gone. It removes no finalizer
// and deletes no volume: either would hide a balancer or a disk that the cloud still has.
func cleanUp(ctx context.Context, client kubernetes.Interface, run string, timeout time.Duration, out *printer) error {
	out.say("Cleaning up run %s.", run)
	ofRun := labels.Set{runLabel: run}
	return poll(ctx, timeout, func() error {
		left, err := remove(ctx, client, run, ofRun)
		namespaces, namespacesErr := removeAll(ctx, "Namespace", client.CoreV1().Namespaces(), ofRun)
		volumes, volumesErr := volumesOf(ctx, client, run)
		if remaining := firstFew(append(append(left, volumes...), namespaces...)); remaining != nil {
			err = errors.Join(fmt.Errorf("these are left: %w", remaining), err)
		}
		return errors.Join(err, namespacesErr, volumesErr)
	}, func(missing error) { out.say("Still cleaning up: %v", missing) })
}

// remove asks for the deletion of what checks make, and describes what it found.
func remove(ctx context.Context, client kubernetes.Interface, run string, selector labels.Set) (found []string, err error) {
	core, namespace := client.CoreV1(), namespaceOf(run)
	note := func(more []string, another error) { found, err = append(found, more...), errors.Join(err, another) }
	note(removeAll(ctx, "Service", core.Services(namespace), selector))
	note(removeAll(ctx, "Pod", core.Pods(namespace), selector))
	note(removeAll(ctx, "PersistentVolumeClaim", core.PersistentVolumeClaims(namespace), selector))
	note(removeAll(ctx, "Node", core.Nodes(), selector))
	return found, err
}

type collection[L runtime.Object] interface {
	List(context.Context, metav1.ListOptions) (L, error)
	Delete(context.Context, string, metav1.DeleteOptions) error
}

func removeAll[L runtime.Object](ctx context.Context, kind string, client collection[L], selector labels.Set) (found []string, err error) {
	list, err := client.List(ctx, metav1.ListOptions{LabelSelector: selector.String()})
	if err != nil {
		return nil, err
	}
	var failures []error
	err = meta.EachListItem(list, func(item runtime.Object) error {
		object := item.(metav1.Object)
		found = append(found, kind+" "+object.GetName()+heldBy(object))
		if object.GetDeletionTimestamp() == nil {
			err := client.Delete(ctx, object.GetName(), *metav1.NewPreconditionDeleteOptions(string(object.GetUID())))
			if !apierrors.IsNotFound(err) {
				failures = append(failures, err)
			}
		}
		return nil
	})
	return found, errors.Join(append(failures, err)...)
}

// volumesOf goes by the claim, since a provisioner does not copy labels to a volume.
func volumesOf(ctx context.Context, client kubernetes.Interface, run string) (found []string, err error) {
	volumes, err := client.CoreV1().PersistentVolumes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	for _, volume := range volumes.Items {
		if claim := volume.Spec.ClaimRef; claim != nil && claim.Namespace == namespaceOf(run) {
			found = append(found, fmt.Sprintf("PersistentVolume %s (%s)", volume.Name, volume.Status.Phase))
		}
	}
	return found, nil
}

func heldBy(object metav1.Object) string {
	if len(object.GetFinalizers()) == 0 {
		return ""
	}
	return ", held by " + strings.Join(object.GetFinalizers(), " and ")
}
