package differential

import (
	"fmt"
	"path"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/yaml"
)

// object is any API object, as JSON has it.
type object = map[string]any

type kind struct {
	apiVersion, resource string
	namespaced           bool
}

func (k kind) groupVersionResource() schema.GroupVersionResource {
	return schema.FromAPIVersionAndKind(k.apiVersion, "").GroupVersion().WithResource(k.resource)
}

// kinds are those that scenarios may write, and that are watched and compared.
func kinds() map[string]kind {
	return map[string]kind{
		"ConfigMap":             {"v1", "configmaps", true},
		"ControllerRevision":    {"apps/v1", "controllerrevisions", true},
		"CronJob":               {"batch/v1", "cronjobs", true},
		"DaemonSet":             {"apps/v1", "daemonsets", true},
		"Deployment":            {"apps/v1", "deployments", true},
		"EndpointSlice":         {"discovery.k8s.io/v1", "endpointslices", true},
		"Endpoints":             {"v1", "endpoints", true},
		"Event":                 {"v1", "events", true},
		"Gadget":                {"example.com/v1", "gadgets", true},
		"Job":                   {"batch/v1", "jobs", true},
		"Namespace":             {"v1", "namespaces", false},
		"Node":                  {"v1", "nodes", false},
		"PersistentVolume":      {"v1", "persistentvolumes", false},
		"PersistentVolumeClaim": {"v1", "persistentvolumeclaims", true},
		"Pod":                   {"v1", "pods", true},
		"PodDisruptionBudget":   {"policy/v1", "poddisruptionbudgets", true},
		"ReplicaSet":            {"apps/v1", "replicasets", true},
		"ReplicationController": {"v1", "replicationcontrollers", true},
		"ResourceClaim":         {"resource.k8s.io/v1", "resourceclaims", true},
		"ResourceClaimTemplate": {"resource.k8s.io/v1", "resourceclaimtemplates", true},
		"ResourceQuota":         {"v1", "resourcequotas", true},
		"Service":               {"v1", "services", true},
		"ServiceAccount":        {"v1", "serviceaccounts", true},
		"StatefulSet":           {"apps/v1", "statefulsets", true},
		"ServiceCIDR":           {"networking.k8s.io/v1", "servicecidrs", false},
		"StorageClass":          {"storage.k8s.io/v1", "storageclasses", false},
		"VolumeAttachment":      {"storage.k8s.io/v1", "volumeattachments", false},
		"VolumeAttributesClass": {"storage.k8s.io/v1", "volumeattributesclasses", false},
		"Widget":                {"example.com/v1", "widgets", true},

		"HorizontalPodAutoscaler":   {"autoscaling/v2", "horizontalpodautoscalers", true},
		"ValidatingAdmissionPolicy": {"admissionregistration.k8s.io/v1", "validatingadmissionpolicies", false},
		"CertificateSigningRequest": {"certificates.k8s.io/v1", "certificatesigningrequests", false},
		"ClusterRole":               {"rbac.authorization.k8s.io/v1", "clusterroles", false},
		"Secret":                    {"v1", "secrets", true},
	}
}

// field follows a dotted path, in which a number is an index. It returns nil for what is not there.
func field(value any, dotted string) any {
	for step := range strings.SplitSeq(dotted, ".") {
		switch parent := value.(type) {
		case object:
			value = parent[step]
		case []any:
			i, err := strconv.Atoi(step)
			if err != nil || i >= len(parent) {
				return nil
			}
			value = parent[i]
		default:
			return nil
		}
	}
	return value
}

func fieldAs[T any](value any, dotted string) T {
	typed, _ := field(value, dotted).(T)
	return typed
}

func text(value any, dotted string) string { return fieldAs[string](value, dotted) }
func number(value any, dotted string) int  { return int(fieldAs[int64](value, dotted)) }
func items(value any, dotted string) []any { return fieldAs[[]any](value, dotted) }

func refOf(o object) string { return text(o, "kind") + "/" + text(o, "metadata.name") }

func splitRef(ref string) (kind, name string) {
	kind, name, _ = strings.Cut(ref, "/")
	return kind, name
}

// revisionOf is etcd's, which orders the writes to all kinds.
func revisionOf(o object) int {
	revision, _ := strconv.Atoi(text(o, "metadata.resourceVersion"))
	return revision
}

func isDeleted(o object) bool { return field(o, "metadata.deletionTimestamp") != nil }

// parse reads layers of YAML, each a merge patch to those before it.
func parse(layers ...string) object {
	merged := object{}
	for _, layer := range layers {
		var patch object
		if err := yaml.Unmarshal([]byte("{"+strings.ReplaceAll(layer, "\t", " ")+"}"), &patch); err != nil {
			panic(fmt.Sprintf("a scenario has bad YAML: %v: %s", err, layer))
		}
		merge(merged, patch)
	}
	return merged
}

func merge(into, patch object) {
	for key, value := range patch {
		old, wasMap := into[key].(object)
		if inner, isMap := value.(object); wasMap && isMap {
			merge(old, inner)
		} else {
			into[key] = value
		}
	}
}

// contains reports whether got has all that want states. Null stands for absence,
// and each item of a list may be anywhere in it.
func contains(got, want any) bool {
	switch want := want.(type) {
	case object:
		fields, _ := got.(object)
		for key, value := range want {
			if !contains(fields[key], value) {
				return false
			}
		}
		return true
	case []any:
		list, _ := got.([]any)
		for _, wanted := range want {
			if !slices.ContainsFunc(list, func(item any) bool { return contains(item, wanted) }) {
				return false
			}
		}
		return true
	}
	// The server leaves out most zeros.
	return reflect.DeepEqual(got, want) || got == nil && want == int64(0)
}

// matches is path.Match with nothing special about a slash.
func matches(pattern, name string) bool {
	matched, err := path.Match(strings.ReplaceAll(pattern, "/", "|"), strings.ReplaceAll(name, "/", "|"))
	if err != nil {
		panic(fmt.Sprintf("a scenario has a bad pattern: %s", pattern))
	}
	return matched
}

func wrap(o object) *unstructured.Unstructured { return &unstructured.Unstructured{Object: o} }
