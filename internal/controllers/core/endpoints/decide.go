package endpoints

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/endpointslice"
	endpointutil "k8s.io/endpointslice/util"
	netutils "k8s.io/utils/net"
	"k8s.io/utils/ptr"
)

const (
	managedByLabel = "endpoints.kubernetes.io/managed-by"
	managedBy      = "endpoint-controller"
)

// managed is true of Endpoints that this loop or the stock one wrote.
func managed(endpoints *v1.Endpoints) bool {
	return endpoints != nil && endpoints.Labels[managedByLabel] == managedBy
}

// reconciled returns the Endpoints to write, or nil if current, which may be nil, will do.
func reconciled(current *v1.Endpoints, service *v1.Service, pods []*v1.Pod) *v1.Endpoints {
	wanted := &v1.Endpoints{ObjectMeta: metav1.ObjectMeta{Namespace: service.Namespace, Name: service.Name}}
	var listed []v1.EndpointSubset
	if current != nil {
		wanted.ObjectMeta, listed = *current.ObjectMeta.DeepCopy(), sorted(current.Subsets)
	}
	wanted.Labels, wanted.Subsets = labelsFor(service), subsetsFor(service, pods)
	delete(wanted.Annotations, v1.EndpointsOverCapacity)
	if ready, unready := count(wanted.Subsets); ready+unready > capacity {
		wanted.Subsets = truncated(wanted.Subsets, listed)
		metav1.SetMetaDataAnnotation(&wanted.ObjectMeta, v1.EndpointsOverCapacity, "truncated")
	}
	if current != nil && maps.Equal(current.Labels, wanted.Labels) && maps.Equal(current.Annotations, wanted.Annotations) &&
		slices.EqualFunc(listed, wanted.Subsets, sameSubset) {
		return nil
	}
	return wanted
}

func labelsFor(service *v1.Service) map[string]string {
	labels := map[string]string{}
	maps.Copy(labels, service.Labels)
	labels[managedByLabel] = managedBy
	delete(labels, v1.IsHeadlessService)
	if service.Spec.ClusterIP == v1.ClusterIPNone {
		labels[v1.IsHeadlessService] = ""
	}
	return labels
}

// subsetsFor has one subset for all the ports that the same pods serve. The result is sorted.
func subsetsFor(service *v1.Service, pods []*v1.Pod) []v1.EndpointSubset {
	members := membersOf(service, pods)
	if len(service.Spec.Ports) == 0 && len(members) > 0 {
		return []v1.EndpointSubset{subsetOf(members)}
	}
	var subsets []v1.EndpointSubset
	for _, port := range service.Spec.Ports {
		byNumber := map[int][]*member{}
		for _, m := range members {
			// A pod that lacks a named port is left out for that port alone.
			if number, err := endpointslice.FindPort(m.pod, &port); err == nil {
				byNumber[number] = append(byNumber[number], m)
			}
		}
		for number, serving := range byNumber {
			subset := subsetOf(serving)
			i := slices.IndexFunc(subsets, func(other v1.EndpointSubset) bool { return sameAddresses(subset, other) })
			if i < 0 {
				i, subsets = len(subsets), append(subsets, subset)
			}
			subsets[i].Ports = append(subsets[i].Ports, v1.EndpointPort{
				Name: port.Name, Port: int32(number), Protocol: port.Protocol, AppProtocol: port.AppProtocol,
			})
		}
	}
	return sorted(subsets)
}

type member struct {
	pod     *v1.Pod
	address v1.EndpointAddress
	ready   bool
}

// membersOf is in the order of the addresses.
func membersOf(service *v1.Service, pods []*v1.Pod) []*member {
	publishAll := service.Spec.PublishNotReadyAddresses
	members := make([]*member, 0, len(pods))
	for _, pod := range pods {
		ip := primaryIP(service, pod)
		if ip == "" || !endpointutil.ShouldPodBeInEndpoints(pod, publishAll) {
			continue
		}
		address := v1.EndpointAddress{IP: ip, TargetRef: &v1.ObjectReference{Kind: "Pod", Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID}}
		if pod.Spec.NodeName != "" {
			address.NodeName = new(pod.Spec.NodeName)
		}
		if endpointutil.ShouldSetHostname(pod, service) {
			address.Hostname = pod.Spec.Hostname
		}
		members = append(members, &member{pod, address, publishAll || endpointutil.IsPodReady(pod)})
	}
	slices.SortFunc(members, func(a, b *member) int { return compareAddresses(a.address, b.address) })
	return members
}

