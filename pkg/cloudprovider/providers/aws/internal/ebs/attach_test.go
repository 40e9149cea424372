package ebs

import (
	"errors"
	"fmt"
	"sync"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"k8s.io/apimachinery/pkg/util/sets"
	upstream "k8s.io/cloud-provider"

	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/awstest"
)

const attachCall, detachCall = "ec2:AttachVolume", "ec2:DetachVolume"

// attachedRig has one disk, attached to the first of two instances.
func attachedRig(t *testing.T, cloud *awstest.Cloud) (r *rig, id string, nodes []awstest.Instance) {
	r = rigOn(t, cloud)
	id, nodes = r.made("db"), r.Launch(2)
	equal(t, "the device", "/dev/xvdaa", must(r.attach(id, nodes[0]))(t))
	r.TakeCalls()
	return r, id, nodes
}

// Plain moto would move the disk, or detach it from whichever instance has it.
func TestADiskIsNeverTakenFromItsInstance(t *testing.T) {
	r, id, nodes := attachedRig(t, awstest.NewPlain(t))
	r.restart()
	ends(t, errOf(r.attach(id, nodes[1])), fails, nodes[0].ID, "never taken")
	succeeds(t, r.detach(id, nodes[1]))
	ends(t, r.delete(id), fails, nodes[0].ID)
	for _, form := range []string{"aws:////", "aws:///", ""} {
		equal(t, "the device", "/dev/xvdaa", must(r.attach(id, awstest.Instance{ProviderID: form + nodes[0].ID}))(t))
	}
	r.writes()
}

func TestAnAttachThatCannotWorkIsRefusedWithoutAWrite(t *testing.T) {
	r := newRig(t)
	id, near := r.made("db"), r.Launch(1)[0]
	far := r.Launch(1, func(input *ec2.RunInstancesInput) { input.SubnetId = &r.Subnets[1] })[0]
	fargate := awstest.Instance{ProviderID: "aws:///a/task/fargate-ip-10-0-0-1"}
	r.TakeCalls()
	ends(t, errOf(r.attach(id, far)), invalid, r.Zones[0], r.Zones[1])
	ends(t, errOf(r.attach(id, fargate)), invalid, "no EC2 instance")
	ends(t, errOf(r.attach(id, awstest.Instance{ProviderID: "i-0123456789abcdef0"})), fails, "does not show instance")
	ends(t, errOf(r.attach("vol-*", near)), invalid, "volumeHandle")
	if _, err := r.attach("vol-0123456789abcdef0", near); !errors.Is(err, upstream.DiskNotFound) {
		t.Errorf("attaching an unknown disk: %v", err)
	}
	// The attachments that asked for these must be able to go.
	succeeds(t, errors.Join(r.detach(id, fargate), r.detach("vol-*", near)))
	r.writes()
}

func TestAttachesAtOnceGetANameEachUpToTheLimit(t *testing.T) {
	const limit = 6
	r := newRig(t)
	r.AttachLimit(limit)
	node, devices, errs := r.Launch(1)[0], make([]string, limit), make([]error, limit)
	var ids []string
	for i := range limit + 1 {
		ids = append(ids, r.made(fmt.Sprint(i)))
	}
	r.TakeCalls()
	var attaches sync.WaitGroup
	for i := range limit {
		attaches.Go(func() { devices[i], errs[i] = r.attach(ids[i], node) })
	}
	attaches.Wait()
	succeeds(t, errors.Join(errs...))
	equal(t, "names and calls", []int{limit, limit}, []int{sets.New(devices...).Len(), len(awstest.Writes(r.TakeCalls()))})

	ends(t, errOf(r.attach(ids[limit], node)), noRoom, node.ID, "m5.large", "another Node")
	succeeds(t, r.detach(ids[0], node))
	must(r.attach(ids[limit], node))(t)
}

func TestANameThatProvesTakenIsPassedOver(t *testing.T) {
	r, _, nodes := attachedRig(t, awstest.New(t))
	r.restart()
	second, third := r.made("second"), r.made("third")
	r.show("<deviceName>/dev/xvda.<", "<deviceName>/dev/sdz<")
	r.TakeCalls()
	equal(t, "the device", "/dev/xvdab", must(r.attach(second, nodes[0]))(t))
	r.writes(attachCall, attachCall)
	equal(t, "the device", "/dev/xvdac", must(r.attach(third, nodes[0]))(t))
	r.writes(attachCall)
}

