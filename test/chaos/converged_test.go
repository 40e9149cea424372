package chaos

import (
	"errors"
	"fmt"
	"slices"

	"github.com/google/go-cmp/cmp"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/cloud-provider/api"

	"github.com/tropopause/tropopause/internal/cloudlooptest"
	"github.com/tropopause/tropopause/internal/localcloud/cloudapi"
	"github.com/tropopause/tropopause/internal/looptest"
)

// facts describe things by name, so that a diff shows what is missing, wrong or leaked.
type facts map[string]string

// converged passes when the cloud and the cluster hold what is wanted, and no more.
func (w *world) converged(s snapshot) error {
	want, got := facts{}, facts{}
	w.nodeFacts(s, want, got)
	err := errors.Join(w.serviceFacts(want, got), w.volumeFacts(s, want, got))
	if diff := cmp.Diff(want, got); diff != "" {
		return errors.Join(err, fmt.Errorf("(-want +got):\n%s", diff))
	}
	return err
}

// members are the machines that should have a Node. One that was stopped before it
// could register has none.
func (w *world) members() []*machine {
	return slices.DeleteFunc(slices.Clone(w.machines), func(m *machine) bool {
		return m.State == cloudapi.Terminated || m.State == cloudapi.Stopped && m.node == ""
	})
}

func (w *world) nodeFacts(s snapshot, want, got facts) {
	const format = "%s in %s at %s, uninitialised %t, shut down %t, out of service %t, network unavailable %s"
	for _, m := range w.members() {
		off := m.State == cloudapi.Stopped
		want["Node "+m.Name] = fmt.Sprintf(format, cloudlooptest.ProviderID(m.Instance), m.Zone, m.Addresses[0], false, off, off, v1.ConditionFalse)
		if node := s.nodes[m.Name]; node != nil {
			want["route "+node.Spec.PodCIDR] = m.ID
		}
	}
	for name, node := range s.nodes {
		if name == foreignName {
			continue
		}
		var address string
		if len(node.Status.Addresses) > 0 {
			address = node.Status.Addresses[0].Address
		}
		got["Node "+name] = fmt.Sprintf(format, node.Spec.ProviderID, node.Labels[v1.LabelTopologyZone], address,
			tainted(node, api.TaintExternalCloudProvider), tainted(node, api.TaintNodeShutdown), tainted(node, v1.TaintNodeOutOfService),
			condition(node, v1.NodeNetworkUnavailable))
	}
	for _, route := range looptest.Must(w.Cloud.Admin.ListRoutes(w.t.Context()))(w.t) {
		if !w.foreign.has(route.Destination) {
			got["route "+route.Destination.String()] = route.InstanceID
		}
	}
}

func (w *world) serviceFacts(want, got facts) error {
	var backends []string
	for _, m := range w.members() {
		backends = append(backends, m.ID)
	}
	slices.Sort(backends)

	const format = "%d addresses, %d conditions, held for nothing %t"
	var errs []error
	services := byName(looptest.Must(w.Client.CoreV1().Services(namespace).List(w.t.Context(), metav1.ListOptions{}))(w.t).Items)
	for _, s := range w.services {
		want["Service "+s.name] = fmt.Sprintf(format, 0, 0, false)
		if s.balanced {
			object := services[s.name]
			port := object.Spec.Ports[0]
			listeners := []cloudapi.Listener{{Protocol: cloudapi.TCP, Port: uint16(port.Port), BackendPort: uint16(port.NodePort)}}
			want["Service "+s.name] = fmt.Sprintf(format, 1, 1, false)
			want["balancer svc-"+string(object.UID)] = fmt.Sprint(namespace+"/"+s.name, listeners, backends)
			errs = append(errs, w.Serves(s.name)())
		}
	}
	for name, s := range services {
		if name != foreignName && name != "kubernetes" {
			held := len(s.Finalizers) > 0 && s.Spec.Type != v1.ServiceTypeLoadBalancer
			got["Service "+name] = fmt.Sprintf(format, len(s.Status.LoadBalancer.Ingress), len(s.Status.Conditions), held)
		}
	}
	for _, b := range w.Balancers() {
		if !w.foreign.has(b.Name) {
			got["balancer "+b.Name] = fmt.Sprint(b.Tags[serviceTag], b.Listeners, b.Backends)
		}
	}
	return errors.Join(errs...)
}

func (w *world) volumeFacts(s snapshot, want, got facts) error {
	var errs []error
	for disk := range w.referee.retainedDisks() {
		want["disk "+disk] = "attached to "
	}
	for _, load := range w.workloads {
		want["claim "+load.name] = fmt.Sprint(v1.ClaimBound, []string{"kubernetes.io/pvc-protection"})
		if err := w.running(s, load); err != nil {
			errs = append(errs, err)
			continue
		}
		volume := s.claims[load.name].Spec.VolumeName
		want["volume "+volume] = fmt.Sprint(v1.VolumeBound, " ", load.class.policy)
		want["attachment of "+volume+" to "+s.pods[load.name].Spec.NodeName] = "attached true"
		want["disk "+s.diskOf(load)] = "attached to " + w.referee.mountOf(load.name).instance
	}

	for name, claim := range s.claims {
		got["claim "+name] = fmt.Sprint(claim.Status.Phase, claim.Finalizers)
	}
	for name, volume := range s.volumes {
		// A retained volume stays until an admin deletes it.
		policy, phase := volume.Spec.PersistentVolumeReclaimPolicy, volume.Status.Phase
		if policy != v1.PersistentVolumeReclaimRetain || phase != v1.VolumeReleased || volume.DeletionTimestamp != nil {
			got["volume "+name] = fmt.Sprint(phase, " ", policy)
		}
	}
	for _, a := range looptest.Must(w.Client.StorageV1().VolumeAttachments().List(w.t.Context(), metav1.ListOptions{}))(w.t).Items {
		got["attachment of "+*a.Spec.Source.PersistentVolumeName+" to "+a.Spec.NodeName] = fmt.Sprint("attached ", a.Status.Attached && a.DeletionTimestamp == nil)
	}
	for _, disk := range w.Disks() {
		if !w.foreign.has(disk.ID) {
			got["disk "+disk.ID] = "attached to " + disk.AttachedTo
		}
	}
	return errors.Join(errs...)
}
