package account

import (
	"context"
	"errors"
	"fmt"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/tropopause/tropopause/pkg/cloudprovider"
)

// smallestPage is the least that EC2 takes for MaxResults.
const smallestPage int32 = 5

// ErrNoVPC means that EC2 shows nothing of the cluster's VPC.
var ErrNoVPC = errors.New("check the account, and Region and VPC in the cloud config")

// NoVPC is the error for a list of the VPC's security groups that is empty.
func (a *Account) NoVPC() error {
	return fmt.Errorf("AWS lists no security group in %s in %s, though every VPC has one: %w", a.VPC, a.Region, ErrNoVPC)
}

// Locate looks for the VPC by what is in it, since no loop's policy has ec2:DescribeVpcs.
// An instance is proof. Failing that, so is the default security group.
func (a *Account) Locate(ctx context.Context) (cloudprovider.Location, error) {
	location := cloudprovider.Location{Region: a.Region, Facts: []string{"VPC " + a.VPC, "cluster ID " + a.Cluster.ID}}
	inVPC := []ec2types.Filter{Filter("vpc-id", a.VPC)}
	reservation, err := firstOf(ctx, ec2.NewDescribeInstancesPaginator(a.EC2, &ec2.DescribeInstancesInput{Filters: inVPC, MaxResults: new(smallestPage)}),
		func(page *ec2.DescribeInstancesOutput) []ec2types.Reservation { return page.Reservations })
	if reservation != nil {
		return withAccount(location, reservation.OwnerId), nil
	} else if err != nil && !Denied(err) {
		return location, fmt.Errorf("listing instances in %s: %w", a.Region, err)
	}
	group, groupsErr := firstOf(ctx, ec2.NewDescribeSecurityGroupsPaginator(a.EC2, &ec2.DescribeSecurityGroupsInput{Filters: inVPC, MaxResults: new(smallestPage)}),
		func(page *ec2.DescribeSecurityGroupsOutput) []ec2types.SecurityGroup { return page.SecurityGroups })
	switch {
	case group != nil:
		return withAccount(location, group.OwnerId), nil
	case groupsErr == nil:
		return location, a.NoVPC()
	case !Denied(groupsErr):
		return location, fmt.Errorf("listing security groups in %s: %w", a.Region, groupsErr)
	case err != nil:
		return location, fmt.Errorf("listing instances in %s: %w", a.Region, err)
	}
	return location, fmt.Errorf("AWS lists no instance in %s in %s: %w", a.VPC, a.Region, ErrNoVPC)
}

func withAccount(location cloudprovider.Location, id *string) cloudprovider.Location {
	if aws.ToString(id) != "" {
		location.Facts = append([]string{"account " + *id}, location.Facts...)
	}
	return location
}

// firstOf goes past the empty pages that a filter can leave.
func firstOf[Page, Options, Item any](ctx context.Context, pages Paginator[Page, Options], items func(Page) []Item) (*Item, error) {
	for pages.HasMorePages() {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return nil, err
		}
		if found := items(page); len(found) > 0 {
			return &found[0], nil
		}
	}
	return nil, nil
}