func TestAnAttachThatHangsIsWithdrawnAndTriedUnderAnotherName(t *testing.T) {
	r := newRig(t)
	id, node := r.made("db"), r.Launch(1)[0]
	r.show("<status>attached<", "<status>attaching<")
	ends(t, errOf(r.attach(id, node)), waits)
	r.pass(stuckAfter - 1)
	ends(t, errOf(r.attach(id, node)), waits)
	r.writes(createCall, attachCall)

	r.pass(1)
	ends(t, errOf(r.attach(id, node)), fails, "still attaching")
	equal(t, "Force", "", r.writes(detachCall)[0].Params.Get("Force"))
	r.showTruth()
	equal(t, "the device", "/dev/xvdab", must(r.attach(id, node))(t))
}

func TestADetachThatHangsIsReportedAndNeverForced(t *testing.T) {
	r, id, nodes := attachedRig(t, awstest.New(t))
	for _, state := range []string{"detaching", "busy"} {
		r.restart()
		r.show("<status>attached<", "<status>"+state+"<")
		ends(t, r.detach(id, nodes[0]), waits)
		ends(t, errOf(r.attach(id, nodes[0])), waits)
		r.pass(stuckAfter)
		ends(t, r.detach(id, nodes[0]), fails, "never forced", "unmount")
		r.writes()
	}
	r.showTruth()
	succeeds(t, r.detach(id, nodes[0]))
	succeeds(t, r.detach(id, nodes[0]))
	call := r.writes(detachCall)[0]
	equal(t, "the call", []string{nodes[0].ID, ""}, []string{call.Params.Get("InstanceId"), call.Params.Get("Force")})
}

func TestAnAttachmentThatReadsDoNotShowIsNeitherDoubledNorLeft(t *testing.T) {
	r, id, nodes := attachedRig(t, awstest.New(t))
	r.restart()
	r.show("<attachmentSet>.*</attachmentSet>", "")
	ends(t, errOf(r.attach(id, nodes[0])), waits)
	succeeds(t, r.detach(id, nodes[1]))
	equal(t, "the holder", nodes[0].ID, r.holder(id))
	succeeds(t, r.detach(id, nodes[0]))
	equal(t, "the holder", "", r.holder(id))
}

func TestADetachEndsWhenTheInstanceOrTheDiskIsGone(t *testing.T) {
	r, id, nodes := attachedRig(t, awstest.New(t))
	must(r.EC2.TerminateInstances(t.Context(), &ec2.TerminateInstancesInput{InstanceIds: []string{nodes[0].ID}}))(t)
	succeeds(t, r.detach(id, nodes[0]))
	succeeds(t, r.detach(id, awstest.Instance{ProviderID: "i-0123456789abcdef0"}))
	ends(t, errOf(r.attach(id, nodes[0])), fails, "is terminated")
	succeeds(t, r.delete(id))
	succeeds(t, r.detach(id, nodes[1]))
}

func TestAStaleReadNeitherConfirmsAnAttachNorEndsADetach(t *testing.T) {
	r, id, nodes := attachedRig(t, awstest.New(t))
	r.show(nodes[0].ID, nodes[1].ID)
	succeeds(t, r.detach(id, nodes[0]))
	equal(t, "the holder", "", r.holder(id))

	r.show(`<attachmentSet ?/>|<attachmentSet>\s*</attachmentSet>`,
		"<attachmentSet><item><instanceId>"+nodes[0].ID+"</instanceId><device>/dev/xvdaa</device><status>attached</status></item></attachmentSet>")
	ends(t, errOf(r.attach(id, nodes[0])), waits, "just detached")
	r.showTruth()
	succeeds(t, errOf(r.attach(id, nodes[0])))
	equal(t, "the holder", nodes[0].ID, r.holder(id))
}

func TestAHandleThatEC2CallsMalformedHasNothingToDetach(t *testing.T) {
	r := newRig(t)
	r.refuse(detachCall, "InvalidVolumeID.Malformed")
	succeeds(t, r.detach("vol-0123456789abcde", r.Launch(1)[0]))
}
