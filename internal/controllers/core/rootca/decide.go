package rootca

import (
	"maps"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	configMapName  = "kube-root-ca.crt"
	dataKey        = "ca.crt"
	descriptionKey = "kubernetes.io/description"
	description    = "Root certificates for verifying the API server at its in-cluster addresses, " +
		"such as kubernetes.default.svc. Rely on them for nothing else."
)

// decide returns the ConfigMap as it should be. Current is nil if there is none.
func decide(current *v1.ConfigMap, certificates string) (wanted *v1.ConfigMap, changed bool) {
	data := map[string]string{dataKey: certificates}
	switch {
	case current == nil:
		// No pod starts without the ConfigMap, so even an empty one is made.
		wanted = &v1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: configMapName}}
	case certificates == "":
		return current, false
	case maps.Equal(current.Data, data) && current.Annotations[descriptionKey] != "":
		return current, false
	default:
		wanted = current.DeepCopy()
	}
	wanted.Data = data
	// The server refuses a key that is in both maps.
	delete(wanted.BinaryData, dataKey)
	// Any description will do, so that two kinds of manager do not rewrite each other's.
	if wanted.Annotations[descriptionKey] == "" {
		metav1.SetMetaDataAnnotation(&wanted.ObjectMeta, descriptionKey, description)
	}
	return wanted, true
}
