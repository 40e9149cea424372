package resourcequota

import (
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/tropopause/tropopause/internal/kinds"
)

const (
	countPrefix      = "count/"
	limitsPrefix     = "limits."
	storageClassPart = ".storageclass.storage.k8s.io/"
)

// These are charged for more than their number.
var (
	pods           = schema.GroupResource{Resource: "pods"}
	services       = schema.GroupResource{Resource: "services"}
	volumeClaims   = schema.GroupResource{Resource: "persistentvolumeclaims"}
	resourceClaims = schema.GroupResource{Group: "resource.k8s.io", Resource: "resourceclaims"}
)

func isAlwaysCached(resource schema.GroupResource) bool {
	return resource == pods || resource == services || resource == volumeClaims
}

// limited sorts a quota's names by the resource whose objects use them.
func limited(q *v1.ResourceQuota) map[schema.GroupResource][]v1.ResourceName {
	names := map[schema.GroupResource][]v1.ResourceName{}
	for name := range q.Spec.Hard {
		if resource, charged := userOf(name); charged {
			names[resource] = append(names[resource], name)
		}
	}
	return names
}

// userOf is false for a name that admission never charges, such as the limit of an extended resource.
func userOf(name v1.ResourceName) (schema.GroupResource, bool) {
	switch name {
	case v1.ResourcePods, v1.ResourceCPU, v1.ResourceRequestsCPU, v1.ResourceLimitsCPU,
		v1.ResourceMemory, v1.ResourceRequestsMemory, v1.ResourceLimitsMemory,
		v1.ResourceEphemeralStorage, v1.ResourceRequestsEphemeralStorage, v1.ResourceLimitsEphemeralStorage:
		return pods, true
	case v1.ResourceServices, v1.ResourceServicesNodePorts, v1.ResourceServicesLoadBalancers:
		return services, true
	case v1.ResourcePersistentVolumeClaims, v1.ResourceRequestsStorage:
		return volumeClaims, true
	case v1.ResourceConfigMaps, v1.ResourceSecrets, v1.ResourceReplicationControllers, v1.ResourceQuotas:
		return schema.GroupResource{Resource: string(name)}, true
	}
	text := string(name)
	if counted, ok := strings.CutPrefix(text, countPrefix); ok {
		resource := schema.ParseGroupResource(counted)
		return resource, !kinds.Resource{GroupVersionResource: resource.WithVersion("")}.IsEvents()
	}
	if _, part, ok := strings.Cut(text, storageClassPart); ok {
		return volumeClaims, part == string(v1.ResourcePersistentVolumeClaims) || part == string(v1.ResourceRequestsStorage)
	}
	if strings.HasSuffix(text, v1.ResourceClaimsPerClass) {
		return resourceClaims, true
	}
	requested, isRequest := strings.CutPrefix(text, v1.DefaultResourceRequestsPrefix)
	isExtended := strings.Contains(requested, "/") && !strings.Contains(requested, v1.ResourceDefaultNamespacePrefix)
	return pods, strings.HasPrefix(requested, v1.ResourceHugePagesPrefix) || isRequest && isExtended
}
