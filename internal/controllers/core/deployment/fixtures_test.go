package deployment

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

type edit = func(*appsv1.Deployment)

// web is a Deployment with the server's defaults for what the loop reads.
func web(image string, edits ...edit) *appsv1.Deployment {
	d := &appsv1.Deployment{
		ObjectMeta: metav1.ObjectMeta{Name: "web", Namespace: metav1.NamespaceDefault},
		Spec: appsv1.DeploymentSpec{
			Replicas:                new(int32(10)),
			RevisionHistoryLimit:    new(int32(10)),
			ProgressDeadlineSeconds: new(int32(600)),
			Selector:                &metav1.LabelSelector{MatchLabels: map[string]string{"app": "web"}},
			Template: v1.PodTemplateSpec{
				ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{"app": "web"}},
				Spec:       v1.PodSpec{Containers: []v1.Container{{Name: "main", Image: image}}},
			},
		},
	}
	rolling("25%", "25%")(d)
	for _, edit := range edits {
		edit(d)
	}
	return d
}

func replicas(n int32) edit { return func(d *appsv1.Deployment) { d.Spec.Replicas = &n } }
func history(n int32) edit  { return func(d *appsv1.Deployment) { d.Spec.RevisionHistoryLimit = &n } }
func image(name string) edit {
	return func(d *appsv1.Deployment) { d.Spec.Template.Spec.Containers[0].Image = name }
}

func annotated(key, value string) edit {
	return func(d *appsv1.Deployment) { metav1.SetMetaDataAnnotation(&d.ObjectMeta, key, value) }
}

func rolling(surge, unavailable string) edit {
	return func(d *appsv1.Deployment) {
		d.Spec.Strategy = appsv1.DeploymentStrategy{
			Type:          appsv1.RollingUpdateDeploymentStrategyType,
			RollingUpdate: &appsv1.RollingUpdateDeployment{MaxSurge: new(intstr.Parse(surge)), MaxUnavailable: new(intstr.Parse(unavailable))},
		}
	}
}

func recreating(d *appsv1.Deployment) {
	d.Spec.Strategy = appsv1.DeploymentStrategy{Type: appsv1.RecreateDeploymentStrategyType}
}

func paused(d *appsv1.Deployment) { d.Spec.Paused = true }

func imageOf(set *appsv1.ReplicaSet) string { return set.Spec.Template.Spec.Containers[0].Image }

// isBroken is true of a ReplicaSet whose pods never turn ready.
func isBroken(set *appsv1.ReplicaSet) bool { return strings.HasPrefix(imageOf(set), "broken") }

// summary lists ReplicaSets as "revision:image=size".
func summary(sets []*appsv1.ReplicaSet) string {
	var parts []string
	for _, set := range sets {
		parts = append(parts, fmt.Sprintf("%d:%s=%d", revision(set), imageOf(set), size(set)))
	}
	slices.Sort(parts)
	return strings.Join(parts, " ")
}

// stored builds ReplicaSets, from revision 1 on, as another manager left them for d.
// Each is given as "image size available".
func stored(d *appsv1.Deployment, descriptions ...string) (sets []*appsv1.ReplicaSet) {
	for i, description := range descriptions {
		var name string
		var pods, available int32
		if _, err := fmt.Sscan(description, &name, &pods, &available); err != nil {
			panic(err)
		}
		set := newReplicaSet(web(name), nil)
		set.Name, set.Generation = "web-"+name, 1
		set.Spec.Template.Labels[hashLabel], set.Spec.Selector.MatchLabels[hashLabel] = name, name
		set.Annotations[revisionAnnotation] = strconv.Itoa(i + 1)
		limitsOf(d).assign(set, int64(pods))
		set.Status = appsv1.ReplicaSetStatus{ObservedGeneration: 1, Replicas: pods, ReadyReplicas: available, AvailableReplicas: available}
		sets = append(sets, set)
	}
	return sets
}

func sceneOf(d *appsv1.Deployment, sets []*appsv1.ReplicaSet) scene {
	return scene{
		deployment:     d,
		sets:           sets,
		hasRunningPods: func(set *appsv1.ReplicaSet) bool { return set.Status.Replicas > 0 },
		nameTaken:      func(name string) bool { return slices.ContainsFunc(sets, named(name)) },
	}
}

// write stores a change as the API server would.
func write(sets []*appsv1.ReplicaSet, step change) []*appsv1.ReplicaSet {
	sets, after := slices.Clone(sets), step.after.DeepCopy()
	if step.before == nil {
		after.Generation = 1
		return append(sets, after)
	}
	i := slices.IndexFunc(sets, named(after.Name))
	after.Generation = sets[i].Generation
	if size(after) != size(sets[i]) || after.Spec.MinReadySeconds != sets[i].Spec.MinReadySeconds {
		after.Generation++
	}
	sets[i] = after
	return sets
}

func applied(sets []*appsv1.ReplicaSet, p plan) []*appsv1.ReplicaSet {
	for _, step := range p.changes {
		sets = write(sets, step)
	}
	return slices.DeleteFunc(slices.Clone(sets), func(set *appsv1.ReplicaSet) bool { return slices.ContainsFunc(p.expired, named(set.Name)) })
}
