package conformance

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/uuid"
	upstream "k8s.io/cloud-provider"

	"github.com/tropopause/tropopause/pkg/cloudprovider"
)

const gibibyte = 1 << 30

// claim is a request for a disk and, once that is created, the disk.
type claim struct {
	request cloudprovider.VolumeRequest
	disk    cloudprovider.Volume
}

func (s *scene) volumes() cloudprovider.Volumes { return s.provider.(cloudprovider.Volumes) }

func (s *scene) newClaim() *claim {
	s.claims++
	uid := uuid.NewUUID()
	request := cloudprovider.VolumeRequest{
		Name: "pvc-" + string(uid), Claim: types.NamespacedName{Namespace: metav1.NamespaceDefault, Name: fmt.Sprint("data-", s.claims)}, ClaimUID: uid,
		Bytes: 10 * gibibyte, AccessModes: []v1.PersistentVolumeAccessMode{v1.ReadWriteOnce}, Parameters: map[string]string{},
	}
	if zone := s.node(0).Labels[v1.LabelTopologyZone]; zone != "" {
		request.Zones = []string{zone}
	}
	if s.EditVolume != nil {
		s.EditVolume(&request)
	}
	return &claim{request: request}
}

// newDisk returns a claim that has its disk.
func (s *scene) newDisk() *claim {
	c := s.newClaim()
	s.must(s.createVolume(c))
	return c
}

// createVolume answers with the disk's ID.
func (s *scene) createVolume(c *claim) call {
	return call{name: "CreateVolume", effect: creates, arguments: []any{&c.request}, do: func(ctx context.Context) (any, error) {
		disk, err := s.volumes().CreateVolume(ctx, s.ClusterName, c.request)
		if err != nil {
			return nil, err
		} else if disk == nil || disk.ID == "" {
			return nil, errors.New("the provider returned neither a disk nor an error")
		}
		c.disk = *disk
		return disk.ID, nil
	}}
}

func (s *scene) deleteVolume(c *claim) call {
	return call{name: "DeleteVolume", effect: undoes, do: func(ctx context.Context) (any, error) {
		return nil, s.volumes().DeleteVolume(ctx, s.ClusterName, c.disk.ID)
	}}
}

func (s *scene) attachVolume(c *claim, node *v1.Node) call {
	return call{name: "AttachVolume", effect: creates, do: func(ctx context.Context) (any, error) {
		return s.volumes().AttachVolume(ctx, cloudprovider.VolumeAttachment{VolumeID: c.disk.ID, ProviderID: node.Spec.ProviderID})
	}}
}

func (s *scene) detachVolume(c *claim, node *v1.Node) call {
	return call{name: "DetachVolume", effect: undoes, do: func(ctx context.Context) (any, error) {
		return nil, s.volumes().DetachVolume(ctx, cloudprovider.VolumeAttachment{VolumeID: c.disk.ID, ProviderID: node.Spec.ProviderID})
	}}
}

// volumeStory uses one Node for all disks, which so compete for its devices.
func volumeStory(s *scene, _ int) []call {
	c, node := s.newClaim(), s.node(0)
	return []call{s.createVolume(c), s.attachVolume(c, node), s.detachVolume(c, node), s.deleteVolume(c)}
}

// mustRefuse fails unless a call returns an error, and changes nothing.
func (s *scene) mustRefuse(c call, what string) {
	s.mustLeave(c.name+" of "+what, func() {
		if _, err := s.once(c); err == nil {
			failf("%s of %s succeeded", c.name, what)
		}
	})
}

func volumesChecks() capability {
	tale := story(volumeStory)
	return capability{"Volumes", offers[cloudprovider.Volumes], slices.Concat([]check{{
		name: "Request", run: diskFitsTheRequest,
		harm: "A claim would never bind, or its pod could not be placed where the disk is.",
	}, {
		name: "Existing", needs: []hook{contents}, run: existingDiskIsReturned,
		harm: "A claim whose class or Node changes while its disk is made would leak that disk.",
	}, {
		name: "Invalid", needs: []hook{contents},
		harm: "A claim that can never be met would be tried for ever, or would leak a disk that the loop believes was never made.",
		run: func(s *scene) {
			c := s.newClaim()
			c.request.LimitBytes = c.request.Bytes / 2
			s.mustLeave("CreateVolume with a limit below the size", func() {
				if err := s.finalError(s.createVolume(c)); !errors.Is(err, cloudprovider.ErrInvalidRequest) {
					failf("with a limit below the size, CreateVolume returned the error %v; want one that wraps ErrInvalidRequest", err)
				}
			})
		},
	}, {
		name: "InUse", needs: []hook{contents}, run: attachedDiskIsLeft,
		harm: "A disk would be pulled from under a running pod, and its data corrupted or lost.",
	}, {
		name: "MachineDeleted", needs: []hook{deleteMachine},
		harm: "The disk of a deleted machine would never be free for its pod's replacement.",
		run: func(s *scene) {
			c, gone, heir := s.newDisk(), s.node(0), s.node(1)
			s.must(s.attachVolume(c, gone))
			s.terminate(0)
			s.leave(gone)
			s.tell([]call{s.detachVolume(c, gone), s.attachVolume(c, heir)})
		},
	}, {
		name: "Foreign", needs: []hook{contents, addDisk},
		harm: "A PersistentVolume that names any disk, such as etcd's, would get it deleted.",
		run: func(s *scene) {
			s.mustRefuse(s.deleteVolume(&claim{disk: cloudprovider.Volume{ID: s.AddDisk()}}), "an installer's disk")
		},
	}, {
		name: "Neighbour", needs: []hook{contents, neighbour},
		harm: "A cluster that is restored from another's backup would delete the other's disks.",
		run: func(s *scene) {
			other := s.nextDoor()
			s.mustRefuse(s.deleteVolume(other.newDisk()), "another cluster's disk")
		},
	}, tale.arguments(), tale.lagging("disks"),
		tale.laggingDeletion("A claim that is deleted soon after it was made would leak its disk."),
		tale.concurrent("Concurrency", "When several pods start on one Node, a disk would be reported as attached and not be there."),
	}, tale.callChecks("A disk would leak, a pod would wait for a device that never comes, or two machines would be given one disk."), tale.lifeChecks("disks"))}
}

