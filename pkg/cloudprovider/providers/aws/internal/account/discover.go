package account

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/feature/ec2/imds"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/retry"
	"k8s.io/klog/v2"

	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/config"
)

func undiscovered(err error, keys ...string) error {
	return fmt.Errorf("set %s under [Global] in the cloud config, since discovery failed: %w", strings.Join(keys, " and "), err)
}

// missingKeys names those that would make the look-up of the manager's instance needless.
func missingKeys(vpc, clusterID string) []string {
	var missing []string
	if vpc == "" {
		missing = append(missing, "VPC")
	}
	if clusterID == "" {
		missing = append(missing, "KubernetesClusterID")
	}
	return missing
}

func discoverRegion(ctx context.Context, metadata *imds.Client, settings config.Settings) (string, error) {
	reply, err := metadata.GetRegion(ctx, nil)
	if err != nil {
		// The other keys would fail next, so one restart can mend all.
		keys := append([]string{"Region"}, missingKeys(settings.VPC, settings.ClusterID)...)
		return "", undiscovered(fmt.Errorf("asking instance metadata: %w", err), keys...)
	}
	return reply.Region, nil
}

// discover fills in the VPC and the cluster ID from the instance that the manager runs on.
func (a *Account) discover(ctx context.Context, metadata *imds.Client) error {
	missing := missingKeys(a.VPC, a.Cluster.ID)
	if len(missing) == 0 {
		return nil
	}
	self, err := a.ownInstance(ctx, metadata)
	if err != nil {
		return undiscovered(err, missing...)
	}
	id := aws.ToString(self.InstanceId)

	// Without a cluster ID the official manager ignores VPC, so a working file can hold a stale one.
	if vpc := aws.ToString(self.VpcId); vpc != "" && vpc != a.VPC {
		if a.VPC != "" {
			klog.FromContext(ctx).Info("Ignoring VPC and SubnetID in the cloud config, since the manager's instance is in another VPC; "+
				"set KubernetesClusterID too if they are meant", "configured", a.VPC, "used", vpc)
			a.Subnet = ""
		}
		a.VPC = vpc
	}
	if a.VPC == "" {
		return undiscovered(fmt.Errorf("instance %s is in no VPC", id), "VPC")
	}
	a.Subnet = cmp.Or(a.Subnet, aws.ToString(self.SubnetId))

	if a.Cluster.ID == "" {
		if a.Cluster, err = clusterOf(TagsOf(self.Tags)); err != nil {
			return undiscovered(fmt.Errorf("instance %s %w", id, err), "KubernetesClusterID")
		}
	}
	return nil
}

func (a *Account) ownInstance(ctx context.Context, metadata *imds.Client) (ec2types.Instance, error) {
	id, err := ownInstanceID(ctx, metadata)
	if err != nil {
		return ec2types.Instance{}, fmt.Errorf("asking instance metadata: %w", err)
	}
	// No loop runs yet that would try again after throttling.
	var reply *ec2.DescribeInstancesOutput
	err = retry.OnError(wait.Backoff{Duration: time.Second, Factor: 2, Jitter: 0.2, Steps: 5}, func(err error) bool { return kindOf(err) == throttled }, func() (err error) {
		reply, err = a.EC2.DescribeInstances(ctx, &ec2.DescribeInstancesInput{InstanceIds: []string{id}})
		return err
	})
	if err != nil {
		return ec2types.Instance{}, fmt.Errorf("describing the manager's instance %s in %s: %w", id, a.Region, err)
	}
	for _, reservation := range reply.Reservations {
		for _, instance := range reservation.Instances {
			if aws.ToString(instance.InstanceId) == id {
				return instance, nil
			}
		}
	}
	return ec2types.Instance{}, fmt.Errorf("the manager's instance %s is not in this account in %s", id, a.Region)
}

func ownInstanceID(ctx context.Context, metadata *imds.Client) (string, error) {
	reply, err := metadata.GetMetadata(ctx, &imds.GetMetadataInput{Path: "instance-id"})
	if err != nil {
		return "", err
	}
	defer reply.Content.Close()
	const longestID = 64
	text, err := io.ReadAll(io.LimitReader(reply.Content, longestID))
	if err != nil {
		return "", err
	}
	id := strings.TrimSpace(string(text))
	if !strings.HasPrefix(id, "i-") {
		return "", errors.New("the reply is no instance ID")
	}
	return id, nil
}

// clusterOf finds the one cluster that tags name. Its error continues a sentence about their instance.
func clusterOf(tags Tags) (Cluster, error) {
	var ids []string
	for _, key := range tags.Keys() {
		if id, ok := strings.CutPrefix(key, ClusterTagPrefix); ok && id != "" {
			ids = append(ids, id)
		}
	}
	legacy := tags[LegacyClusterTag]
	if legacy != "" && !slices.Contains(ids, legacy) {
		ids = append(ids, legacy)
	}
	switch len(ids) {
	case 0:
		return Cluster{}, fmt.Errorf("has no tag %s<id> or %s", ClusterTagPrefix, LegacyClusterTag)
	case 1:
		return Cluster{ID: ids[0], Legacy: legacy != ""}, nil
	}
	return Cluster{}, fmt.Errorf("is tagged for several clusters: %q", ids)
}
