package garbagecollector

import (
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
)

// standing is what is known of the owner in one reference.
type standing int

const (
	// doubtful is an owner that can be neither found nor ruled out.
	doubtful standing = iota
	present
	// waiting is an owner in a foreground deletion.
	waiting
	gone
)

func isOrphaning(o metav1.Object) bool {
	return o.GetDeletionTimestamp() != nil && slices.Contains(o.GetFinalizers(), metav1.FinalizerOrphanDependents)
}

func awaitsDependents(o metav1.Object) bool {
	return o.GetDeletionTimestamp() != nil && slices.Contains(o.GetFinalizers(), metav1.FinalizerDeleteDependents) && !isOrphaning(o)
}

// isHeld is true of an object whose deletion waits for this loop.
func isHeld(o metav1.Object) bool { return isOrphaning(o) || awaitsDependents(o) }

// judge takes the standing of each reference. An object that is not garbage keeps the references returned.
func judge(references []metav1.OwnerReference, standings []standing) (garbage bool, kept []metav1.OwnerReference) {
	owned := slices.Contains(standings, present)
	if len(references) > 0 && !owned && !slices.Contains(standings, doubtful) {
		return true, nil
	}
	for i, reference := range references {
		// An object that stays must not hold up an owner that waits for it.
		if dropped := standings[i] == waiting || standings[i] == gone && owned; !dropped {
			kept = append(kept, reference)
		}
	}
	return false, kept
}

// propagation says how garbage is deleted. A finalizer that was set beforehand is its maker's choice.
func propagation(o object, standings []standing, hasDependents bool) metav1.DeletionPropagation {
	switch {
	case slices.Contains(o.GetFinalizers(), metav1.FinalizerOrphanDependents):
		return metav1.DeletePropagationOrphan
	case slices.Contains(o.GetFinalizers(), metav1.FinalizerDeleteDependents):
		return metav1.DeletePropagationForeground
	}
	for i, reference := range o.GetOwnerReferences() {
		// The caches may lack a dependent, and only a foreground deletion looks for it live.
		// Pods are spared that extra write: they are many, and seldom own anything.
		if standings[i] == waiting && (hasDependents || blocks(reference) && !o.resource.IsPods()) {
			return metav1.DeletePropagationForeground
		}
	}
	return metav1.DeletePropagationBackground
}

func blocks(reference metav1.OwnerReference) bool {
	return reference.BlockOwnerDeletion != nil && *reference.BlockOwnerDeletion
}

// refersTo is true if the dependent's reference is a valid one to the owner.
func refersTo(dependent metav1.Object, reference metav1.OwnerReference, owner object) bool {
	group, _, grouped := strings.Cut(reference.APIVersion, "/")
	if !grouped {
		group = ""
	}
	return reference.UID == owner.GetUID() && reference.Name == owner.GetName() &&
		group == owner.resource.Group && strings.EqualFold(reference.Kind, owner.resource.Kind) &&
		(owner.GetNamespace() == "" || owner.GetNamespace() == dependent.GetNamespace())
}

// mayGo reports whether a foreground deletion has nothing left to wait for. That is so
// with no blocking dependent, and also in a cycle whose members wait only for each other.
func mayGo(owner object, dependentsOf func(metav1.Object) []object) bool {
	waitedForBy := map[types.UID][]types.UID{owner.GetUID(): nil}
	for queue := []object{owner}; len(queue) > 0; queue = queue[1:] {
		next := queue[0]
		for _, dependent := range dependentsOf(next) {
			if !slices.ContainsFunc(dependent.GetOwnerReferences(), func(r metav1.OwnerReference) bool {
				return blocks(r) && refersTo(dependent, r, next)
			}) {
				continue
			}
			if !awaitsDependents(dependent) {
				return false
			}
			if _, seen := waitedForBy[dependent.GetUID()]; !seen {
				queue = append(queue, dependent)
			}
			waitedForBy[dependent.GetUID()] = append(waitedForBy[dependent.GetUID()], next.GetUID())
		}
	}

	inCycle := sets.New(owner.GetUID())
	for queue := []types.UID{owner.GetUID()}; len(queue) > 0; queue = queue[1:] {
		for _, waiter := range waitedForBy[queue[0]] {
			if !inCycle.Has(waiter) {
				inCycle.Insert(waiter)
				queue = append(queue, waiter)
			}
		}
	}
	return inCycle.Len() == len(waitedForBy)
}
