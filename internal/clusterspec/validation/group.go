package validation

import (
	"fmt"
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/validate/content"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/tropopause/tropopause/internal/clusterspec"
)

const maxFirstNumber = 10000

func validateGroup(group *clusterspec.InstanceGroup, steps []string) field.ErrorList {
	s, path := group.Spec, field.NewPath("spec")
	mistakes := slices.Concat(validateName(field.NewPath("metadata", "name"), group.Name), oneOf(path.Child("role"), s.Role, roles()...))
	switch {
	case s.Role == clusterspec.ControlPlane && (s.Count < 1 || s.Count > maxControlPlane):
		mistakes = append(mistakes, field.Invalid(path.Child("count"), s.Count, fmt.Sprintf("must be from 1 to %d for the control plane", maxControlPlane)))
	case s.Count < 0 || s.Count > MaxInstances:
		mistakes = append(mistakes, field.Invalid(path.Child("count"), s.Count, fmt.Sprintf("must be from 0 to %d", MaxInstances)))
	}
	if s.NamePrefix != group.Name {
		mistakes = append(mistakes, validateName(path.Child("namePrefix"), s.NamePrefix)...)
	}
	if s.FirstNumber < 1 || s.FirstNumber > maxFirstNumber {
		mistakes = append(mistakes, field.Invalid(path.Child("firstNumber"), s.FirstNumber, fmt.Sprintf("must be from 1 to %d", maxFirstNumber)))
	}
	if !s.Real && len(s.Images) > 0 {
		mistakes = append(mistakes, field.Forbidden(path.Child("images"), "simulated nodes run no images: set real to true, or remove them"))
	}
	if !s.Real && len(s.Kubelet.ExtraArgs) > 0 {
		mistakes = append(mistakes, field.Forbidden(path.Child("kubelet", "extraArgs"), "simulated nodes run no kubelet: set real to true, or remove them"))
	}
	if len(s.Images) > maxItems {
		mistakes = append(mistakes, field.TooMany(path.Child("images"), len(s.Images), maxItems))
	}
	return slices.Concat(mistakes,
		eachOf(path.Child("zones"), s.Zones, maxZones, itself, validateLabelValue),
		validateLabels(path.Child("labels"), s.Labels),
		eachOf(path.Child("taints"), s.Taints, maxItems, func(t clusterspec.Taint) string { return t.Key + ":" + t.Effect }, validateTaint),
		validateArgs(path.Child("kubelet", "extraArgs"), s.Kubelet.ExtraArgs),
		validateHooks(path, s.Hooks, steps),
		validateAssets(path, s.FileAssets),
	)
}

func validateLabels(path *field.Path, labels map[string]string) (mistakes field.ErrorList) {
	if len(labels) > maxItems {
		return field.ErrorList{field.TooMany(path, len(labels), maxItems)}
	}
	for _, key := range slices.Sorted(maps.Keys(labels)) {
		path := path.Key(Shown(key))
		mistakes = append(mistakes, validatePair(path, path, key, labels[key])...)
		if slices.Contains([]string{v1.LabelHostname, v1.LabelTopologyZone, v1.LabelTopologyRegion, v1.LabelInstanceTypeStable}, key) {
			mistakes = append(mistakes, field.Forbidden(path, "each Node gets this label from its instance: remove it"))
		}
	}
	return mistakes
}

func validateTaint(path *field.Path, taint clusterspec.Taint) field.ErrorList {
	return append(validatePair(path.Child("key"), path.Child("value"), taint.Key, taint.Value),
		oneOf(path.Child("effect"), v1.TaintEffect(taint.Effect), v1.TaintEffectNoSchedule, v1.TaintEffectPreferNoSchedule, v1.TaintEffectNoExecute)...)
}

func validatePair(keyPath, valuePath *field.Path, key, value string) (mistakes field.ErrorList) {
	if len(content.IsLabelKey(key)) > 0 {
		mistakes = append(mistakes, field.Invalid(keyPath, Shown(key), "must be a key such as tier or example.com/tier"))
	}
	if value != "" {
		mistakes = append(mistakes, validateLabelValue(valuePath, value)...)
	}
	return mistakes
}

func validateJoin(spec *clusterspec.Spec, g clusterspec.InstanceGroupSpec) field.ErrorList {
	var known []string
	for _, token := range spec.Cluster.Spec.BootstrapTokens {
		if id := tokenID(token); id != "" {
			known = append(known, id)
		}
	}
	var problem string
	switch id := g.Kubelet.BootstrapToken; {
	case id == "":
		return nil
	case !g.Real:
		problem = "simulated nodes run no kubelet: set real to true, or remove it"
	case g.Role == clusterspec.ControlPlane:
		problem = "the control plane's kubelets start before the manager that would sign for them: remove it"
	case spec.Cluster.Spec.CoreManager.Implementation == clusterspec.None:
		problem = "only a core manager can sign the kubelet's certificate, and the cluster has none: remove it"
	case !slices.Contains(known, id):
		problem = "must be the ID alone of one of the cluster's spec.bootstrapTokens: " + hint(id, known, "add one there")
	default:
		return nil
	}
	// It may be a whole token.
	return field.ErrorList{hidden(field.NewPath("spec", "kubelet", "bootstrapToken"), problem)}
}

// validateAmongGroups blames a clash or an excess on the later group.
func validateAmongGroups(spec *clusterspec.Spec, index int) (mistakes field.ErrorList) {
	g, path := spec.Groups[index].Spec, field.NewPath("spec")
	if g.Count < 0 || g.Count > MaxInstances {
		return nil
	}
	var before, realBefore int32
	for _, other := range spec.Groups[:index] {
		o := other.Spec
		if o.Role == clusterspec.ControlPlane && g.Role == clusterspec.ControlPlane {
			mistakes = append(mistakes, field.Forbidden(path.Child("role"), fmt.Sprintf("only one group can be the control plane, and %s is: raise its count instead", Shown(other.Name))))
		}
		if o.Count < 0 || o.Count > MaxInstances {
			continue
		}
		if first, shared := sharedNumber(g, o); shared {
			mistakes = append(mistakes, field.Invalid(path.Child("namePrefix"), Shown(g.NamePrefix),
				fmt.Sprintf("the group %s also has an instance with this prefix and the number %d: change namePrefix or firstNumber", Shown(other.Name), first)))
		}
		if before += o.Count; o.Real {
			realBefore += o.Count
		}
	}
	switch {
	case g.Count == 0:
	case g.Real && realBefore+g.Count > maxRealInstances:
		mistakes = append(mistakes, field.Invalid(path.Child("count"), g.Count, fmt.Sprintf("a cluster has at most %d real nodes, and this makes %d", maxRealInstances, realBefore+g.Count)))
	case before+g.Count > MaxInstances:
		mistakes = append(mistakes, field.Invalid(path.Child("count"), g.Count, fmt.Sprintf("a cluster has at most %d instances, and this makes %d", MaxInstances, before+g.Count)))
	}
	return mistakes
}

// sharedNumber finds an instance that has the same name in two groups.
func sharedNumber(a, b clusterspec.InstanceGroupSpec) (number int32, shared bool) {
	number = max(a.FirstNumber, b.FirstNumber)
	return number, a.NamePrefix == b.NamePrefix && number < min(a.FirstNumber+a.Count, b.FirstNumber+b.Count)
}
