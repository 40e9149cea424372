package dashboard

import (
	"cmp"
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const conditionBalancerReady = "tropopause.dev/LoadBalancerReady"

func (d *description) addBalancers(services []*v1.Service) {
	for _, s := range services {
		b := balancer{Name: qualified(s.Namespace, s.Name)}
		b.state = d.report("Service", b.Name, s.UID, d.judgeBalancer(s))
		for _, ingress := range s.Status.LoadBalancer.Ingress {
			b.Addresses = append(b.Addresses, cmp.Or(ingress.Hostname, ingress.IP))
		}
		for _, port := range s.Spec.Ports {
			b.Ports = append(b.Ports, fmt.Sprintf("%d/%s", port.Port, port.Protocol))
		}
		d.Balancers = append(d.Balancers, b)
	}
	slices.SortFunc(d.Balancers, func(a, b balancer) int { return cmp.Or(worstFirst(a.Level, b.Level), compareNames(a.Name, b.Name)) })
}

func (d *description) judgeBalancer(s *v1.Service) finding {
	c := meta.FindStatusCondition(s.Status.Conditions, conditionBalancerReady)
	switch {
	case c == nil && (s.Spec.LoadBalancerClass != nil || len(s.Status.LoadBalancer.Ingress) > 0):
		return plain(levelIdle, "Another controller's")
	case s.DeletionTimestamp != nil:
		deleted := s.DeletionTimestamp.Time
		if e := d.lastEvent(s, deleted, reasonBalancerFailed); e != nil {
			return explained(levelError, "Deletion failed", e.Message, deleted)
		}
		return d.underWay("Deleting", deleted, cloudPatience, "The Service is still there. Its finalizers say what it waits for.")
	case c == nil:
		return d.underWay("Pending", s.CreationTimestamp.Time, cloudPatience, "The Service has no address, and no controller has reported on it.")
	case c.Reason == "ReadyWithWarnings":
		return explained(levelWarning, "Ready, with warnings", c.Message, c.LastTransitionTime.Time)
	case c.Status == metav1.ConditionTrue:
		return plain(levelOK, "Ready")
	case c.Reason == "InProgress":
		return d.underWay("In progress", c.LastTransitionTime.Time, cloudPatience, c.Message)
	}
	return explained(levelError, "Failed", c.Message, c.LastTransitionTime.Time)
}
