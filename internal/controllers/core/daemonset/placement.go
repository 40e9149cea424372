package daemonset

import (
	"slices"

	"github.com/go-logr/logr"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corehelpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
)

// fit is how a node suits a set.
type fit int

const (
	// unfit nodes lose their pods.
	unfit fit = iota
	// closed nodes keep a pod that they have, but get no new one.
	closed
	wanted
)

// placement is the part of a template that chooses nodes.
type placement struct {
	nodeName    string
	affinity    nodeaffinity.RequiredNodeAffinity
	tolerations []v1.Toleration
}

func placementOf(spec *v1.PodSpec) placement {
	return placement{spec.NodeName, nodeaffinity.NewRequiredNodeAffinity(spec.NodeSelector, spec.Affinity), daemonTolerations(spec)}
}

func (p *placement) on(node *v1.Node) fit {
	if node == nil || p.nodeName != "" && p.nodeName != node.Name {
		return unfit
	}
	if matches, _ := p.affinity.Match(node); !matches { // A term that does not parse matches nothing, for the scheduler too.
		return unfit
	}
	result := wanted
	for i := range node.Spec.Taints {
		switch taint := &node.Spec.Taints[i]; {
		case corehelpers.TolerationsTolerateTaint(logr.Discard(), p.tolerations, taint, false):
		case taint.Effect == v1.TaintEffectNoExecute:
			return unfit
		case taint.Effect == v1.TaintEffectNoSchedule:
			result = closed
		}
	}
	return result
}

// daemonTolerations adds to the template's those that keep a daemon on a node in trouble.
func daemonTolerations(spec *v1.PodSpec) []v1.Toleration {
	tolerations := slices.Clone(spec.Tolerations)
	tolerate := func(effect v1.TaintEffect, keys ...string) {
		for _, key := range keys {
			standard := v1.Toleration{Key: key, Operator: v1.TolerationOpExists, Effect: effect}
			if i := slices.IndexFunc(tolerations, func(t v1.Toleration) bool { return standard.MatchToleration(&t) }); i >= 0 {
				tolerations[i] = standard // It loses any time limit.
			} else {
				tolerations = append(tolerations, standard)
			}
		}
	}
	tolerate(v1.TaintEffectNoExecute, v1.TaintNodeNotReady, v1.TaintNodeUnreachable)
	tolerate(v1.TaintEffectNoSchedule, v1.TaintNodeDiskPressure, v1.TaintNodeMemoryPressure, v1.TaintNodePIDPressure, v1.TaintNodeUnschedulable)
	if spec.HostNetwork {
		tolerate(v1.TaintEffectNoSchedule, v1.TaintNodeNetworkUnavailable)
	}
	return tolerations
}

// pin leaves the scheduler one node to choose from.
func pin(spec *v1.PodSpec, node string) {
	if spec.Affinity == nil {
		spec.Affinity = &v1.Affinity{}
	}
	if spec.Affinity.NodeAffinity == nil {
		spec.Affinity.NodeAffinity = &v1.NodeAffinity{}
	}
	spec.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution = &v1.NodeSelector{NodeSelectorTerms: []v1.NodeSelectorTerm{{
		MatchFields: []v1.NodeSelectorRequirement{{Key: metav1.ObjectNameField, Operator: v1.NodeSelectorOpIn, Values: []string{node}}},
	}}}
}
