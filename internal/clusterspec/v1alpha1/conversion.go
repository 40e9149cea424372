package v1alpha1

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/conversion"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/tropopause/tropopause/internal/clusterspec"
)

// GroupVersion names this version.
func GroupVersion() schema.GroupVersion {
	return schema.GroupVersion{Group: clusterspec.GroupName, Version: "v1alpha1"}
}

// AddToScheme registers the type, which converts to a whole clusterspec.Spec. It
// leaves to v1alpha2 the defaults that the two share.
func AddToScheme(scheme *runtime.Scheme) error {
	scheme.AddKnownTypes(GroupVersion(), &Cluster{})
	scheme.AddTypeDefaultingFunc(&Cluster{}, func(object any) {
		nodes := &object.(*Cluster).Spec.Nodes
		nodes.Count = cmp.Or(nodes.Count, new(int32(3)))
	})
	return scheme.AddConversionFunc(&Cluster{}, &clusterspec.Spec{}, func(in, out any, _ conversion.Scope) error {
		c := in.(*Cluster).DeepCopy()
		*out.(*clusterspec.Spec) = clusterspec.Spec{Cluster: c.cluster(), Groups: c.Spec.Nodes.groups()}
		return nil
	})
}

func (c *Cluster) cluster() clusterspec.Cluster {
	s := c.Spec
	out := clusterspec.ClusterSpec{
		Networking:  clusterspec.Networking(s.Networking),
		APIServer:   clusterspec.APIServer{Port: s.APIServer.Port},
		CoreManager: s.CoreManager.convert(), CloudManager: s.CloudManager.convert(),
	}
	// This version has a dashboard wherever one can run, and sets its port by a flag.
	if !s.Nodes.Real && !strings.EqualFold(strings.TrimSpace(s.CloudManager.Implementation), string(clusterspec.None)) {
		out.Addons.Dashboard.Enabled = true
		out.CloudManager.ExtraArgs = slices.DeleteFunc(out.CloudManager.ExtraArgs, func(arg string) bool {
			value, found := strings.CutPrefix(strings.ReplaceAll(arg, "_", "-"), "--dashboard-port=")
			port, err := strconv.ParseInt(value, 0, 32)
			if found && err == nil {
				out.Addons.Dashboard = clusterspec.Dashboard{Enabled: port != 0, Port: int32(port)}
			}
			return found && err == nil
		})
	}
	return clusterspec.Cluster{ObjectMeta: clusterspec.ObjectMeta(c.Metadata), Spec: out}
}

func (m Manager) convert() clusterspec.Manager {
	return clusterspec.Manager{Implementation: clusterspec.Implementation(m.Implementation), ExtraArgs: m.ExtraArgs}
}

// groups keep each node's name and zone. Those with the control plane's label ran
// no part of it, and so have the role Node.
func (n Nodes) groups() []clusterspec.InstanceGroup {
	group := func(name string, first, count int32) clusterspec.InstanceGroup {
		return clusterspec.InstanceGroup{ObjectMeta: clusterspec.ObjectMeta{Name: name}, Spec: clusterspec.InstanceGroupSpec{
			Role: clusterspec.Node, Count: count, NamePrefix: "node", FirstNumber: first,
			Zones: slices.Clone(n.Zones), Real: n.Real, Images: slices.Clone(n.Images),
		}}
	}
	workers := group("node", n.ControlPlane+1, *n.Count-n.ControlPlane)
	if n.ControlPlane == 0 {
		return []clusterspec.InstanceGroup{workers}
	}
	labelled := group("control-plane-node", 1, n.ControlPlane)
	labelled.Spec.Labels = map[string]string{clusterspec.ControlPlaneKey: ""}
	labelled.Spec.Taints = []clusterspec.Taint{{Key: clusterspec.ControlPlaneKey, Effect: "NoSchedule"}}
	return []clusterspec.InstanceGroup{labelled, workers}
}
