package ebs

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/tropopause/tropopause/pkg/cloudprovider"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/account"
)

// maxTokens bounds the disks that are made for one name. EC2 can accept a creation and
// then drop the disk, as it does for a bad key, and that token is then no use for hours.
const maxTokens = 3

// creation is how far the making of one name's disk has come.
type creation struct {
	// lost counts the tokens whose disks vanished.
	lost int
	// made is true if the next token is known to have made a disk.
	made bool
	// unsure is when a call last ended with no telling whether it made one.
	unsure time.Time
}

type creations struct {
	byName notes[string, creation]
	// began is the time of the first call. An earlier leader's last one came before it.
	began time.Time
	begin sync.Once
}

// token is the same for every manager of the cluster, whatever the request's settings.
func token(cluster account.Cluster, name string, lost int) string {
	return fmt.Sprintf("%x", sha256.Sum256(fmt.Appendf(nil, "%s/%s/%s/%d", Driver, cluster.ID, name, lost)))
}

// CreateVolume finds a disk by its name tag. While reads lag, the client token keeps
// EC2 from making a second.
func (d *Disks) CreateVolume(ctx context.Context, _ string, request cloudprovider.VolumeRequest) (*cloudprovider.Volume, error) {
	d.creations.begin.Do(func() { d.creations.began = d.now() })
	var c creation
	d.creations.byName.use(request.Name, d.now(), func(stored *creation) { c = *stored })
	defer d.creations.byName.use(request.Name, d.now(), func(stored *creation) { *stored = c })

	volume, err := d.findNamed(ctx, request.Name, &c)
	if volume != nil || err != nil {
		return volume, err
	}
	if c.made {
		return nil, d.awaitUnseen(request.Name, &c)
	}
	if err := d.create(ctx, request, &c); err != nil {
		return nil, d.unlessInDoubt(err, c)
	}
	// Only a read can tell a disk that is ready from one that is about to vanish.
	if volume, err = d.findNamed(ctx, request.Name, &c); volume != nil || err != nil {
		return volume, err
	}
	return nil, d.awaitUnseen(request.Name, &c)
}

// findNamed returns neither a disk nor an error if EC2 shows none.
func (d *Disks) findNamed(ctx context.Context, name string, c *creation) (*cloudprovider.Volume, error) {
	disks, err := d.byName.find(ctx, name)
	if disks = slices.DeleteFunc(disks, (*disk).gone); len(disks) == 0 {
		return nil, err
	}
	// If reads once lagged so long that two were made, every call returns the older.
	slices.SortFunc(disks, func(a, b *disk) int { return cmp.Or(a.created.Compare(b.created), cmp.Compare(a.id, b.id)) })
	i := slices.IndexFunc(disks, func(v *disk) bool { return checkMade(d.account.Cluster, v) == nil })
	if i < 0 {
		return nil, fmt.Errorf("the name %s is taken: %w", name, checkMade(d.account.Cluster, disks[0]))
	}
	v := disks[i]
	c.made = true
	d.watches.stop(watch{missing, name, ""})
	switch v.state {
	case ec2types.VolumeStateCreating:
		return nil, later(poll, "disk %s is being created", v.id)
	case ec2types.VolumeStateError:
		// No claim was bound to it, so it holds no data.
		return nil, cmp.Or(d.remove(ctx, v), fmt.Errorf("EC2 failed to create disk %s, so it was deleted", v.id))
	}
	volume := &cloudprovider.Volume{ID: v.id, Bytes: v.gib * gib, Region: d.account.Region}
	if v.zone != "" {
		volume.Zones = []string{v.zone}
	}
	return volume, nil
}

// awaitUnseen waits for a disk that was made and does not show, and in the end gives it up.
func (d *Disks) awaitUnseen(name string, c *creation) error {
	unseen := watch{missing, name, ""}
	if waited := d.watches.elapsed(unseen, d.now()); waited < d.lag {
		return later(poll+waited/10, "EC2 has made a disk for %s, but does not show it yet", name)
	}
	d.watches.stop(unseen)
	c.lost, c.made = c.lost+1, false
	return fmt.Errorf("the disk that EC2 made for %s is gone: %s", name, keyAdvice)
}

const keyAdvice = "if it was to be encrypted, check that the KMS key exists, is enabled and lets the manager's role use it"

// create returns nil if the token has made a disk, now or earlier.
func (d *Disks) create(ctx context.Context, request cloudprovider.VolumeRequest, c *creation) error {
	if c.lost >= maxTokens {
		return account.Invalid("EC2 dropped the disk each of the %d times that it made one: %s, then create the claim again", maxTokens, keyAdvice)
	}
	input, err := planDisk(d.account.Cluster, request)
	if err != nil {
		return err
	}
	input.ClientToken = new(token(d.account.Cluster, request.Name, c.lost))
	for _, zone := range request.Zones {
		input.AvailabilityZone = &zone
		var reply *ec2.CreateVolumeOutput
		if reply, err = d.account.EC2.CreateVolume(ctx, input, once); err == nil && reply.VolumeId == nil {
			err = account.ErrEmptyReply
		}
		if err == nil || account.Is(err, "IdempotentParameterMismatch") {
			c.made = true
			return nil
		}
		if !account.Is(err, "InsufficientVolumeCapacity", "VolumeTypeNotAvailableInZone") {
			break
		}
		err = exhausted(fmt.Errorf("zone %s has no room for a %s disk: %w", zone, input.VolumeType, err))
	}
	if err = invalidIfRefused(err); !final(err) {
		c.unsure = d.now()
	}
	return err
}

// unlessInDoubt takes the finality from a refusal while reads may hide a disk that an
// earlier call made, since a final error promises that there is none.
func (d *Disks) unlessInDoubt(err error, c creation) error {
	if now := d.now(); final(err) && min(now.Sub(d.creations.began), now.Sub(c.unsure)) < d.lag {
		return errors.New(err.Error())
	}
	return err
}
