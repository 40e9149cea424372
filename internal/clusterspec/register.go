package clusterspec

import (
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// GroupName is the API group of every version.
const GroupName = "cluster.tropopause.dev"

// The kinds.
const (
	KindCluster       = "Cluster"
	KindInstanceGroup = "InstanceGroup"
)

// AddToScheme registers the internal types.
func AddToScheme(scheme *runtime.Scheme) error {
	scheme.AddKnownTypes(schema.GroupVersion{Group: GroupName, Version: runtime.APIVersionInternal}, &Cluster{}, &InstanceGroup{})
	return nil
}
