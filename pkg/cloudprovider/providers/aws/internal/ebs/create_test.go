package ebs

import (
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tropopause/tropopause/pkg/cloudprovider"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/account"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/awstest"
)

const createCall = "ec2:CreateVolume"

func TestADiskHasItsClassSettingsAndOurTagsFromOneCall(t *testing.T) {
	r := newRig(t)
	request := r.claim("db", "IOPS: 4000", "throughput: 250", "kmsKeyId: alias/shop", "tagSpecification_1: team={{ .PVCNamespace | toUpper }}")
	request.Bytes, request.Zones = 9*gib+1, r.Zones[1:]
	volume := must(r.disks.CreateVolume(t.Context(), "", request))(t)
	equal(t, "the volume", &cloudprovider.Volume{ID: volume.ID, Bytes: 10 * gib, Region: r.Region, Zones: r.Zones[1:2]}, volume)
	r.writes(createCall)

	v := r.volume(volume.ID)
	equal(t, "settings", []any{ec2types.VolumeTypeGp3, int32(4000), int32(250), true, "alias/shop"}, []any{v.VolumeType, *v.Iops, *v.Throughput, *v.Encrypted, *v.KmsKeyId})
	equal(t, "tags", account.Tags{
		"kubernetes.io/cluster/demo": "owned", "tropopause.dev/cluster-uid": "uid-1", "tropopause.dev/driver": "ebs.tropopause.dev",
		"tropopause.dev/volume": "pvc-db", "tropopause.dev/claim": "shop/db", "tropopause.dev/claim-uid": "db",
		"kubernetes.io/created-for/pv/name": "pvc-db", "kubernetes.io/created-for/pvc/name": "db", "kubernetes.io/created-for/pvc/namespace": "shop",
		"Name": "demo-dynamic-pvc-db", "team": "SHOP",
	}, withoutLegacyTag(account.TagsOf(v.Tags)))
}

func withoutLegacyTag(tags account.Tags) account.Tags {
	delete(tags, account.LegacyClusterTag)
	return tags
}

func TestACreationIsFoundAgainWhileReadsLagWhateverIsAskedNow(t *testing.T) {
	for name, change := range map[string]func(*rig, *cloudprovider.VolumeRequest){
		"the same":        func(*rig, *cloudprovider.VolumeRequest) {},
		"another zone":    func(r *rig, request *cloudprovider.VolumeRequest) { request.Zones = r.Zones[1:] },
		"another type":    func(_ *rig, request *cloudprovider.VolumeRequest) { request.Parameters["type"] = "gp2" },
		"a bad parameter": func(_ *rig, request *cloudprovider.VolumeRequest) { request.Parameters["type"] = "gp9" },
		"a full quota":    func(r *rig, _ *cloudprovider.VolumeRequest) { r.refuse(createCall, "VolumeLimitExceeded") },
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			// The manager is not new, so only the lost reply can make it doubt.
			ends(t, r.create(r.claim("other", "type: gp9")), fails)
			r.pass(readLag)
			r.Lag(true)
			r.Inject(func(call awstest.Call) *awstest.Fault {
				if call.Mutates() {
					return &awstest.Fault{After: true}
				}
				return nil
			})
			request := r.claim("db")
			ends(t, r.create(request), fails)
			r.Inject(nil)

			change(r, &request)
			for range 2 {
				for range 2 {
					if err := r.create(request); err == nil || final(err) {
						t.Fatalf("with the disk unseen, the answer is %v", err)
					}
					r.pass(readLag / 4)
				}
				r.restart()
			}
			r.Lag(false)
			r.TakeCalls()
			volume := must(r.disks.CreateVolume(t.Context(), "", request))(t)
			equal(t, "zones", r.Zones[:1], volume.Zones)
			equal(t, "disks", 1, len(r.volumes()))
			r.writes()
		})
	}
}

func TestABadRequestWritesNothingAndIsFinalOnceNoDiskCanBeHidden(t *testing.T) {
	r := newRig(t)
	request := r.claim("db", "troughput: 200")
	ends(t, r.create(request), fails, `did you mean "throughput"?`)
	r.pass(readLag)
	ends(t, r.create(request), invalid, `did you mean "throughput"?`)
	r.writes()

	for code, want := range map[string]string{
		"VolumeLimitExceeded": noRoom, "MaxIOPSLimitExceeded": noRoom, "InvalidParameterValue": invalid, "UnauthorizedOperation": invalid,
	} {
		r.refuse(createCall, code)
		ends(t, r.create(r.claim("db")), want, code)
	}
}