// primaryIP is the pod's address in the Service's first family: Endpoints hold only one.
func primaryIP(service *v1.Service, pod *v1.Pod) string {
	for _, podIP := range pod.Status.PodIPs {
		ip := netutils.ParseIPSloppy(podIP.IP)
		families := service.Spec.IPFamilies
		if ip != nil && (len(families) == 0 || netutils.IsIPv6(ip) == (families[0] == v1.IPv6Protocol)) {
			return ip.String()
		}
	}
	return ""
}

func subsetOf(members []*member) (subset v1.EndpointSubset) {
	for _, m := range members {
		if m.ready {
			subset.Addresses = append(subset.Addresses, m.address)
		} else {
			subset.NotReadyAddresses = append(subset.NotReadyAddresses, m.address)
		}
	}
	return subset
}

// sorted returns a copy in which equal content has equal order.
func sorted(subsets []v1.EndpointSubset) []v1.EndpointSubset {
	subsets = slices.Clone(subsets)
	for i, s := range subsets {
		subsets[i] = v1.EndpointSubset{
			Addresses:         sortedCopy(s.Addresses, compareAddresses),
			NotReadyAddresses: sortedCopy(s.NotReadyAddresses, compareAddresses),
			Ports:             sortedCopy(s.Ports, comparePorts),
		}
	}
	slices.SortFunc(subsets, func(a, b v1.EndpointSubset) int { return slices.CompareFunc(a.Ports, b.Ports, comparePorts) })
	return subsets
}

func sortedCopy[T any](list []T, compare func(a, b T) int) []T {
	list = slices.Clone(list)
	slices.SortFunc(list, compare)
	return list
}

func sameLists(a, b *v1.Endpoints) bool {
	return slices.EqualFunc(sorted(a.Subsets), sorted(b.Subsets), sameSubset)
}

func sameSubset(a, b v1.EndpointSubset) bool { return samePorts(a, b) && sameAddresses(a, b) }

func samePorts(a, b v1.EndpointSubset) bool {
	return slices.CompareFunc(a.Ports, b.Ports, comparePorts) == 0
}

func sameAddresses(a, b v1.EndpointSubset) bool {
	return slices.CompareFunc(a.Addresses, b.Addresses, compareAddresses) == 0 &&
		slices.CompareFunc(a.NotReadyAddresses, b.NotReadyAddresses, compareAddresses) == 0
}

func comparePorts(a, b v1.EndpointPort) int {
	return cmp.Or(
		cmp.Compare(a.Name, b.Name), cmp.Compare(a.Port, b.Port), cmp.Compare(a.Protocol, b.Protocol),
		cmp.Compare(ptr.Deref(a.AppProtocol, ""), ptr.Deref(b.AppProtocol, "")),
	)
}

// compareAddresses ignores the resource version, which older managers put in the reference.
func compareAddresses(a, b v1.EndpointAddress) int {
	if a.IP != b.IP {
		return strings.Compare(a.IP, b.IP)
	}
	x, y := ptr.Deref(a.TargetRef, v1.ObjectReference{}), ptr.Deref(b.TargetRef, v1.ObjectReference{})
	return cmp.Or(
		cmp.Compare(x.UID, y.UID), cmp.Compare(x.Name, y.Name), cmp.Compare(x.Namespace, y.Namespace), cmp.Compare(x.Kind, y.Kind),
		cmp.Compare(a.Hostname, b.Hostname), cmp.Compare(ptr.Deref(a.NodeName, ""), ptr.Deref(b.NodeName, "")),
	)
}
