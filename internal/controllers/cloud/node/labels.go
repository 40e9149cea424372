package node

import (
	"cmp"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	upstream "k8s.io/cloud-provider"
	"k8s.io/cloud-provider/api"
)

// labelsFromCloud marks a Node whose type and topology labels this loop set, and
// may therefore correct. On any other Node a different value may be deliberate.
const labelsFromCloud = "tropopause.dev/labels-from-cloud"

// labelPair is a label, its deprecated twin, and the cloud's value for both.
type labelPair struct{ stable, beta, value string }

func labelPairs(metadata *upstream.InstanceMetadata) []labelPair {
	return []labelPair{
		{v1.LabelInstanceTypeStable, v1.LabelInstanceType, metadata.InstanceType},
		{v1.LabelTopologyZone, v1.LabelFailureDomainBetaZone, metadata.Zone},
		{v1.LabelTopologyRegion, v1.LabelFailureDomainBetaRegion, metadata.Region},
	}
}

// initialized returns the Node as it should be once the taint is lifted.
func initialized(node *v1.Node, metadata *upstream.InstanceMetadata) *v1.Node {
	node = node.DeepCopy()
	node.Spec.ProviderID = cmp.Or(node.Spec.ProviderID, metadata.ProviderID)
	node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, func(t v1.Taint) bool { return t.Key == api.TaintExternalCloudProvider })
	metav1.SetMetaDataAnnotation(&node.ObjectMeta, labelsFromCloud, "true")
	for key, value := range missingExtras(node, metadata) {
		metav1.SetMetaDataLabel(&node.ObjectMeta, key, value)
	}
	for _, pair := range labelPairs(metadata) {
		if pair.value != "" {
			metav1.SetMetaDataLabel(&node.ObjectMeta, pair.stable, pair.value)
			metav1.SetMetaDataLabel(&node.ObjectMeta, pair.beta, pair.value)
		}
	}
	return node
}

// driftedLabels returns those to set again. A deleted beta label stays deleted.
func driftedLabels(node *v1.Node, metadata *upstream.InstanceMetadata) map[string]string {
	if node.Annotations[labelsFromCloud] != "true" {
		return nil
	}
	drifted := missingExtras(node, metadata)
	for _, pair := range labelPairs(metadata) {
		if pair.value == "" {
			continue
		}
		if node.Labels[pair.stable] != pair.value {
			drifted[pair.stable] = pair.value
		}
		if beta, ok := node.Labels[pair.beta]; ok && beta != pair.value {
			drifted[pair.beta] = pair.value
		}
	}
	return drifted
}

// betaOverrides returns the stable labels that differ from their beta twins.
func betaOverrides(labels map[string]string) map[string]string {
	overrides := map[string]string{}
	for _, pair := range labelPairs(&upstream.InstanceMetadata{}) {
		beta, hasBeta := labels[pair.beta]
		if stable, hasStable := labels[pair.stable]; hasBeta && (!hasStable || stable != beta) {
			overrides[pair.stable] = beta
		}
	}
	return overrides
}

// missingExtras returns the provider's additional labels that the Node lacks.
func missingExtras(node *v1.Node, metadata *upstream.InstanceMetadata) map[string]string {
	missing := map[string]string{}
	for key, value := range metadata.AdditionalLabels {
		if _, present := node.Labels[key]; !present && !reserved(key) {
			missing[key] = value
		}
	}
	return missing
}

func reserved(key string) bool {
	domain, _, qualified := strings.Cut(key, "/")
	return qualified && (strings.HasSuffix("."+domain, ".kubernetes.io") || strings.HasSuffix("."+domain, ".k8s.io"))
}