func TestAFullZoneGivesWayToTheNext(t *testing.T) {
	r := newRig(t)
	r.Inject(func(call awstest.Call) *awstest.Fault {
		if call.Params.Get("AvailabilityZone") == r.Zones[0] {
			return &awstest.Fault{Code: "InsufficientVolumeCapacity"}
		}
		return nil
	})
	request := r.claim("db")
	ends(t, r.create(request), fails, r.Zones[0])
	r.pass(readLag)
	ends(t, r.create(request), noRoom, r.Zones[0])
	request.Zones = r.Zones
	equal(t, "zones", r.Zones[1:2], must(r.disks.CreateVolume(t.Context(), "", request))(t).Zones)
}

func TestDisksThatVanishAreMadeOnlySoManyTimes(t *testing.T) {
	r := newRig(t)
	vanished := 0
	r.Inject(func(awstest.Call) *awstest.Fault {
		for _, v := range r.volumes() {
			vanished++
			if _, err := r.EC2.DeleteVolume(t.Context(), &ec2.DeleteVolumeInput{VolumeId: v.VolumeId}); err != nil {
				t.Error(err)
			}
		}
		return nil
	})
	create := func() error { return r.create(r.claim("db", "kmsKeyId: alias/none")) }
	for range 2 {
		for range maxTokens {
			ends(t, r.await(create), fails, "is gone", "KMS key")
		}
		ends(t, create(), invalid, "KMS key", "create the claim again")
		equal(t, "disks made", maxTokens, vanished)
		r.restart()
	}
}

func TestADiskIsReturnedOnlyOnceItIsReady(t *testing.T) {
	r := newRig(t)
	r.show("<status>available<", "<status>creating<")
	ends(t, r.create(r.claim("db")), waits)
	r.pass(10 * readLag)
	ends(t, r.create(r.claim("db")), waits)
	first := *r.volumes()[0].VolumeId
	ends(t, r.delete(first), waits)
	r.writes(createCall)

	r.show("<status>available<", "<status>error<")
	ends(t, r.create(r.claim("db")), fails, first)
	r.showTruth()
	ends(t, r.await(func() error { return r.create(r.claim("db")) }), fails, "is gone")
	second := r.made("db")
	r.writes("ec2:DeleteVolume", createCall)
	equal(t, "disks", []any{1, false}, []any{len(r.volumes()), first == second})
}

func TestADiskThatReadsDoNotShowYetIsNotTakenForGone(t *testing.T) {
	r := newRig(t)
	r.Lag(true)
	ends(t, r.create(r.claim("db")), waits)
	id := *r.volumes()[0].VolumeId
	for range 2 {
		ends(t, r.delete(id), waits)
		r.pass(readLag / 3)
		ends(t, r.disks.RetainVolume(t.Context(), "", id), waits)
		r.restart()
	}
	r.Lag(false)
	succeeds(t, r.delete(id))
	succeeds(t, r.delete(id))
	equal(t, "disks", 0, len(r.volumes()))

	r.restart()
	ends(t, r.delete(id), waits)
	r.pass(readLag)
	succeeds(t, r.delete(id))
	r.writes(createCall, "ec2:DeleteVolume")
}

func TestAnAdminsDiskIsUsedButNeverTaggedOrDeleted(t *testing.T) {
	r := newRig(t)
	node := r.Launch(1)[0]
	for _, tags := range []account.Tags{
		nil,
		{"kubernetes.io/cluster/demo": "owned"},
		{"kubernetes.io/cluster/demo": "owned", "CSIVolumeName": "pvc-db", "ebs.csi.aws.com/cluster": "true", volumeNameTag: "pvc-db"},
	} {
		id := r.madeByAdmin(tags)
		must(r.attach(id, node))(t)
		succeeds(t, r.detach(id, node))
		succeeds(t, r.disks.RetainVolume(t.Context(), "", id))
		ends(t, r.delete(id), invalid, "lacks the tags", "Retain")
		r.writes("ec2:AttachVolume", "ec2:DetachVolume")
		equal(t, "tags", tags, account.TagsOf(r.volume(id).Tags))
	}
	equal(t, "owned", nil, must(r.disks.ListOwnedVolumes(t.Context()))(t))
}

