package servicecidr

import (
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// ready has no reason, as under the stock loop and on the API server's own ServiceCIDR.
func ready() metav1.Condition {
	return metav1.Condition{Type: networkingv1.ServiceCIDRConditionReady, Status: metav1.ConditionTrue, Message: "Services can get addresses from these ranges."}
}

func inUse() metav1.Condition {
	return metav1.Condition{
		Type: networkingv1.ServiceCIDRConditionReady, Status: metav1.ConditionFalse, Reason: networkingv1.ServiceCIDRReasonTerminating,
		Message: "Some Services have addresses that are in no other ServiceCIDR. Delete those Services, or add a ServiceCIDR that covers them.",
	}
}

// states leaves out the message, which each manager words in its own way.
func states(cidr *networkingv1.ServiceCIDR, wanted metav1.Condition) bool {
	current := meta.FindStatusCondition(cidr.Status.Conditions, wanted.Type)
	return current != nil && current.Status == wanted.Status && current.Reason == wanted.Reason
}
