package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object

// Cluster describes a whole local cluster.
type Cluster struct {
	metav1.TypeMeta `json:",inline"`
	Metadata        Metadata    `json:"metadata"`
	Spec            ClusterSpec `json:"spec"`
}

// Metadata identifies a cluster.
type Metadata struct {
	Name string `json:"name"`
}

// ClusterSpec holds a cluster's settings.
type ClusterSpec struct {
	Nodes        Nodes      `json:"nodes"`
	Networking   Networking `json:"networking"`
	APIServer    APIServer  `json:"apiServer"`
	CoreManager  Manager    `json:"coreManager"`
	CloudManager Manager    `json:"cloudManager"`
}

// Nodes are node-1, node-2 and so on.
type Nodes struct {
	// Count is a pointer so that zero is a mistake and not the default.
	Count *int32   `json:"count"`
	Zones []string `json:"zones"`
	Real  bool     `json:"real"`
	// ControlPlane is how many of the first nodes have the control plane's label and taint.
	ControlPlane int32    `json:"controlPlane"`
	Images       []string `json:"images"`
}

// Networking holds the address ranges.
type Networking struct {
	PodCIDRs     []string `json:"podCIDRs"`
	ServiceCIDRs []string `json:"serviceCIDRs"`
}

// APIServer holds the settings of kube-apiserver.
type APIServer struct {
	Port int32 `json:"port"`
}

// Manager holds the settings of a controller manager.
type Manager struct {
	Implementation string   `json:"implementation"`
	ExtraArgs      []string `json:"extraArgs"`
}
