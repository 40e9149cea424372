// Package shape works out all that a spec asks of each instance. A shape is stored
// with the instance that was given it, so its JSON is a format that must stay readable.
package shape

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	"github.com/tropopause/tropopause/internal/clusterspec"
)

// Hosted is the name of a control plane that runs on no instance. An instance's name ends in a number.
const Hosted = "control-plane"

// excludeFromBalancers is on control-plane Nodes, as with kubeadm.
const excludeFromBalancers = "node.kubernetes.io/exclude-from-external-load-balancers"

// Shape is all that makes one instance what it is. It holds no secret.
type Shape struct {
	Name     string   `json:"name"`
	Setup    Setup    `json:"setup"`
	Software Software `json:"software"`
}

// Setup is what an instance keeps until it is replaced.
type Setup struct {
	Group string           `json:"group,omitempty"`
	Role  clusterspec.Role `json:"role"`
	// Member numbers the control plane's parts from 1.
	Member int               `json:"member,omitempty"`
	Zone   string            `json:"zone,omitempty"`
	Real   bool              `json:"real,omitempty"`
	Labels map[string]string `json:"labels,omitempty"`
	Taints []Taint           `json:"taints,omitempty"`
	// JoinsWith is the ID of a bootstrap token.
	JoinsWith string `json:"joinsWith,omitempty"`
	Files     []File `json:"files,omitempty"`
	Steps     []Step `json:"steps"`
}

// Taint is one of a Node's.
type Taint struct {
	Key    string `json:"key"`
	Value  string `json:"value,omitempty"`
	Effect string `json:"effect"`
}

// Software is what an instance runs. Each field is set only where it has an effect.
type Software struct {
	Kubernetes string `json:"kubernetes,omitempty"`

	Images      []Image  `json:"images,omitempty"`
	KubeletArgs []string `json:"kubeletArgs,omitempty"`
	NodePlugin  bool     `json:"nodePlugin,omitempty"`

	APIServerArgs []string `json:"apiServerArgs,omitempty"`
	CoreManager   Manager  `json:"coreManager,omitzero"`
	CloudManager  Manager  `json:"cloudManager,omitzero"`
	Dashboard     bool     `json:"dashboard,omitempty"`
	DashboardPort int      `json:"dashboardPort,omitempty"`
}

// Image is an archive to import.
type Image struct {
	Path   string `json:"path"`
	Digest string `json:"digest,omitempty"`
}

// Manager is a controller manager's settings.
type Manager struct {
	Implementation clusterspec.Implementation `json:"implementation"`
	Args           []string                   `json:"args,omitempty"`
}

// Hash differs between shapes that do.
func (s Shape) Hash() string {
	// These types have nothing that JSON cannot hold.
	encoded, _ := json.Marshal(s)
	sum := sha256.Sum256(encoded)
	return hex.EncodeToString(sum[:6])
}

// All returns a shape for each instance of a valid spec, and for a hosted control
// plane. The control plane comes first. Digests are those of image archives, by path.
func All(spec *clusterspec.Spec, digests map[string]string) ([]Shape, error) {
	var controlPlane, nodes []Shape
	cluster := spec.Cluster.Spec
	if spec.ControlPlaneGroup() == nil {
		setup := Setup{Role: clusterspec.ControlPlane, Member: 1, Steps: hostedSteps()}
		controlPlane = append(controlPlane, Shape{Name: Hosted, Setup: setup, Software: withControlPlane(Software{}, cluster, 1)})
	}
	for _, group := range spec.Groups {
		setup, err := setupOf(spec, &group)
		if err != nil {
			return nil, fmt.Errorf("%s %s: %w", clusterspec.KindInstanceGroup, group.Name, err)
		}
		software := nodeSoftware(cluster, group.Spec, digests)
		for name, zone := range group.Instances() {
			setup.Zone = zone
			if setup.Role == clusterspec.ControlPlane {
				setup.Member++
				controlPlane = append(controlPlane, Shape{name, setup, withControlPlane(software, cluster, setup.Member)})
			} else {
				nodes = append(nodes, Shape{name, setup, software})
			}
		}
	}
	return append(controlPlane, nodes...), nil
}

func setupOf(spec *clusterspec.Spec, group *clusterspec.InstanceGroup) (setup Setup, err error) {
	g := group.Spec
	setup = Setup{Group: group.Name, Role: g.Role, Real: g.Real, JoinsWith: g.Kubelet.BootstrapToken, Labels: map[string]string{}}
	maps.Copy(setup.Labels, g.Labels)
	for _, taint := range g.Taints {
		setup.Taints = append(setup.Taints, Taint(taint))
	}
	if g.Role == clusterspec.ControlPlane {
		setup.Labels[clusterspec.ControlPlaneKey] = ""
		if _, set := setup.Labels[excludeFromBalancers]; !set {
			setup.Labels[excludeFromBalancers] = ""
		}
		// A group can soften the taint by giving it another effect.
		if !slices.ContainsFunc(setup.Taints, func(t Taint) bool { return t.Key == clusterspec.ControlPlaneKey }) {
			setup.Taints = append(setup.Taints, Taint{Key: clusterspec.ControlPlaneKey, Effect: "NoSchedule"})
		}
	}
	if setup.Files, err = Files(spec, group); err != nil {
		return setup, err
	}
	setup.Steps, err = Steps(spec.Cluster.Spec.Hooks, g)
	return setup, err
}

func nodeSoftware(cluster clusterspec.ClusterSpec, group clusterspec.InstanceGroupSpec, digests map[string]string) Software {
	if !group.Real {
		return Software{}
	}
	s := Software{
		Kubernetes: cluster.KubernetesVersion, KubeletArgs: group.Kubelet.ExtraArgs,
		NodePlugin: cluster.CloudManager.Implementation != clusterspec.None,
	}
	for _, path := range group.Images {
		s.Images = append(s.Images, Image{path, digests[path]})
	}
	return s
}

func withControlPlane(s Software, cluster clusterspec.ClusterSpec, member int) Software {
	s.Kubernetes, s.APIServerArgs = cluster.KubernetesVersion, cluster.APIServer.ExtraArgs
	s.CoreManager = Manager{cluster.CoreManager.Implementation, cluster.CoreManager.ExtraArgs}
	s.CloudManager = Manager{cluster.CloudManager.Implementation, cluster.CloudManager.ExtraArgs}
	dashboard := cluster.Addons.Dashboard
	if s.Dashboard = dashboard.Enabled; s.Dashboard && dashboard.Port != 0 {
		s.DashboardPort = int(dashboard.Port) + member - 1
	}
	return s
}
