// Package spec owns the file that describes a local cluster: its fields, their
// defaults and their limits.
package spec

import (
	"cmp"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

const (
	group   = "cluster.tropopause.dev"
	version = "v1alpha1"
	kind    = "Cluster"
)

// Cluster describes a local cluster.
type Cluster struct {
	metav1.TypeMeta `json:",inline"`
	Metadata        Metadata    `json:"metadata"`
	Spec            ClusterSpec `json:"spec"`
}

// Metadata identifies a cluster.
type Metadata struct {
	// Name marks what the cluster owns in the cloud.
	Name string `json:"name"`
}

// ClusterSpec holds a cluster's settings.
type ClusterSpec struct {
	Nodes        Nodes        `json:"nodes"`
	Networking   Networking   `json:"networking"`
	APIServer    APIServer    `json:"apiServer,omitzero"`
	CoreManager  CoreManager  `json:"coreManager,omitzero"`
	CloudManager CloudManager `json:"cloudManager,omitzero"`
}

// Nodes are the cluster's nodes, each on an instance of its own.
type Nodes struct {
	// Count is a pointer so that zero is a mistake and not the default.
	Count *int32 `json:"count"`
	// Zones get the nodes in turn.
	Zones []string `json:"zones"`
	// Real nodes run a kubelet and containers, and need root. Others are simulated.
	Real bool `json:"real,omitempty"`
	// ControlPlane is how many of the first nodes have the control plane's label and taint.
	ControlPlane int32 `json:"controlPlane,omitempty"`
	// Images are archives that each real node imports.
	Images []string `json:"images,omitempty"`
}

// Networking holds the address ranges. Each list has an IPv4 range, and then an
// IPv6 range for dual stack.
type Networking struct {
	PodCIDRs     []string `json:"podCIDRs"`
	ServiceCIDRs []string `json:"serviceCIDRs"`
}

// APIServer holds the settings of kube-apiserver.
type APIServer struct {
	// Port is on 127.0.0.1. Zero picks a free one, or 6443 with real nodes.
	Port int32 `json:"port,omitempty"`
}

// Implementation says whose manager runs.
type Implementation string

// The implementations. There is no stock cloud manager.
const (
	Tropopause Implementation = "tropopause"
	Stock      Implementation = "stock"
	None       Implementation = "none"
)

// CoreManager holds the settings of kube-controller-manager.
type CoreManager struct {
	Implementation Implementation `json:"implementation,omitempty"`
	// ExtraArgs follow the built-in flags.
	ExtraArgs []string `json:"extraArgs,omitempty"`
}

// CloudManager holds the settings of cloud-controller-manager.
type CloudManager struct {
	Implementation Implementation `json:"implementation,omitempty"`
	// ExtraArgs follow the built-in flags.
	ExtraArgs []string `json:"extraArgs,omitempty"`
}

// DeepCopyObject implements runtime.Object.
func (c *Cluster) DeepCopyObject() runtime.Object {
	out := *c
	s := &out.Spec
	if s.Nodes.Count != nil {
		s.Nodes.Count = new(*s.Nodes.Count)
	}
	for _, list := range []*[]string{
		&s.Nodes.Zones, &s.Nodes.Images, &s.Networking.PodCIDRs, &s.Networking.ServiceCIDRs,
		&s.CoreManager.ExtraArgs, &s.CloudManager.ExtraArgs,
	} {
		*list = slices.Clone(*list)
	}
	return &out
}

func groupVersion() schema.GroupVersion { return schema.GroupVersion{Group: group, Version: version} }

func newScheme() *runtime.Scheme {
	scheme := runtime.NewScheme()
	scheme.AddKnownTypes(groupVersion(), &Cluster{})
	scheme.AddTypeDefaultingFunc(&Cluster{}, func(object any) { setDefaults(object.(*Cluster)) })
	return scheme
}

// Default returns the cluster that an empty spec describes.
func Default() *Cluster {
	c := &Cluster{}
	setDefaults(c)
	return c
}

func setDefaults(c *Cluster) {
	c.SetGroupVersionKind(groupVersion().WithKind(kind))
	c.Metadata.Name = cmp.Or(c.Metadata.Name, "local")
	s := &c.Spec
	if s.Nodes.Count == nil {
		s.Nodes.Count = new(int32(3))
	}
	if len(s.Nodes.Zones) == 0 {
		s.Nodes.Zones = []string{"local-a", "local-b", "local-c"}
	}
	if len(s.Networking.PodCIDRs) == 0 {
		s.Networking.PodCIDRs = []string{"10.244.0.0/16"}
	}
	if len(s.Networking.ServiceCIDRs) == 0 {
		s.Networking.ServiceCIDRs = []string{"10.96.0.0/16"}
	}
	for _, implementation := range []*Implementation{&s.CoreManager.Implementation, &s.CloudManager.Implementation} {
		*implementation = cmp.Or(Implementation(fold(string(*implementation))), Tropopause)
	}

	// Spellings that mean the same must compare as equal.
	c.Metadata.Name = strings.TrimSpace(c.Metadata.Name)
	for _, names := range [][]string{s.Nodes.Zones, s.Nodes.Images} {
		for i, name := range names {
			names[i] = strings.TrimSpace(name)
		}
	}
	for _, cidrs := range [][]string{s.Networking.PodCIDRs, s.Networking.ServiceCIDRs} {
		for i, cidr := range cidrs {
			cidrs[i] = canonicalCIDR(cidr)
		}
	}
}

func fold(word string) string { return strings.ToLower(strings.TrimSpace(word)) }
