// Package specfile reads cluster files of any version into the internal one, and
// writes the current version.
package specfile

import (
	"bytes"
	"errors"
	"sync"

	"k8s.io/apimachinery/pkg/runtime"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"

	"github.com/tropopause/tropopause/internal/clusterspec"
	"github.com/tropopause/tropopause/internal/clusterspec/v1alpha1"
	"github.com/tropopause/tropopause/internal/clusterspec/v1alpha2"
)

var scheme = sync.OnceValue(func() *runtime.Scheme {
	s := runtime.NewScheme()
	utilruntime.Must(errors.Join(clusterspec.AddToScheme(s), v1alpha1.AddToScheme(s), v1alpha2.AddToScheme(s)))
	return s
})

// Objects lists a spec's objects, the Cluster first.
func Objects(spec *clusterspec.Spec) []runtime.Object {
	objects := []runtime.Object{&spec.Cluster}
	for i := range spec.Groups {
		objects = append(objects, &spec.Groups[i])
	}
	return objects
}

// Versioned returns a copy of an internal object in the current version, with that and its kind set.
func Versioned(object runtime.Object) (runtime.Object, error) {
	return scheme().ConvertToVersion(object, v1alpha2.GroupVersion())
}

// Encode writes internal objects as YAML documents of the current version, secrets and all.
func Encode(objects ...runtime.Object) ([]byte, error) {
	documents := make([][]byte, len(objects))
	for i, object := range objects {
		versioned, err := Versioned(object)
		if err != nil {
			return nil, err
		}
		if documents[i], err = marshal(versioned); err != nil {
			return nil, err
		}
	}
	return bytes.Join(documents, []byte("---\n")), nil
}

// withDefaults gives an internal object the defaults of the current version.
func withDefaults(object runtime.Object) error {
	versioned, err := Versioned(object)
	if err != nil {
		return err
	}
	scheme().Default(versioned)
	return scheme().Convert(versioned, object, nil)
}

// Defaults is a Cluster and a group, node, that set nothing.
func Defaults() *clusterspec.Spec {
	const empty = "apiVersion: " + clusterspec.GroupName + "/v1alpha2\nkind: "
	file := Decode("defaults", []byte(empty+"Cluster\n---\n"+empty+"InstanceGroup\nmetadata: {name: node}"))
	return &clusterspec.Spec{Cluster: *file.Cluster, Groups: file.Groups}
}
