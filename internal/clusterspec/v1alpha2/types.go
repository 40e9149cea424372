package v1alpha2

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// ObjectMeta identifies an object.
type ObjectMeta struct {
	Name string `json:"name"`
}

// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object

// Cluster holds what all instances share. Its name marks what it owns in the cloud.
type Cluster struct {
	metav1.TypeMeta `json:",inline"`
	ObjectMeta      `json:"metadata"`
	Spec            ClusterSpec `json:"spec"`
}

// ClusterSpec holds a cluster's settings.
type ClusterSpec struct {
	// KubernetesVersion is whole, such as 1.34.3. Without it, a cluster keeps the one that it has.
	KubernetesVersion string           `json:"kubernetesVersion,omitempty"`
	Networking        Networking       `json:"networking"`
	APIServer         APIServer        `json:"apiServer,omitzero"`
	CoreManager       Manager          `json:"coreManager"`
	CloudManager      Manager          `json:"cloudManager"`
	Encryption        Encryption       `json:"encryption,omitzero"`
	BootstrapTokens   []BootstrapToken `json:"bootstrapTokens,omitempty"`
	Addons            Addons           `json:"addons"`
	Hooks             []Hook           `json:"hooks,omitempty"`
	FileAssets        []FileAsset      `json:"fileAssets,omitempty"`
}

// Networking holds the address ranges. Each list has an IPv4 range, and then an
// IPv6 range for dual stack.
type Networking struct {
	PodCIDRs     []string `json:"podCIDRs"`
	ServiceCIDRs []string `json:"serviceCIDRs"`
}

// APIServer holds the settings of every kube-apiserver.
type APIServer struct {
	// Port is that of their balancer. Zero picks a free one, or 6443 with real nodes.
	Port int32 `json:"port,omitempty"`
	// ExtraArgs follow the built-in flags.
	ExtraArgs []string `json:"extraArgs,omitempty"`
}

// Implementation says whose manager runs.
type Implementation string

// Manager holds the settings of a controller manager.
type Manager struct {
	Implementation Implementation `json:"implementation"`
	// ExtraArgs follow the built-in flags.
	ExtraArgs []string `json:"extraArgs,omitempty"`
}

// Encryption names the key of stored Secrets. With neither field, a cluster keeps
// the key that it has, or generates one.
type Encryption struct {
	// Key is 32 bytes in base64.
	Key string `json:"key,omitempty"`
	// KeyFile holds such a key, and is read whenever the Cluster is applied.
	KeyFile string `json:"keyFile,omitempty"`
}

// BootstrapToken lets a machine in for a while.
type BootstrapToken struct {
	// Token is ID.SECRET, or the ID alone to have a secret generated.
	Token string `json:"token"`
	// TTL counts from when the token was first applied.
	TTL *metav1.Duration `json:"ttl,omitempty"`
	// Groups are its user's, besides system:bootstrappers.
	Groups      []string `json:"groups,omitempty"`
	Description string   `json:"description,omitempty"`
}

// Addons are the optional parts.
type Addons struct {
	Dashboard Dashboard `json:"dashboard"`
}

// Dashboard is the cloud manager's page.
type Dashboard struct {
	Enabled bool `json:"enabled"`
	// Port is the first cloud manager's, and the others take the next. Zero picks free ones.
	Port int32 `json:"port,omitempty"`
}

// Hook is a command among the steps of an instance's boot.
type Hook struct {
	Name string `json:"name"`
	// Disabled, on a group, also keeps the cluster's hook of that name from running.
	Disabled bool `json:"disabled,omitempty"`
	// Command is a program and its arguments. No shell reads it.
	Command []string `json:"command,omitempty"`
	// Requires and Before name hooks and built-in steps.
	Requires []string `json:"requires,omitempty"`
	Before   []string `json:"before,omitempty"`
	// Roles are those that run it. None means all.
	Roles   []Role           `json:"roles,omitempty"`
	Timeout *metav1.Duration `json:"timeout,omitempty"`
}

// FileAsset is a file on an instance. A group's replaces the cluster's of the same path.
type FileAsset struct {
	// Path starts at the instance's root.
	Path          string `json:"path"`
	Content       string `json:"content,omitempty"`
	ContentBase64 string `json:"contentBase64,omitempty"`
	// Template has the content rendered with .Cluster and .InstanceGroup.
	Template bool `json:"template,omitempty"`
	// Mode is in octal.
	Mode string `json:"mode,omitempty"`
	// Roles are those that get it. None means all.
	Roles []Role `json:"roles,omitempty"`
}

// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object

// InstanceGroup is a number of instances that are alike.
type InstanceGroup struct {
	metav1.TypeMeta `json:",inline"`
	ObjectMeta      `json:"metadata"`
	Spec            InstanceGroupSpec `json:"spec"`
}

// Role says what an instance runs.
type Role string

// InstanceGroupSpec holds a group's settings.
type InstanceGroupSpec struct {
	Role  Role   `json:"role"`
	Count *int32 `json:"count"`
	// Zones get the instances in turn, by their numbers.
	Zones []string `json:"zones"`
	// Real nodes run a kubelet and containers, and need root. Others are simulated.
	Real bool `json:"real"`
	// The instances are NamePrefix-FirstNumber, and so on.
	NamePrefix  string `json:"namePrefix"`
	FirstNumber *int32 `json:"firstNumber"`
	// Labels and Taints are those of the Nodes.
	Labels map[string]string `json:"labels,omitempty"`
	Taints []Taint           `json:"taints,omitempty"`
	// Images are archives that each real node imports.
	Images     []string    `json:"images,omitempty"`
	Kubelet    Kubelet     `json:"kubelet,omitzero"`
	Hooks      []Hook      `json:"hooks,omitempty"`
	FileAssets []FileAsset `json:"fileAssets,omitempty"`
}

// Taint is one of a Node's.
type Taint struct {
	Key    string `json:"key"`
	Value  string `json:"value,omitempty"`
	Effect string `json:"effect"`
}

// Kubelet holds the settings of real nodes' kubelets.
type Kubelet struct {
	// BootstrapToken is the ID of one of the cluster's, with which the kubelet asks for its certificate.
	// Without it, the kubelet is given one.
	BootstrapToken string `json:"bootstrapToken,omitempty"`
	// ExtraArgs follow the built-in flags.
	ExtraArgs []string `json:"extraArgs,omitempty"`
}
