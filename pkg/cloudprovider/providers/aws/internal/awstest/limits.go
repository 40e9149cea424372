package awstest

import "strings"

const maxFilterValues = 200

// checkLimits refuses a call that names too much.
func checkLimits(r *request, next handler) reply {
	values := 0
	for name := range r.Params {
		if strings.HasPrefix(name, "Filter.") && strings.Contains(name, ".Value.") {
			values++
		}
	}
	if values > maxFilterValues {
		return r.fail("FilterLimitExceeded", "The filters have %d values, and may have %d.", values, maxFilterValues)
	}
	limit, ok := map[string]struct {
		list string
		most int
		code string
	}{
		"ec2:DescribeInstanceTopology": {"InstanceId.%d", 100, "InvalidParameterValue"},
		"ec2:CreateTags":               {"ResourceId.%d", 1000, "InvalidParameterValue"},
		"elb:DescribeTags":             {"LoadBalancerNames.member.%d", 20, "ValidationError"},
		"elbv2:DescribeTags":           {"ResourceArns.member.%d", 20, "ValidationError"},
		"elbv2:DescribeLoadBalancers":  {"LoadBalancerArns.member.%d", 20, "ValidationError"},
	}[r.Action]
	if ok && len(r.list(limit.list)) > limit.most {
		return r.fail(limit.code, "At most %d resources may be named.", limit.most)
	}
	return next(r)
}
