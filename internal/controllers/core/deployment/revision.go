package deployment

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
)

const (
	revisionAnnotation = "deployment.kubernetes.io/revision"
	// historyAnnotation lists the revisions that a ReplicaSet had before it was rolled back to.
	historyAnnotation = "deployment.kubernetes.io/revision-history"
	desiredAnnotation = "deployment.kubernetes.io/desired-replicas"
	mostAnnotation    = "deployment.kubernetes.io/max-replicas"
	// sourceAnnotation ties a ReplicaSet that admission altered to the template that it was made from.
	sourceAnnotation = "tropopause.dev/altered-template"

	maxHistoryLength = 2000
)

// copied reports whether an annotation passes between a Deployment and its ReplicaSet.
func copied(annotation string) bool {
	switch annotation {
	case revisionAnnotation, historyAnnotation, desiredAnnotation, mostAnnotation, sourceAnnotation,
		appsv1.DeprecatedRollbackTo, v1.LastAppliedConfigAnnotation:
		return false
	}
	return true
}

func copyAnnotations(to, from map[string]string) {
	for key, value := range from {
		if copied(key) {
			to[key] = value
		}
	}
}

// revision is zero for a ReplicaSet that has none.
func revision(set *appsv1.ReplicaSet) int64 {
	n, _ := number(set.Annotations[revisionAnnotation])
	return n
}

// stamp makes a ReplicaSet the Deployment's newest. Old is in order of revision.
func stamp(set *appsv1.ReplicaSet, d *appsv1.Deployment, old []*appsv1.ReplicaSet) {
	set.Spec.MinReadySeconds = d.Spec.MinReadySeconds
	copyAnnotations(set.Annotations, d.Annotations)
	if !sameTemplate(d, set) {
		set.Annotations[sourceAnnotation] = sourceOf(d, set)
	}
	var highest int64
	if len(old) > 0 {
		highest = revision(old[len(old)-1])
	}
	if had := revision(set); had <= highest {
		set.Annotations[revisionAnnotation] = strconv.FormatInt(highest+1, 10)
		if had > 0 {
			set.Annotations[historyAnnotation] = extendHistory(set.Annotations[historyAnnotation], had)
		}
	}
}

// extendHistory forgets the earliest revisions to make room.
func extendHistory(history string, revision int64) string {
	history = strings.TrimPrefix(history+","+strconv.FormatInt(revision, 10), ",")
	for len(history) > maxHistoryLength {
		_, history, _ = strings.Cut(history, ",")
	}
	return history
}

// rollback answers the annotation that stands for spec.rollbackTo of the APIs before apps/v1.
type rollback struct {
	// result is the Deployment to store. It lacks the annotation, whatever the answer.
	result                     *appsv1.Deployment
	eventType, reason, message string
}

func planRollback(d *appsv1.Deployment, sets []*appsv1.ReplicaSet) (back rollback, asked bool) {
	wanted, asked := number(d.Annotations[appsv1.DeprecatedRollbackTo])
	if !asked || d.Spec.Paused || d.DeletionTimestamp != nil {
		return rollback{}, false
	}
	result := d.DeepCopy()
	delete(result.Annotations, appsv1.DeprecatedRollbackTo)

	current, old := split(d, sets)
	if wanted == 0 && len(old) > 0 {
		wanted = revision(old[len(old)-1])
	}
	i := slices.IndexFunc(sets, func(set *appsv1.ReplicaSet) bool { return revision(set) == wanted })
	switch {
	case wanted == 0:
		return rollback{result, v1.EventTypeWarning, "DeploymentRollbackRevisionNotFound", "Unable to find last revision."}, true
	case i < 0:
		return rollback{result, v1.EventTypeWarning, "DeploymentRollbackRevisionNotFound", "Unable to find the revision to rollback to."}, true
	case sets[i] == current || sameTemplate(d, sets[i]):
		return rollback{
			result, v1.EventTypeWarning, "DeploymentRollbackTemplateUnchanged",
			fmt.Sprintf("The rollback revision contains the same template as current deployment %q", d.Name),
		}, true
	}
	result.Spec.Template = *sets[i].Spec.Template.DeepCopy()
	delete(result.Spec.Template.Labels, hashLabel)
	maps.DeleteFunc(result.Annotations, func(key, _ string) bool { return copied(key) })
	copyAnnotations(result.Annotations, sets[i].Annotations)
	return rollback{result, v1.EventTypeNormal, "DeploymentRollback", fmt.Sprintf("Rolled back deployment %q to revision %d", d.Name, wanted)}, true
}
