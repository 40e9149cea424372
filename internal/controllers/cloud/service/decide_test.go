package service

import (
	"testing"

	v1 "k8s.io/api/core/v1"
)

// A provider may refuse a value of any of these, and the edit that mends it must not wait for a retry.
func TestAnEditOfOneFieldIsAnotherBalancer(t *testing.T) {
	for field, spec := range map[string]v1.ServiceSpec{
		"ipFamilies":                    {IPFamilies: []v1.IPFamily{v1.IPv6Protocol}},
		"ipFamilyPolicy":                {IPFamilyPolicy: new(v1.IPFamilyPolicyPreferDualStack)},
		"allocateLoadBalancerNodePorts": {AllocateLoadBalancerNodePorts: new(true)},
		"loadBalancerIP":                {LoadBalancerIP: "192.0.2.1"},
		"loadBalancerSourceRanges":      {LoadBalancerSourceRanges: []string{"192.0.2.0/24"}},
	} {
		edited := &v1.Service{Spec: spec}
		if sameForBalancer(&v1.Service{}, edited) || !sameForBalancer(edited.DeepCopy(), edited) {
			t.Errorf("spec.%s is not compared by value", field)
		}
	}
}
