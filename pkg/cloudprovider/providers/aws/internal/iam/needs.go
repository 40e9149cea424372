package iam

const (
	ec2 = "ec2:"
	// elb covers both balancer APIs.
	elb = "elasticloadbalancing:"
)

var needs = map[Loop][]Need{
	Node: {
		{Action: ec2 + "DescribeAvailabilityZones"},
		{Action: ec2 + "DescribeInstances"},
		{Action: ec2 + "DescribeInstanceTopology", Without: "Nodes get no network topology labels."},
		{Action: ec2 + "DescribeNetworkInterfaces", Without: "Fargate Nodes are not initialised."},
	},
	Tagging: {
		{Action: ec2 + "CreateTags"},
		{Action: ec2 + "DescribeInstances"},
		{Action: ec2 + "DeleteTags", Without: "An instance keeps its tags when its Node is deleted."},
	},
	Route: {
		{Action: ec2 + "CreateRoute"},
		{Action: ec2 + "DeleteRoute"},
		{Action: ec2 + "DescribeInstances"},
		{Action: ec2 + "DescribeRouteTables"},
		{Action: ec2 + "ModifyInstanceAttribute"},
		{Action: ec2 + "ModifyNetworkInterfaceAttribute", Without: "An instance with several interfaces gets no route until its source/destination check is turned off by other means."},
	},
	Service: {
		{Action: ec2 + "AuthorizeSecurityGroupIngress"},
		{Action: ec2 + "CreateSecurityGroup"},
		{Action: ec2 + "CreateTags"},
		{Action: ec2 + "DeleteSecurityGroup"},
		{Action: ec2 + "DescribeAvailabilityZones"},
		{Action: ec2 + "DescribeInstances"},
		{Action: ec2 + "DescribeRouteTables"},
		{Action: ec2 + "DescribeSecurityGroups"},
		{Action: ec2 + "DescribeSubnets"},
		{Action: ec2 + "RevokeSecurityGroupIngress"},

		{Action: elb + "AddTags"},
		{Action: elb + "CreateLoadBalancer"},
		{Action: elb + "DeleteLoadBalancer"},
		{Action: elb + "DescribeLoadBalancerAttributes"},
		{Action: elb + "DescribeLoadBalancers"},
		{Action: elb + "ModifyLoadBalancerAttributes"},
		{Action: "iam:CreateServiceLinkedRole", Implicit: "when the account gets its first balancer"},

		// Classic balancers.
		{Action: elb + "ApplySecurityGroupsToLoadBalancer"},
		{Action: elb + "AttachLoadBalancerToSubnets"},
		{Action: elb + "ConfigureHealthCheck"},
		{Action: elb + "CreateLoadBalancerListeners"},
		{Action: elb + "CreateLoadBalancerPolicy"},
		{Action: elb + "DeleteLoadBalancerListeners"},
		{Action: elb + "DeregisterInstancesFromLoadBalancer"},
		{Action: elb + "DetachLoadBalancerFromSubnets"},
		{Action: elb + "RegisterInstancesWithLoadBalancer"},
		{Action: elb + "SetLoadBalancerPoliciesForBackendServer"},
		{Action: elb + "SetLoadBalancerPoliciesOfListener"},

		// Network balancers.
		{Action: elb + "CreateListener"},
		{Action: elb + "CreateTargetGroup"},
		{Action: elb + "DeleteListener"},
		{Action: elb + "DeleteTargetGroup"},
		{Action: elb + "DeregisterTargets"},
		{Action: elb + "DescribeListeners"},
		{Action: elb + "DescribeTargetGroups"},
		{Action: elb + "DescribeTargetHealth"},
		{Action: elb + "ModifyListener"},
		{Action: elb + "ModifyTargetGroup"},
		{Action: elb + "RegisterTargets"},
		{Action: elb + "SetSecurityGroups"},

		{Action: ec2 + "DeleteTags", Without: "A tag that a Service no longer asks for stays on its security group."},
		{Action: elb + "DescribeTags", Without: "A balancer that has no security group of Tropopause's counts as adopted."},
		{Action: elb + "RemoveTags", Without: "A tag that a Service no longer asks for stays on its balancer."},
		{Action: elb + "SetSubnets", Without: "The subnets of a network balancer cannot be changed."},
		{Action: elb + "SetIpAddressType", Without: "A network balancer cannot be changed to or from dual-stack."},
		{Action: elb + "SetLoadBalancerListenerSSLCertificate", Without: "A classic listener is deleted and made again to change its certificate."},
		{Action: elb + "DescribeTargetGroupAttributes", Without: "The annotation `target-group-attributes` is not applied."},
		{Action: elb + "ModifyTargetGroupAttributes", Without: "The annotation `target-group-attributes` is not applied."},
	},
	Volume: {
		{Action: ec2 + "AttachVolume"},
		{Action: ec2 + "CreateTags"},
		{Action: ec2 + "CreateVolume"},
		{Action: ec2 + "DeleteVolume"},
		{Action: ec2 + "DescribeInstances"},
		{Action: ec2 + "DescribeVolumes"},
		{Action: ec2 + "DetachVolume"},
		{Action: ec2 + "ModifyVolume"},
		{Action: ec2 + "DescribeVolumesModifications", Without: "The progress of an expansion is judged by the size of the volume alone."},
	},
	// These only find orphans. Deleting one takes the actions of the loop that made it.
	Orphan: {
		{Action: ec2 + "DescribeSecurityGroups"},
		{Action: ec2 + "DescribeVolumes"},
		{Action: elb + "DescribeLoadBalancers"},
		{Action: elb + "DescribeTargetGroups"},
		{Action: elb + "DescribeTags", Without: "Reports miss balancers that have no security group of Tropopause's."},
	},
}
