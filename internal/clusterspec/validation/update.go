package validation

import (
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/tropopause/tropopause/internal/clusterspec"
)

const afresh = "keep that, or start afresh with 'local-cluster delete'"

// ValidateUpdate names each change that the cluster made from old cannot take.
func ValidateUpdate(spec, old *clusterspec.Spec) []Problem {
	now, was, path := spec.Cluster.Spec, old.Cluster.Spec, field.NewPath("spec")
	mistakes := slices.Concat(
		fixed(field.NewPath("metadata", "name"), spec.Cluster.Name, old.Cluster.Name, "cluster", afresh),
		fixed(path.Child("networking", "podCIDRs"), now.Networking.PodCIDRs, was.Networking.PodCIDRs, "cluster", afresh),
		fixed(path.Child("networking", "serviceCIDRs"), now.Networking.ServiceCIDRs, was.Networking.ServiceCIDRs, "cluster", afresh),
	)
	if to, from := minorOf(now.KubernetesVersion), minorOf(was.KubernetesVersion); to != 0 && from != 0 && to != from && to != from+1 {
		mistakes = append(mistakes, field.Invalid(path.Child("kubernetesVersion"), now.KubernetesVersion,
			fmt.Sprintf("the cluster has %s, and what it has stored can be read only by 1.%d and 1.%d", was.KubernetesVersion, from, from+1)))
	}
	problems := ofCluster(&spec.Cluster, mistakes...)
	for i := range spec.Groups {
		problems = append(problems, ofGroup(&spec.Groups[i], validateGroupUpdate(&spec.Groups[i], spec, old)...)...)
	}
	if old.Real() && !spec.Real() && !slices.ContainsFunc(spec.Groups, func(g clusterspec.InstanceGroup) bool { return wasReal(g, old) }) {
		problems = append(problems, ofCluster(&spec.Cluster, field.Forbidden(path,
			"the cluster was created for real nodes, and so needs a group of them: keep one, with a count of 0 if you like"))...)
	}
	return problems
}

func wasReal(group clusterspec.InstanceGroup, old *clusterspec.Spec) bool {
	earlier := old.Group(group.Name)
	return earlier != nil && earlier.Spec.Real
}

func validateGroupUpdate(group *clusterspec.InstanceGroup, spec, old *clusterspec.Spec) (mistakes field.ErrorList) {
	g, path := group.Spec, field.NewPath("spec")
	switch {
	case g.Real && !old.Real():
		mistakes = append(mistakes, field.Invalid(path.Child("real"), true, "the cluster was created with simulated nodes only: "+afresh))
	case wasReal(*group, old) && !spec.Real():
		mistakes = append(mistakes, field.Invalid(path.Child("real"), false, "the cluster was created with real nodes: "+afresh))
	}
	if earlier := old.Group(group.Name); earlier != nil {
		const another = "keep that, or delete the group and add another"
		mistakes = append(mistakes, fixed(path.Child("role"), g.Role, earlier.Spec.Role, "group", another)...)
		if g.Role == clusterspec.ControlPlane && earlier.Spec.Role == g.Role {
			// Each instance is tied to an etcd member by its place in the group.
			mistakes = slices.Concat(mistakes,
				fixed(path.Child("namePrefix"), g.NamePrefix, earlier.Spec.NamePrefix, "control plane", another),
				fixed(path.Child("firstNumber"), g.FirstNumber, earlier.Spec.FirstNumber, "control plane", another))
		}
	}
	for _, other := range old.Groups {
		if number, shared := sharedNumber(g, other.Spec); shared && other.Spec.Role != g.Role && other.Name != group.Name {
			mistakes = append(mistakes, field.Invalid(path.Child("namePrefix"), Shown(g.NamePrefix),
				fmt.Sprintf("%s-%d has the role %s: remove it first, or choose another prefix", other.Spec.NamePrefix, number, other.Spec.Role)))
		}
	}
	return mistakes
}

func fixed(path *field.Path, now, was any, what, fix string) field.ErrorList {
	if equality.Semantic.DeepEqual(now, was) {
		return nil
	}
	return field.ErrorList{field.Invalid(path, Shown(fmt.Sprint(now)), fmt.Sprintf("the %s was created with %v: %s", what, was, fix))}
}
