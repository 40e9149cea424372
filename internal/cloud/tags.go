package cloud

import (
	"context"
	"maps"

	v1 "k8s.io/api/core/v1"

	"github.com/tropopause/tropopause/pkg/cloudprovider"
)

// Tagger sets and removes the tags of Nodes' instances.
type Tagger struct {
	// Label is the key of the Node label that records which tags were set.
	Label string

	cloud  *Cloud
	tagger cloudprovider.InstanceTagger
}

// Tagger reports false if the provider's instances take no tags.
func (c *Cloud) Tagger() (*Tagger, bool) {
	tagger, ok := c.provider.(cloudprovider.InstanceTagger)
	if !ok {
		return nil, false
	}
	return &Tagger{Label: tagger.TaggedLabel(), cloud: c, tagger: tagger}, true
}

// Tag sets tags on a Node's instance.
func (t *Tagger) Tag(ctx context.Context, node *v1.Node, tags map[string]string) error {
	if j := t.cloud.journal; j != nil {
		j.tagInstance(node, tags, false)
		return nil
	}
	return t.cloud.write(ctx, "TagInstance", func(ctx context.Context) error {
		return t.tagger.TagInstance(ctx, node.DeepCopy(), maps.Clone(tags))
	})
}

// Untag removes those of the tags that still have these values.
func (t *Tagger) Untag(ctx context.Context, node *v1.Node, tags map[string]string) error {
	if j := t.cloud.journal; j != nil {
		j.tagInstance(node, tags, true)
		return nil
	}
	return t.cloud.write(ctx, "UntagInstance", func(ctx context.Context) error {
		return t.tagger.UntagInstance(ctx, node.DeepCopy(), maps.Clone(tags))
	})
}