// finalError repeats a call that fails, as the loop would. A new leader may hold a final error
// back until reads would show a disk that the last one made.
func (s *scene) finalError(c call) error {
	for deadline := time.Now().Add(s.Timeout); ; time.Sleep(s.Timeout / 60) {
		_, err := s.try(c)
		if err == nil || errors.Is(err, cloudprovider.ErrInvalidRequest) || time.Now().After(deadline) {
			return err
		}
	}
}

func diskFitsTheRequest(s *scene) {
	c := s.newClaim()
	// Clouds round to whole units, and must round up.
	c.request.Bytes++
	s.must(s.createVolume(c))
	zone, region := s.node(0).Labels[v1.LabelTopologyZone], s.node(0).Labels[v1.LabelTopologyRegion]
	switch disk := c.disk; {
	case s.volumes().VolumeDriver() == "":
		failf("VolumeDriver is empty")
	case disk.Bytes < c.request.Bytes:
		failf("CreateVolume returned a disk of %d bytes for a request of %d", disk.Bytes, c.request.Bytes)
	case len(disk.Zones) > 0 && !slices.Contains(disk.Zones, zone), disk.Region != "" && disk.Region != region:
		failf("CreateVolume returned a disk in %q of region %q, for Nodes that are labelled with zone %q and region %q", disk.Zones, disk.Region, zone, region)
	}
}

func existingDiskIsReturned(s *scene) {
	c := s.newDisk()
	s.restart()
	other := &claim{request: c.request}
	other.request.Bytes, other.request.Zones, other.request.Parameters = 2*c.request.Bytes, []string{"elsewhere"}, map[string]string{"unheard-of": "true"}
	s.mustLeave("CreateVolume for an existing disk's name, with another size, zone and parameters,", func() { s.must(s.createVolume(other)) })
	if other.disk.ID != c.disk.ID || other.disk.Bytes != c.disk.Bytes || !slices.Equal(other.disk.Zones, c.disk.Zones) {
		failf("CreateVolume returned %s, and then %s for the same name with another size, zone and parameters", text(c.disk), text(other.disk))
	}
}

func attachedDiskIsLeft(s *scene) {
	c, holder, other := s.newDisk(), s.node(0), s.node(1)
	s.must(s.attachVolume(c, holder))
	s.restart()
	s.mustRefuse(s.deleteVolume(c), "an attached disk")
	s.mustRefuse(s.attachVolume(c, other), "a disk that another machine has")
	s.mustLeave("DetachVolume from a machine that does not have the disk", func() { s.must(s.detachVolume(c, other)) })
}

// expandVolume asks for a multiple of the first size, and answers with the real size.
func (s *scene) expandVolume(c *claim, times int64) call {
	return call{name: "ExpandVolume", effect: changes, do: func(ctx context.Context) (any, error) {
		return s.provider.(cloudprovider.VolumeExpander).ExpandVolume(ctx, s.ClusterName, cloudprovider.VolumeExpansion{VolumeID: c.disk.ID, Bytes: times * c.disk.Bytes})
	}}
}

func expanderChecks() capability {
	tale := story(func(s *scene, _ int) []call { return []call{s.expandVolume(s.newDisk(), 2)} })
	offered := func(p upstream.Interface) bool {
		return offers[cloudprovider.Volumes](p) && offers[cloudprovider.VolumeExpander](p)
	}
	return capability{"VolumeExpander", offered, append([]check{{
		name: "Growth",
		harm: "A claim would show a size that its disk does not have, or could not grow while its pod runs.",
		run: func(s *scene) {
			c := s.newDisk()
			s.must(s.attachVolume(c, s.node(0)))
			size, want := ask[int64](s, s.expandVolume(c, 2)), 2*c.disk.Bytes
			s.restart()
			if s.must(s.createVolume(c)); size < want || c.disk.Bytes != size {
				failf("asked for %d bytes, ExpandVolume returned %d, and CreateVolume then shows %d", want, size, c.disk.Bytes)
			}
		},
	}, {
		name: "BigEnough", needs: []hook{contents},
		harm: "A disk that an admin has already grown would be shrunk, or its claim would be stuck.",
		run: func(s *scene) {
			c := s.newDisk()
			size := s.must(s.expandVolume(c, 3))
			s.mustLeave("ExpandVolume to less than the disk has", func() { s.mustRepeat(s.expandVolume(c, 2), size, "for a smaller size") })
		},
	}, {
		name: "Idempotence", needs: []hook{contents}, run: tale.idempotence,
		harm: "A disk would grow again, or its claim would be stuck, whenever the loop repeats the call.",
	}}, tale.callChecks("A claim would show a size that its disk does not have, or its expansion would be given up.")...)}
}
