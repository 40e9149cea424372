package ebs

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/tropopause/tropopause/pkg/cloudprovider"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/account"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/awstest"
)

// live takes a disk through its whole life, repeating each step as the loop would, and
// checks the cloud each time that a step says it is done.
func (r *rig) live(t *testing.T, name string, node awstest.Instance, afterError func()) {
	t.Helper()
	step := func(call func() error) {
		t.Helper()
		for attempt := 0; ; attempt++ {
			err := call()
			if err == nil {
				return
			} else if final(err) || attempt == 5 {
				t.Fatalf("attempt %d: %v", attempt, err)
			}
			if !inProgress(err) {
				afterError()
			}
			r.pass(readLag)
		}
	}
	var id string
	step(func() error {
		volume, err := r.disks.CreateVolume(t.Context(), "", r.claim(name))
		if err == nil {
			id = volume.ID
		}
		return err
	})
	step(func() error { return errOf(r.attach(id, node)) })
	step(func() error {
		return errOf(r.disks.ExpandVolume(t.Context(), "", cloudprovider.VolumeExpansion{VolumeID: id, Bytes: 20 * gib}))
	})
	all := r.volumes()
	if len(all) != 1 || *all[0].VolumeId != id || *all[0].Size != 20 || len(all[0].Attachments) != 1 {
		t.Fatalf("want %s alone, attached and with 20 GiB, but have %+v", id, all)
	}
	input := &ec2.DescribeVolumesModificationsInput{VolumeIds: []string{id}}
	equal(t, "modifications", 1, len(must(r.EC2.DescribeVolumesModifications(t.Context(), input))(t).VolumesModifications))
	// A disk that is still attached is never deleted.
	step(func() error { return r.detach(id, node) })
	step(func() error { return r.delete(id) })
	equal(t, "disks left", 0, len(r.volumes()))
}

func TestNothingIsLeftOrDoubledWhicheverCallFails(t *testing.T) {
	r := newRig(t)
	node := r.Launch(1)[0]
	r.live(t, "sound", node, func() { t.Error("a step failed") })
	calls := r.TakeCalls()
	equal(t, "writes", []string{createCall, attachCall, modifyCall, detachCall, "ec2:DeleteVolume"}, awstest.Writes(calls))

	for i, call := range calls {
		faults := map[string]awstest.Fault{"before": {}}
		if call.Mutates() {
			faults["after"] = awstest.Fault{After: true}
		}
		for name, fault := range faults {
			for _, restart := range []bool{false, true} {
				r.liveThrough(t, fmt.Sprintf("%d %s %s restart=%t", i, call.Action, name, restart), node, i, fault, restart)
			}
		}
		r.liveThrough(t, fmt.Sprintf("%d %s empty", i, call.Action), node, i, awstest.Fault{Empty: true}, false)
	}
}

func (r *rig) liveThrough(t *testing.T, name string, node awstest.Instance, index int, fault awstest.Fault, restart bool) {
	passed := t.Run(name, func(t *testing.T) {
		r.restart()
		r.TakeCalls()
		count := 0
		r.Inject(func(awstest.Call) *awstest.Fault {
			if count++; count == index+1 {
				return &fault
			}
			return nil
		})
		r.live(t, name, node, func() {
			if restart {
				r.restart()
			}
		})
		if len(r.Calls()) <= index {
			t.Error("the fault was never reached")
		}
	})
	if !passed {
		t.FailNow()
	}
}

// Plain moto ignores client tokens, so only the name tag can find the first disk.
func TestALifeOnPlainMotoSurvivesTheLossOfEachWritesReply(t *testing.T) {
	r := rigOn(t, awstest.NewPlain(t))
	lost := map[string]bool{}
	r.Inject(func(call awstest.Call) *awstest.Fault {
		if !call.Mutates() || lost[call.Action] {
			return nil
		}
		lost[call.Action] = true
		return &awstest.Fault{After: true}
	})
	restarts := 0
	r.live(t, "db", r.Launch(1)[0], func() {
		restarts++
		r.restart()
	})
	equal(t, "restarts", 5, restarts)
}

func TestTheSDKRepeatsNeitherACreationNorAModification(t *testing.T) {
	r := rigOn(t, awstest.NewPlain(t))
	t.Setenv("AWS_MAX_ATTEMPTS", "2")
	r.restart()
	r.Inject(func(call awstest.Call) *awstest.Fault {
		if call.Mutates() {
			return &awstest.Fault{After: true}
		}
		return nil
	})
	ends(t, r.create(r.claim("db")), fails)
	ends(t, r.expand(r.made("db"), 20), fails)
	r.writes(createCall, modifyCall)
}

func TestLookupsThatComeTogetherShareCallsWithinTheFilterLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var sizes []int
		answer, broken := make(chan struct{}), errors.New("broken")
		f := newFinder("volume-id", func(v *disk) string { return v.id }, func(_ context.Context, filters ...ec2types.Filter) (disks []*disk, _ error) {
			sizes = append(sizes, len(filters[0].Values))
			<-answer
			if slices.Contains(filters[0].Values, "first") {
				return nil, broken
			}
			for _, id := range filters[0].Values {
				if id != "7" {
					disks = append(disks, &disk{id: id})
				}
			}
			return disks, nil
		})
		var lookups sync.WaitGroup
		lookups.Go(func() {
			if _, err := f.find(t.Context(), "first"); !errors.Is(err, broken) {
				t.Errorf("the first lookup gives %v", err)
			}
		})
		synctest.Wait()
		for i := range account.MaxFilterValues + 5 {
			lookups.Go(func() {
				id := fmt.Sprint(i)
				found, err := f.find(t.Context(), id)
				if known := id != "7"; err != nil || known != (len(found) == 1) || known && found[0].id != id {
					t.Errorf("looking for %s gives %v, %v", id, found, err)
				}
			})
		}
		synctest.Wait()
		close(answer)
		lookups.Wait()
		<-time.After(time.Second) // The merger lingers for more lookups.
		slices.Sort(sizes)
		equal(t, "values in each call", []int{1, 5, account.MaxFilterValues}, sizes)
	})
}
