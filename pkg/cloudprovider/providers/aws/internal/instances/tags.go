package instances

import (
	"context"
	"errors"
	"fmt"
	"maps"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	v1 "k8s.io/api/core/v1"
	upstream "k8s.io/cloud-provider"

	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/account"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/providerid"
)

// tagBatch is well below EC2's cap of 1,000, since it advises small batches.
const tagBatch = 200

// tagRequest is one Node's. Tags is a pointer so that the request can be a key.
type tagRequest struct {
	id     string
	tags   *account.Tags
	remove bool
}

// TaggedLabel is the official provider's, so that neither tags again what the other has.
func (n *Nodes) TaggedLabel() string { return "k8s.io/cloud-provider-aws" }

// TagInstance shares a call with those for other Nodes that come at the same time.
func (n *Nodes) TagInstance(ctx context.Context, node *v1.Node, tags map[string]string) error {
	return n.changeTags(ctx, node, tags, false)
}

// UntagInstance is not implemented without its IAM action, which the official policy lacks.
func (n *Nodes) UntagInstance(ctx context.Context, node *v1.Node, tags map[string]string) error {
	if node.Spec.ProviderID == "" {
		return fmt.Errorf("%w: the Node has no provider ID, and its name may have passed to another instance", upstream.NotImplemented)
	}
	err := n.changeTags(ctx, node, tags, true)
	switch {
	case account.Off(err):
		return fmt.Errorf("%w: %w", upstream.NotImplemented, err)
	case errors.Is(err, upstream.InstanceNotFound):
		return nil
	}
	return err
}

func (n *Nodes) changeTags(ctx context.Context, node *v1.Node, tags account.Tags, remove bool) error {
	id, err := n.idToTag(ctx, node)
	// DeleteTags with no tags would remove them all.
	if err != nil || len(tags) == 0 {
		return err
	}
	request := tagRequest{id: id, tags: new(maps.Clone(tags)), remove: remove}
	results, err := n.tagging.Ask(ctx, request)
	if err == nil {
		err = results[request]
	}
	switch {
	case err == nil:
		return nil
	case account.Is(err, "InvalidInstanceID.NotFound"):
		return fmt.Errorf("%w: this account has no instance %s in %s", upstream.InstanceNotFound, id, n.account.Region)
	case account.Is(err, "InvalidID", "InvalidInstanceID.Malformed", "InvalidParameterValue"):
		return account.Invalid("changing the tags of %s: %w", id, err)
	}
	return fmt.Errorf("changing the tags of %s: %w", id, err)
}

func (n *Nodes) idToTag(ctx context.Context, node *v1.Node) (string, error) {
	if node.Spec.ProviderID == "" {
		instance, err := n.instanceNamed(ctx, node.Name)
		if err != nil {
			return "", err
		}
		return instance.ID, nil
	}
	m, err := providerid.Parse(node.Spec.ProviderID)
	if err != nil {
		return "", account.Invalid("%w", err)
	}
	if m.FargateIP != "" {
		return "", fmt.Errorf("%w: a Fargate Node has no instance to tag", upstream.NotImplemented)
	}
	return m.ID, nil
}

func (n *Nodes) serveTags(ctx context.Context, requests []tagRequest) (map[tagRequest]error, error) {
	results := map[tagRequest]error{}
	// Once EC2 has throttled a call, the rest of the round makes none.
	var halt error
	for len(requests) > 0 {
		first := requests[0]
		var batch, rest []tagRequest
		var ids []string
		for _, r := range requests {
			if len(batch) < tagBatch && r.remove == first.remove && maps.Equal(*r.tags, *first.tags) {
				batch, ids = append(batch, r), append(ids, r.id)
			} else {
				rest = append(rest, r)
			}
		}
		requests = rest

		failures, err := map[string]error{}, halt
		if halt == nil {
			ids = distinct(ids)
			err = isolate(ids, failures, func(ids []string) error { return n.writeTags(ctx, ids, *first.tags, first.remove) })
			n.directory.Forget(ids...)
		}
		if throttled(err) {
			halt = err
		}
		for _, r := range batch {
			if results[r] = failures[r.id]; results[r] == nil {
				results[r] = err
			}
		}
	}
	return results, nil
}

func (n *Nodes) writeTags(ctx context.Context, ids []string, tags account.Tags, remove bool) error {
	if !remove {
		_, err := n.account.EC2.CreateTags(ctx, &ec2.CreateTagsInput{Resources: ids, Tags: tags.EC2()})
		return err
	}
	return n.account.Optional(ctx, "ec2:DeleteTags", func(ctx context.Context) error {
		_, err := n.account.EC2.DeleteTags(ctx, &ec2.DeleteTagsInput{Resources: ids, Tags: tags.EC2()})
		return err
	})
}
