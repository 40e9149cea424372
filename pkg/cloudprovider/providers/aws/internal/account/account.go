// Package account connects to AWS. It owns the SDK's clients, the cluster's identity
// and tags, and the meaning of the API's errors.
package account

import (
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing"
	elbv2 "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
)

// Account is the part of AWS that one cluster lives in. The errors of its clients are
// already those that the loops understand, and read the same for the same cause.
type Account struct {
	EC2     *ec2.Client
	Classic *elb.Client
	Network *elbv2.Client

	Region, VPC string
	// Subnet is the last resort for a balancer. It may be empty.
	Subnet  string
	Cluster Cluster

	extras extras
}
