package disks

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"github.com/tropopause/tropopause/pkg/cloudprovider"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/azuretest"
	"github.com/tropopause/tropopause/test/armsim"
)

func TestFailingEachCallOfADisksLifeLeavesNothing(t *testing.T) {
	t.Parallel()
	for kind, add := range map[string]func(*scene) azuretest.Machine{
		"VM":       func(s *scene) azuretest.Machine { return s.AddVM("web") },
		"instance": func(s *scene) azuretest.Machine { return s.AddUniformSet("pool", 1).Machines[0] },
	} {
		t.Run(kind, func(t *testing.T) {
			azuretest.FailEachCall(t, func(t *testing.T, c *azuretest.Trial) {
				s := sceneIn(t, c.Cloud)
				m := add(s)
				s.attachByHand(s.theirs("official"), m, 0)
				before := c.Snapshot()
				c.Manager(s.use)

				var volume *cloudprovider.Volume
				var device map[string]string
				c.Do(func(ctx context.Context) (err error) {
					volume, err = s.disks.CreateVolume(ctx, testCluster.name, claim("a"))
					return err
				})
				attachment := cloudprovider.VolumeAttachment{VolumeID: volume.ID, ProviderID: m.ProviderID()}
				c.Do(func(ctx context.Context) (err error) { device, err = s.disks.AttachVolume(ctx, attachment); return err })
				same(t, "the LUN and the disk's state", []string{device["LUN"], armsim.Text(s.Get(volume.ID), "properties.diskState")}, []string{"1", "Attached"})
				c.Do(func(ctx context.Context) error {
					_, err := s.disks.ExpandVolume(ctx, testCluster.name, cloudprovider.VolumeExpansion{VolumeID: volume.ID, Bytes: 20 * gib})
					return err
				})
				same(t, "the real size", fmt.Sprint(armsim.At(s.Get(volume.ID), "properties.diskSizeBytes")), fmt.Sprint(int64(20*gib)))
				c.Do(func(ctx context.Context) error { return s.disks.DetachVolume(ctx, attachment) })
				same(t, "the holder", s.holder(volume.ID), "")
				c.Do(func(ctx context.Context) error { return s.disks.RetainVolume(ctx, testCluster.name, volume.ID) })
				same(t, "the mark", s.Get(volume.ID)["tags"].(armsim.Object)[retainedTag], any("true"))
				c.Do(func(ctx context.Context) error { return s.disks.DeleteVolume(ctx, testCluster.name, volume.ID) })
				c.WantUnchanged(before)
			})
		})
	}
}

// The loop asks for an abandoned claim's disk again, and takes a final error to mean that there is none.
func TestFailingEachCallForAClaimThatGoesWithItsClassLeavesNothing(t *testing.T) {
	t.Parallel()
	azuretest.FailEachCall(t, func(t *testing.T, c *azuretest.Trial) {
		s := sceneIn(t, c.Cloud)
		s.AddGroup("data")
		before := c.Snapshot()
		c.Manager(s.use)
		_ = c.Try(func(ctx context.Context) error {
			_, err := s.disks.CreateVolume(ctx, testCluster.name, claim("a", "resourceGroup", "data"))
			return err
		})
		c.Do(func(ctx context.Context) error {
			volume, err := s.disks.CreateVolume(ctx, testCluster.name, claim("a"))
			if errors.Is(err, cloudprovider.ErrInvalidRequest) || errors.Is(err, cloudprovider.ErrExhausted) {
				return nil
			} else if err != nil {
				return err
			}
			return s.disks.DeleteVolume(ctx, testCluster.name, volume.ID)
		})
		c.WantUnchanged(before)
	})
}

func TestFailingEachCallOfAnAttachThatIsCalledOffLeavesNothing(t *testing.T) {
	t.Parallel()
	azuretest.FailEachCall(t, func(t *testing.T, c *azuretest.Trial) {
		s := sceneIn(t, c.Cloud)
		attachment := cloudprovider.VolumeAttachment{VolumeID: s.theirs("data"), ProviderID: s.AddVM("web").ProviderID()}
		before := c.Snapshot()
		c.Manager(s.use)
		_ = c.Try(func(ctx context.Context) error { _, err := s.disks.AttachVolume(ctx, attachment); return err })
		c.Do(func(ctx context.Context) error { return s.disks.DetachVolume(ctx, attachment) })
		c.WantUnchanged(before)
	})
}
