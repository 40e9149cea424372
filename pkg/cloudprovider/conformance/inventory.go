package conformance

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/uuid"

	"github.com/tropopause/tropopause/pkg/cloudprovider"
)

func (s *scene) inventory() cloudprovider.Inventory { return s.provider.(cloudprovider.Inventory) }

func (s *scene) listOwned() call {
	return read("ListOwned", func(ctx context.Context) (any, error) {
		owned, err := s.inventory().ListOwned(ctx, s.ClusterName)
		return slices.SortedFunc(slices.Values(owned), func(a, b cloudprovider.Owned) int {
			return cmp.Or(cmp.Compare(a.OwnerUID, b.OwnerUID), cmp.Compare(a.ID, b.ID))
		}), err
	})
}

func (s *scene) owned() []cloudprovider.Owned { return ask[[]cloudprovider.Owned](s, s.listOwned()) }

func (s *scene) retainVolume(c *claim) call {
	return call{name: "RetainVolume", effect: changes, do: func(ctx context.Context) (any, error) {
		return nil, s.inventory().RetainVolume(ctx, s.ClusterName, c.disk.ID)
	}}
}

// furnish makes a balancer and a disk. Either is nil if the provider has no such thing.
func (s *scene) furnish() (service *v1.Service, disk *claim) {
	if hasBalancers(s.provider) {
		service = s.newService()
		s.must(s.ensureBalancer(service, s.nodes(1)))
	}
	if offers[cloudprovider.Volumes](s.provider) {
		disk = s.newDisk()
	}
	return service, disk
}

func inventoryStory(s *scene, _ int) []call {
	if _, disk := s.furnish(); disk != nil {
		return []call{s.listOwned(), s.retainVolume(disk)}
	}
	return []call{s.listOwned()}
}

func inventoryChecks() capability {
	tale, hasVolumes := story(inventoryStory), offers[cloudprovider.Volumes]
	lagging := story(balancerStory).laggingDeletion("A Service that is deleted soon after it was made would leak its balancer.")
	lagging.applies = hasBalancers
	return capability{"Inventory", offers[cloudprovider.Inventory], append([]check{{
		name: "Balancers", applies: hasBalancers, run: balancerIsOwned,
		harm: "A balancer in use would be taken for an orphan, or a real orphan would never be reported.",
	}, {
		name: "Disks", applies: hasVolumes, run: diskIsOwned,
		harm: "A disk in use would be taken for an orphan or for detached, or a real orphan would never be reported.",
	}, {
		name: "Complete", run: everythingIsOwned,
		harm: "Some orphans would never be reported, and a teardown would leave them running and billed.",
	}, {
		name: "Abandoned", applies: hasBalancers, needs: []hook{contents, intercept}, run: halfMadeBalancerIsOwned,
		harm: "A Service that is forced away before its balancer is ready would leave pieces that no orphan report shows.",
	}, {
		name: "Retained", applies: hasVolumes,
		harm: "A disk that an admin chose to keep would be deleted as an orphan.",
		run: func(s *scene) {
			c := s.newDisk()
			s.tell([]call{s.retainVolume(c), s.retainVolume(c)})
			s.restart()
			if owned := s.owned(); slices.ContainsFunc(owned, func(o cloudprovider.Owned) bool { return o.ID == c.disk.ID && !o.Retained }) {
				failf("after RetainVolume, ListOwned shows %s", text(owned))
			}
		},
	}, {
		name: "Foreign",
		harm: "An installer's resources, or those of another cluster with the same name, would be deleted as orphans.",
		run: func(s *scene) {
			if owned := s.owned(); len(owned) > 0 {
				failf("before anything was made, ListOwned shows %s", text(owned))
			}
			s.furnish()
			s.uid = uuid.NewUUID()
			s.restart()
			if owned := s.owned(); len(owned) > 0 {
				failf("for a cluster with the same name and another UID, ListOwned shows %s", text(owned))
			}
		},
	}, {
		name: "Orphan", applies: hasBalancers, needs: []hook{contents}, run: orphanIsDeletedByUID,
		harm: "An orphan could never be deleted, or deleting it would take the balancer of a newer Service with the same name.",
	}, lagging, tale.readOnly()}, tale.callChecks("Orphans would be hidden, or a disk that should be kept would lack its mark and be deleted.")...)}
}

