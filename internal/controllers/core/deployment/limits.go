package deployment

import (
	"cmp"
	"strconv"

	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// limits are a Deployment's strategy in numbers of pods.
type limits struct {
	desired int64
	// most may exist at once, and least must stay available.
	most, least int64
}

func recreates(d *appsv1.Deployment) bool {
	return d.Spec.Strategy.Type == appsv1.RecreateDeploymentStrategyType
}

func limitsOf(d *appsv1.Deployment) limits {
	desired := int64(*cmp.Or(d.Spec.Replicas, new(int32(1))))
	rolling := d.Spec.Strategy.RollingUpdate
	if recreates(d) || rolling == nil {
		return limits{desired: desired, most: desired, least: desired}
	}
	// The server refuses a value that does not parse.
	surge, _ := intstr.GetScaledValueFromIntOrPercent(rolling.MaxSurge, int(desired), true)
	unavailable, _ := intstr.GetScaledValueFromIntOrPercent(rolling.MaxUnavailable, int(desired), false)
	if surge == 0 && unavailable == 0 {
		// Rounding has left no room to move. A surge of zero may stand for a quota, so keep to that.
		unavailable = 1
	}
	return limits{desired: desired, most: desired + int64(surge), least: max(desired-int64(unavailable), 0)}
}

// assign sizes a ReplicaSet, and notes the limits that held. A later sync, of
// either manager, tells from them that the Deployment has been scaled.
func (l limits) assign(set *appsv1.ReplicaSet, replicas int64) {
	set.Spec.Replicas = new(int32(replicas))
	set.Annotations[desiredAnnotation] = strconv.FormatInt(l.desired, 10)
	set.Annotations[mostAnnotation] = strconv.FormatInt(l.most, 10)
}

// outdated reports whether the ReplicaSet was sized for another number of replicas.
func (l limits) outdated(set *appsv1.ReplicaSet) bool {
	desired, known := number(set.Annotations[desiredAnnotation])
	return known && desired != l.desired
}

// number parses an annotation. The result is small enough to add to.
func number(text string) (int64, bool) {
	n, err := strconv.ParseUint(text, 10, 62)
	if err != nil {
		return 0, false
	}
	return int64(n), true
}
