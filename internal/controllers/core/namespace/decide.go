package namespace

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tropopause/tropopause/internal/kinds"
)

// longestPause bounds how long a namespace stays once nothing holds it.
const longestPause = 15 * time.Second

func awaitsUs(namespace *v1.Namespace) bool {
	return namespace.DeletionTimestamp != nil && len(namespace.Spec.Finalizers) > 0
}

// pause is the time between passes, which grows as a deletion drags on.
func pause(age time.Duration) time.Duration {
	return min(max(age/8, 500*time.Millisecond), longestPause)
}

// isAlreadyGoing is true if deleting the object again would change nothing.
func isAlreadyGoing(object metav1.PartialObjectMetadata) bool {
	if object.DeletionTimestamp == nil {
		return false
	}
	if grace := object.DeletionGracePeriodSeconds; grace != nil && *grace > 0 {
		return true
	}
	// A background deletion lifts the garbage collector's finalizers, and completes
	// an earlier deletion that was cut short.
	return len(object.Finalizers) > 0 &&
		!slices.Contains(object.Finalizers, metav1.FinalizerOrphanDependents) &&
		!slices.Contains(object.Finalizers, metav1.FinalizerDeleteDependents)
}

// leftovers counts what remains of one kind.
type leftovers struct {
	objects    int
	finalizers map[string]int
}

func (l *leftovers) count(objects []metav1.PartialObjectMetadata) {
	l.objects += len(objects)
	for _, object := range objects {
		for _, name := range object.Finalizers {
			if l.finalizers == nil {
				l.finalizers = map[string]int{}
			}
			l.finalizers[name]++
		}
	}
}

// findings is all that stands between a namespace and its end, after one pass.
type findings struct {
	undiscovered, undeleted []error
	remaining, finalizers   map[string]int
	// blind is set if discovery failed altogether, so that nothing was examined.
	blind bool
}

func (f *findings) add(k kinds.Resource, left leftovers, err error) {
	if err != nil {
		f.undeleted = append(f.undeleted, fmt.Errorf("%s: %w", k.GroupResource(), err))
	}
	if left.objects == 0 {
		return
	}
	if f.remaining == nil {
		f.remaining, f.finalizers = map[string]int{}, map[string]int{}
	}
	f.remaining[k.Resource+"."+k.Group] = left.objects
	for name, count := range left.finalizers {
		f.finalizers[name] += count
	}
}

func (f *findings) err() error {
	if len(f.undiscovered)+len(f.undeleted) == 0 {
		return nil
	}
	return errors.New(listErrors(slices.Concat(f.undiscovered, f.undeleted)))
}

func (f *findings) describeRemaining() string {
	return "Some resources are remaining: " + listCounts("%s has %d resource instances", f.remaining)
}

// conditions have the reasons and message formats that clients of the API know.
func (f *findings) conditions() []v1.NamespaceCondition {
	pick := func(t v1.NamespaceConditionType, problems int, reason, message, clearReason, clearMessage string) v1.NamespaceCondition {
		if problems > 0 {
			return v1.NamespaceCondition{Type: t, Status: v1.ConditionTrue, Reason: reason, Message: message}
		}
		return v1.NamespaceCondition{Type: t, Status: v1.ConditionFalse, Reason: clearReason, Message: clearMessage}
	}
	return []v1.NamespaceCondition{
		pick(v1.NamespaceDeletionDiscoveryFailure, len(f.undiscovered),
			"DiscoveryFailed", fmt.Sprintf("Discovery failed for some groups, %d failing: %s", len(f.undiscovered), listErrors(f.undiscovered)),
			"ResourcesDiscovered", "All resources successfully discovered"),
		// Groups and versions arrive apart, so there is nothing to misread.
		pick(v1.NamespaceDeletionGVParsingFailure, 0, "", "",
			"ParsedGroupVersions", "All legacy kube types successfully parsed"),
		pick(v1.NamespaceDeletionContentFailure, len(f.undeleted),
			"ContentDeletionFailed", fmt.Sprintf("Failed to delete all resource types, %d remaining: %s", len(f.undeleted), listErrors(f.undeleted)),
			"ContentDeleted", "All content successfully deleted, may be waiting on finalization"),
		pick(v1.NamespaceContentRemaining, len(f.remaining),
			"SomeResourcesRemain", f.describeRemaining(),
			"ContentRemoved", "All content successfully removed"),
		pick(v1.NamespaceFinalizersRemaining, len(f.finalizers),
			"SomeFinalizersRemain", "Some content in the namespace has finalizers remaining: "+listCounts("%s in %d resource instances", f.finalizers),
			"ContentHasNoFinalizers", "All content-preserving finalizers finished"),
	}
}

// nextStatus records the findings, and keeps the conditions that others own.
func nextStatus(current v1.NamespaceStatus, found *findings, now metav1.Time) (next v1.NamespaceStatus, changed bool) {
	next = *current.DeepCopy()
	next.Phase = v1.NamespaceTerminating
	for _, wanted := range found.conditions() {
		if found.blind && wanted.Type != v1.NamespaceDeletionDiscoveryFailure {
			continue
		}
		wanted.LastTransitionTime = now
		i := slices.IndexFunc(next.Conditions, func(c v1.NamespaceCondition) bool { return c.Type == wanted.Type })
		if i < 0 {
			next.Conditions = append(next.Conditions, wanted)
			continue
		}
		if next.Conditions[i].Status == wanted.Status {
			wanted.LastTransitionTime = next.Conditions[i].LastTransitionTime
		}
		next.Conditions[i] = wanted
	}
	return next, next.Phase != current.Phase || !slices.Equal(next.Conditions, current.Conditions)
}

func listCounts(format string, counts map[string]int) string {
	var items []string
	for name, count := range counts {
		items = append(items, fmt.Sprintf(format, name, count))
	}
	return listSorted(items)
}

func listErrors(errs []error) string {
	var items []string
	for _, err := range errs {
		items = append(items, err.Error())
	}
	return listSorted(items)
}

// listSorted makes the same findings give the same message, and so no write.
func listSorted(items []string) string {
	slices.Sort(items)
	return strings.Join(items, ", ")
}