// mustOwnOnly compares the inventory with the one entry that it should have.
func (s *scene) mustOwnOnly(when string, want cloudprovider.Owned) {
	owned := s.owned()
	if len(owned) == 0 {
		failf("%s, ListOwned shows nothing", when)
	}
	for _, got := range owned {
		if got.Kind != want.Kind || got.Owner != want.Owner || got.OwnerUID != want.OwnerUID || got.ID != cmp.Or(want.ID, got.ID) || got.ID == "" ||
			got.Retained || !slices.Equal(got.AttachedTo, want.AttachedTo) {
			failf("%s, ListOwned shows %s\nwant %s", when, text(got), text(want))
		}
	}
}

func (s *scene) mustOwnNothing(after string) {
	if owned := s.owned(); len(owned) > 0 {
		failf("after %s, ListOwned still shows %s", after, text(owned))
	}
}

func balancerIsOwned(s *scene) {
	service := s.newService()
	s.must(s.ensureBalancer(service, s.nodes(1)))
	s.restart()
	s.mustOwnOnly("after EnsureLoadBalancer", cloudprovider.Owned{
		Kind: cloudprovider.OwnedLoadBalancer, Owner: types.NamespacedName{Namespace: service.Namespace, Name: service.Name}, OwnerUID: service.UID,
	})
	s.must(s.deleteBalancer(service))
	s.mustOwnNothing("EnsureLoadBalancerDeleted")
}

func diskIsOwned(s *scene) {
	c, node := s.newDisk(), s.node(0)
	s.restart()
	want := cloudprovider.Owned{Kind: cloudprovider.OwnedVolume, ID: c.disk.ID, Owner: c.request.Claim, OwnerUID: c.request.ClaimUID}
	s.mustOwnOnly("after CreateVolume", want)
	s.must(s.attachVolume(c, node))
	want.AttachedTo = []string{node.Spec.ProviderID}
	s.mustOwnOnly("after AttachVolume", want)
	s.tell([]call{s.detachVolume(c, node), s.deleteVolume(c)})
	s.mustOwnNothing("DeleteVolume")
}

// everythingIsOwned makes several of each kind, so that they share a list and may share a balancer.
func everythingIsOwned(s *scene) {
	made := map[types.UID]string{}
	for range 3 {
		service, disk := s.furnish()
		if service != nil {
			made[service.UID] = "the balancer of Service " + service.Name
		}
		if disk != nil {
			made[disk.request.ClaimUID] = "the disk of claim " + disk.request.Claim.Name
		}
	}
	s.restart()
	for _, o := range s.owned() {
		delete(made, o.OwnerUID)
	}
	if len(made) > 0 {
		failf("ListOwned leaves out %s", strings.Join(slices.Sorted(maps.Values(made)), ", and "))
	}
}

func halfMadeBalancerIsOwned(s *scene) {
	s.abandonAtEveryWrite("ListOwned", func(service *v1.Service) {
		if slices.ContainsFunc(s.owned(), func(o cloudprovider.Owned) bool { return o.OwnerUID == service.UID }) {
			s.must(s.deleteBalancer(bare(service)))
		}
	})
}

func orphanIsDeletedByUID(s *scene) {
	service, nodes := s.newService(), s.nodes(1)
	before := s.snapshot()
	s.must(s.ensureBalancer(service, nodes))
	s.restart()
	namesake := bare(service)
	namesake.UID = uuid.NewUUID()
	s.mustLeave("EnsureLoadBalancerDeleted for a Service with the same name and another UID", func() { s.must(s.deleteBalancer(namesake)) })
	s.must(s.deleteBalancer(bare(service)))
	s.mustHold(before, "after EnsureLoadBalancerDeleted for a Service with only a namespace, name and UID, the cloud is not as it was at the start")
}
