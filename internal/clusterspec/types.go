package clusterspec

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Spec is all the objects of one cluster. The fields of those are described in v1alpha2.
type Spec struct {
	Cluster Cluster
	Groups  []InstanceGroup
}

// ObjectMeta identifies an object.
type ObjectMeta struct {
	Name string
}

// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object

// Cluster holds what all instances share.
type Cluster struct {
	metav1.TypeMeta
	ObjectMeta
	Spec ClusterSpec
}

// ClusterSpec holds a cluster's settings.
type ClusterSpec struct {
	KubernetesVersion string
	Networking        Networking
	APIServer         APIServer
	CoreManager       Manager
	CloudManager      Manager
	Encryption        Encryption
	BootstrapTokens   []BootstrapToken
	Addons            Addons
	Hooks             []Hook
	FileAssets        []FileAsset
}

// Networking holds the address ranges.
type Networking struct {
	PodCIDRs     []string
	ServiceCIDRs []string
}

// APIServer holds the settings of every kube-apiserver.
type APIServer struct {
	Port      int32
	ExtraArgs []string
}

// Implementation says whose manager runs.
type Implementation string

// The implementations. There is no stock cloud manager.
const (
	Tropopause Implementation = "tropopause"
	Stock      Implementation = "stock"
	None       Implementation = "none"
)

// Manager holds the settings of a controller manager.
type Manager struct {
	Implementation Implementation
	ExtraArgs      []string
}

// Encryption names the key of stored Secrets.
type Encryption struct {
	Key     string
	KeyFile string
}

// BootstrapToken lets a machine in for a while.
type BootstrapToken struct {
	Token       string
	TTL         metav1.Duration
	Groups      []string
	Description string
}

// Addons are the optional parts.
type Addons struct {
	Dashboard Dashboard
}

// Dashboard is the cloud manager's page.
type Dashboard struct {
	Enabled bool
	Port    int32
}

// Hook is a command among the steps of an instance's boot.
type Hook struct {
	Name     string
	Disabled bool
	Command  []string
	Requires []string
	Before   []string
	Roles    []Role
	Timeout  metav1.Duration
}

// FileAsset is a file on an instance.
type FileAsset struct {
	Path          string
	Content       string
	ContentBase64 string
	Template      bool
	Mode          string
	Roles         []Role
}

// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object

// InstanceGroup is a number of instances that are alike.
type InstanceGroup struct {
	metav1.TypeMeta
	ObjectMeta
	Spec InstanceGroupSpec
}

// Role says what an instance runs.
type Role string

// The roles.
const (
	ControlPlane Role = "ControlPlane"
	Node         Role = "Node"
)

// InstanceGroupSpec holds a group's settings.
type InstanceGroupSpec struct {
	Role        Role
	Count       int32
	Zones       []string
	Real        bool
	NamePrefix  string
	FirstNumber int32
	Labels      map[string]string
	Taints      []Taint
	Images      []string
	Kubelet     Kubelet
	Hooks       []Hook
	FileAssets  []FileAsset
}

// Taint is one of a Node's.
type Taint struct {
	Key    string
	Value  string
	Effect string
}

// Kubelet holds the settings of real nodes' kubelets.
type Kubelet struct {
	BootstrapToken string
	ExtraArgs      []string
}
