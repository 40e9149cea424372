package service

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	servicehelpers "k8s.io/cloud-provider/service/helpers"
	"k8s.io/utils/ptr"
)

// scope says which Services are this manager's. Its methods take nil too.
type scope struct {
	class     string
	finalizer string
}

// newScope gives each class a finalizer of its own. A stock manager would strip
// the standard one, and a Service loses its class when its type changes.
func newScope(class string) scope {
	if class == "" {
		return scope{finalizer: servicehelpers.LoadBalancerCleanupFinalizer}
	}
	digest := sha256.Sum256([]byte(class))
	return scope{class: class, finalizer: fmt.Sprintf("tropopause.dev/load-balancer-cleanup-%x", digest[:5])}
}

// matches ignores deletion.
func (s scope) matches(service *v1.Service) bool {
	return service != nil && service.Spec.Type == v1.ServiceTypeLoadBalancer && ptr.Deref(service.Spec.LoadBalancerClass, "") == s.class
}

func (s scope) wants(service *v1.Service) bool {
	return s.matches(service) && service.DeletionTimestamp == nil
}

func (s scope) hasFinalizer(service *v1.Service) bool {
	return service != nil && slices.Contains(service.Finalizers, s.finalizer)
}

func (s scope) concerns(service *v1.Service) bool {
	return s.matches(service) || s.hasFinalizer(service)
}

// belongsToAnother is true of a balancer Service of another class.
func (s scope) belongsToAnother(service *v1.Service) bool {
	return service.Spec.Type == v1.ServiceTypeLoadBalancer && !s.matches(service)
}

// owesCleanup judges a Service that is not wanted. The standard finalizer on a live
// Service of another class may be that class's controller's.
func (s scope) owesCleanup(service *v1.Service) bool {
	return s.hasFinalizer(service) && (s.class != "" || !s.belongsToAnother(service) || service.DeletionTimestamp != nil)
}

// sameForBalancer compares all that a provider may build a balancer from.
func sameForBalancer(a, b *v1.Service) bool {
	return a.UID == b.UID &&
		maps.Equal(a.Annotations, b.Annotations) &&
		a.Spec.Type == b.Spec.Type &&
		equality.Semantic.DeepEqual(a.Spec.Ports, b.Spec.Ports) &&
		slices.Equal(a.Spec.LoadBalancerSourceRanges, b.Spec.LoadBalancerSourceRanges) &&
		a.Spec.SessionAffinity == b.Spec.SessionAffinity &&
		equality.Semantic.DeepEqual(a.Spec.SessionAffinityConfig, b.Spec.SessionAffinityConfig) &&
		a.Spec.LoadBalancerIP == b.Spec.LoadBalancerIP &&
		slices.Equal(a.Spec.ExternalIPs, b.Spec.ExternalIPs) &&
		a.Spec.ExternalTrafficPolicy == b.Spec.ExternalTrafficPolicy &&
		a.Spec.HealthCheckNodePort == b.Spec.HealthCheckNodePort &&
		ptr.Equal(a.Spec.AllocateLoadBalancerNodePorts, b.Spec.AllocateLoadBalancerNodePorts) &&
		ptr.Equal(a.Spec.IPFamilyPolicy, b.Spec.IPFamilyPolicy) &&
		slices.Equal(a.Spec.IPFamilies, b.Spec.IPFamilies)
}

// looksSettled is true if some manager finished with the Service and left no complaint.
func looksSettled(service *v1.Service) bool {
	return len(service.Status.LoadBalancer.Ingress) > 0 && !meta.IsStatusConditionFalse(service.Status.Conditions, conditionReady)
}

// withDefaults fills in what the API server would, so that a stored status equals
// the provider's.
func withDefaults(status *v1.LoadBalancerStatus) *v1.LoadBalancerStatus {
	for i := range status.Ingress {
		if ingress := &status.Ingress[i]; ingress.IP != "" && ingress.IPMode == nil {
			ingress.IPMode = new(v1.LoadBalancerIPModeVIP)
		}
	}
	return status
}
