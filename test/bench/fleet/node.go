// Package fleet says what the benchmark's Nodes look like, as a kubelet registers
// them and once they are initialised, and the applications that run on them.
package fleet

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	cloudprovider "k8s.io/cloud-provider"
	"k8s.io/cloud-provider/api"
)

const images = 30

// Registered returns a Ready Node that waits for its cloud.
func Registered(name string) *v1.Node {
	now := metav1.Now()
	condition := func(kind v1.NodeConditionType, status v1.ConditionStatus, reason, message string) v1.NodeCondition {
		return v1.NodeCondition{Type: kind, Status: status, Reason: reason, Message: message, LastHeartbeatTime: now, LastTransitionTime: now}
	}
	resources := v1.ResourceList{
		v1.ResourceCPU:              resource.MustParse("8"),
		v1.ResourceMemory:           resource.MustParse("32386400Ki"),
		v1.ResourceEphemeralStorage: resource.MustParse("104845292Ki"),
		v1.ResourcePods:             resource.MustParse("110"),
	}
	id := fmt.Sprintf("%x", sha256.Sum256([]byte(name)))
	node := &v1.Node{
		ObjectMeta: metav1.ObjectMeta{
			Name: name,
			Labels: map[string]string{
				v1.LabelHostname: name, v1.LabelOSStable: "linux", v1.LabelArchStable: "amd64",
				"beta.kubernetes.io/os": "linux", "beta.kubernetes.io/arch": "amd64", "example.com/pool": "general",
			},
			Annotations: map[string]string{"volumes.kubernetes.io/controller-managed-attach-detach": "true"},
		},
		Spec: v1.NodeSpec{Taints: []v1.Taint{{Key: api.TaintExternalCloudProvider, Value: "true", Effect: v1.TaintEffectNoSchedule}}},
		Status: v1.NodeStatus{
			Capacity:    resources,
			Allocatable: resources,
			Conditions: []v1.NodeCondition{
				condition(v1.NodeReady, v1.ConditionTrue, "KubeletReady", "the kubelet reports that it is ready"),
				condition(v1.NodeMemoryPressure, v1.ConditionFalse, "KubeletHasSufficientMemory", "the kubelet has enough memory"),
				condition(v1.NodeDiskPressure, v1.ConditionFalse, "KubeletHasNoDiskPressure", "the kubelet has enough disk space"),
				condition(v1.NodePIDPressure, v1.ConditionFalse, "KubeletHasSufficientPID", "the kubelet has enough process IDs"),
			},
			DaemonEndpoints: v1.NodeDaemonEndpoints{KubeletEndpoint: v1.DaemonEndpoint{Port: 10250}},
			NodeInfo: v1.NodeSystemInfo{
				MachineID: id[:32], SystemUUID: id[16:48], BootID: id[32:],
				KernelVersion: "6.12.0", OSImage: "Debian GNU/Linux 13", OperatingSystem: "linux", Architecture: "amd64",
				ContainerRuntimeVersion: "containerd://2.1.4", KubeletVersion: "v1.34.3",
			},
		},
	}
	for i := range images {
		repository := fmt.Sprintf("example.com/app-%02d", i)
		node.Status.Images = append(node.Status.Images, v1.ContainerImage{
			Names:     []string{fmt.Sprintf("%s@sha256:%x", repository, sha256.Sum256([]byte(repository))), repository + ":v1.2.3"},
			SizeBytes: int64(images-i) * 10_000_000,
		})
	}
	node.ManagedFields = []metav1.ManagedFieldsEntry{statusOwner(node, now)}
	return node
}

// statusOwner is the entry that a kubelet's heartbeats leave. The API server adds
// the one for the creation itself.
func statusOwner(node *v1.Node, now metav1.Time) metav1.ManagedFieldsEntry {
	var conditions []string
	for _, condition := range node.Status.Conditions {
		conditions = append(conditions, fmt.Sprintf(`"k:{\"type\":\"%s\"}":{"f:lastHeartbeatTime":{},"f:message":{},"f:reason":{},"f:status":{}}`, condition.Type))
	}
	fields := `{"f:status":{"f:conditions":{` + strings.Join(conditions, ",") + `},"f:images":{}}}`
	return metav1.ManagedFieldsEntry{
		Manager: "kubelet", Operation: metav1.ManagedFieldsOperationUpdate, APIVersion: "v1", Time: &now,
		Subresource: "status", FieldsType: "FieldsV1", FieldsV1: metav1.NewFieldsV1(fields),
	}
}

// Labels are those that a manager takes from the cloud.
func Labels(instance cloudprovider.InstanceMetadata) map[string]string {
	return map[string]string{
		v1.LabelInstanceTypeStable: instance.InstanceType, v1.LabelInstanceType: instance.InstanceType,
		v1.LabelTopologyZone: instance.Zone, v1.LabelFailureDomainBetaZone: instance.Zone,
		v1.LabelTopologyRegion: instance.Region, v1.LabelFailureDomainBetaRegion: instance.Region,
	}
}

// Initialize changes a Node's spec and metadata as our manager does. Its addresses
// are another write.
func Initialize(node *v1.Node, instance cloudprovider.InstanceMetadata) {
	node.Spec.ProviderID = instance.ProviderID
	node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, isCloudTaint)
	metav1.SetMetaDataAnnotation(&node.ObjectMeta, "tropopause.dev/labels-from-cloud", "true")
	for key, value := range Labels(instance) {
		metav1.SetMetaDataLabel(&node.ObjectMeta, key, value)
	}
}

// Initialized reports whether both writes have been made, in either order.
func Initialized(node *v1.Node) bool {
	return len(node.Status.Addresses) > 0 && !slices.ContainsFunc(node.Spec.Taints, isCloudTaint)
}

func isCloudTaint(taint v1.Taint) bool { return taint.Key == api.TaintExternalCloudProvider }

// Check explains how a Node differs from an initialised one of this instance.
func Check(node *v1.Node, instance cloudprovider.InstanceMetadata) error {
	switch {
	case !Initialized(node):
		return fmt.Errorf("node %s is not initialised", node.Name)
	case node.Spec.ProviderID != instance.ProviderID:
		return fmt.Errorf("node %s has the provider ID %q, not %q", node.Name, node.Spec.ProviderID, instance.ProviderID)
	case !slices.Equal(node.Status.Addresses, instance.NodeAddresses):
		return fmt.Errorf("node %s has the addresses %v, not %v", node.Name, node.Status.Addresses, instance.NodeAddresses)
	case len(node.Status.Images) != images:
		return fmt.Errorf("node %s has %d images, not %d", node.Name, len(node.Status.Images), images)
	}
	for key, value := range Labels(instance) {
		if node.Labels[key] != value {
			return fmt.Errorf("node %s has the label %s=%q, not %q", node.Name, key, node.Labels[key], value)
		}
	}
	return nil
}
