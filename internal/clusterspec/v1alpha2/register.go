package v1alpha2

import (
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/tropopause/tropopause/internal/clusterspec"
)

// The generated conversions add themselves to this.
var localSchemeBuilder runtime.SchemeBuilder

// GroupVersion names this version.
func GroupVersion() schema.GroupVersion {
	return schema.GroupVersion{Group: clusterspec.GroupName, Version: "v1alpha2"}
}

// AddToScheme registers the types, with their defaults and conversions.
func AddToScheme(scheme *runtime.Scheme) error {
	scheme.AddKnownTypes(GroupVersion(), &Cluster{}, &InstanceGroup{})
	scheme.AddTypeDefaultingFunc(&Cluster{}, func(object any) { object.(*Cluster).setDefaults() })
	scheme.AddTypeDefaultingFunc(&InstanceGroup{}, func(object any) { object.(*InstanceGroup).setDefaults() })
	return localSchemeBuilder.AddToScheme(scheme)
}