func TestTheDiskOfAnotherClusterIsLeftAloneEvenIfThatHasOurID(t *testing.T) {
	r := newRig(t)
	node, namesake, stranger := r.Launch(1)[0], r.connect("uid-2"), r.connect("")
	stranger.account.Cluster.ID = "other"
	for name, other := range map[string]*Disks{"namesake": namesake, "stranger": stranger} {
		request := r.claim(name)
		id := must(other.CreateVolume(t.Context(), "", request))(t).ID
		r.TakeCalls()
		ends(t, r.create(request), invalid, "another cluster's")
		ends(t, errOf(r.attach(id, node)), invalid, "another cluster's")
		succeeds(t, r.detach(id, node))
		ends(t, r.expand(id, 20), invalid, "another cluster's")
		ends(t, r.delete(id), invalid, "another cluster's")
		succeeds(t, r.disks.RetainVolume(t.Context(), "", id))
		r.writes()

		must(other.AttachVolume(t.Context(), cloudprovider.VolumeAttachment{VolumeID: id, ProviderID: node.ProviderID}))(t)
		ends(t, r.detach(id, node), invalid, "another cluster's")
		equal(t, "the holder", node.ID, r.holder(id))
	}
	equal(t, "owned", nil, must(r.disks.ListOwnedVolumes(t.Context()))(t))

	// A manager that does not know its cluster's UID cannot tell the two apart.
	id := r.made("db")
	ends(t, r.connect("").DeleteVolume(t.Context(), "", id), fails, "kube-system")
}

// A backup tool gives the disk that it restores the tags of the original.
func TestACopyOfOurDiskIsUsedButNeverListedOrDeleted(t *testing.T) {
	r := newRig(t)
	id := r.made("db")
	for _, origin := range []string{"<snapshotId>snap-1</snapshotId>", "<sourceVolumeId>vol-1</sourceVolumeId>"} {
		r.TakeCalls()
		r.show(`<snapshotId ?/>|<snapshotId></snapshotId>|</size>`, "${0}"+origin)
		equal(t, "owned", nil, must(r.disks.ListOwnedVolumes(t.Context()))(t))
		ends(t, r.delete(id), invalid, "is a copy", "Retain")
		succeeds(t, r.expand(id, 10))
		r.writes()
	}
}

func TestOwnedDisksAreListedWithTheirClaimsHoldersAndMarks(t *testing.T) {
	r := newRig(t)
	r.PageSize(1)
	node, long := r.Launch(1)[0], r.claim("long")
	long.Claim = types.NamespacedName{Namespace: strings.Repeat("n", 63), Name: strings.Repeat("c", 253)}
	attached, kept := r.made("db"), must(r.disks.CreateVolume(t.Context(), "", long))(t).ID
	must(r.attach(attached, node))(t)
	r.TakeCalls()

	r.Inject(func(call awstest.Call) *awstest.Fault {
		if call.Mutates() {
			return &awstest.Fault{Empty: true}
		}
		return nil
	})
	ends(t, r.disks.RetainVolume(t.Context(), "", kept), waits)
	r.Inject(nil)
	for range 2 {
		succeeds(t, r.disks.RetainVolume(t.Context(), "", kept))
	}
	r.writes("ec2:CreateTags", "ec2:CreateTags")

	listed := map[string]cloudprovider.Owned{}
	for _, owned := range must(r.disks.ListOwnedVolumes(t.Context()))(t) {
		equal(t, "the time of creation", *r.volume(owned.ID).CreateTime, owned.Created)
		equal(t, "the proof", "the tags tropopause.dev/cluster-uid, tropopause.dev/driver and tropopause.dev/claim-uid", owned.Proof)
		owned.Created, owned.Proof = time.Time{}, ""
		listed[owned.ID] = owned
	}
	equal(t, "owned", map[string]cloudprovider.Owned{
		attached: {Kind: cloudprovider.OwnedVolume, ID: attached, Owner: r.claim("db").Claim, OwnerUID: "db", AttachedTo: []string{node.ProviderID}},
		kept:     {Kind: cloudprovider.OwnedVolume, ID: kept, Owner: long.Claim, OwnerUID: "long", Retained: true},
	}, listed)
	equal(t, "the length of the claim tag", maxTagValue, len(account.TagsOf(r.volume(kept).Tags)[claimTag]))
}
