package balancer

import (
	"context"

	upstream "k8s.io/cloud-provider"

	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/account"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/annotation"
)

// handOff leaves a Service to another controller. A balancer that we made for it keeps
// running, and is marked so that it never counts as an orphan.
func (b *Balancers) handOff(ctx context.Context, r *request) error {
	if err := b.memory.claim(ctx, r.uid, nil); err != nil {
		return err
	}
	p, err := b.planHandOff(ctx, r)
	if err != nil {
		return err
	}
	if err := b.newRun(r.owner).apply(ctx, p); err != nil {
		return err
	}
	b.memory.forget(r.uid)
	return upstream.ImplementedElsewhere
}

func (b *Balancers) planHandOff(ctx context.Context, r *request) (*plan, error) {
	p := &plan{}
	found, err := b.findEither(ctx, annotation.Network, r.name)
	if found == nil {
		return p, err
	}
	pieces, err := b.readPieces(ctx, []*balancer{found}, r.namePrefix())
	for _, part := range pieces {
		if r.marks(part.tags) && part.tags[handedOffTag] != "true" {
			p.addTags(part.taggable, account.Tags{handedOffTag: "true"}, part.tags)
		}
	}
	return p, err
}
