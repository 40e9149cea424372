package volumebinder

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/go-logr/logr"
	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"github.com/tropopause/tropopause/internal/looptest"
	vt "github.com/tropopause/tropopause/internal/volumetest"
)

type lines = map[string]string

func waitForRequest(c *vt.Cluster, p *looptest.Process, request string) {
	c.T.Helper()
	c.Eventually("the binder sends "+request, vt.Equal(func() bool {
		return slices.ContainsFunc(p.Requests(), func(r looptest.Request) bool { return r.String() == request })
	}, true))
	p.Settle()
}

func TestAClaimFromCreationToRelease(t *testing.T) {
	c := vt.In(t, looptest.New(t))
	c.AssertFitsBuiltInRole(Controller())
	p := c.Start(looptest.Only(Controller), "--pvclaimbinder-sync-period=1h")
	claim := c.Claims.Create(vt.Claim("data"))
	c.WaitForEvent("data", "FailedBinding")

	standard := class("standard", vt.Driver, storagev1.VolumeBindingImmediate)
	standard.Annotations = map[string]string{"storageclass.kubernetes.io/is-default-class": "true"}
	c.Classes.Create(standard)
	c.WaitForEvent("data", "ExternalProvisioning")
	c.Volumes.Create(vt.Volume("disk", ofClass("standard"), vt.For(claim), madeBy(vt.Driver), reclaim(v1.PersistentVolumeReclaimDelete)))
	c.Eventually("the claim is bound", vt.Equal(func() v1.PersistentVolumeClaimPhase { return c.Claims.Get("data").Status.Phase }, v1.ClaimBound))
	p.Settle()
	page := looptest.Must(p.Get("/metrics"))(t)
	for _, want := range []string{
		`pv_collector_bound_pv_count{storage_class="standard"} 1`,
		`pv_collector_bound_pvc_count{namespace="default",storage_class="standard",volume_attributes_class=""} 1`,
		`pv_collector_total_pv_count{plugin_name="kubernetes.io/csi:disks.example.com",volume_mode="Filesystem"} 1`,
		"retroactive_storageclass_total 1",
	} {
		if !strings.Contains(page, want+"\n") {
			t.Errorf("/metrics lacks %s", want)
		}
	}
	p.Stop()

	// The claim's capacity is the resizer's to raise.
	c.Volumes.Edit("disk", sized("5Gi"))
	p = c.Start(looptest.Only(Controller), "--pvclaimbinder-sync-period=50ms").AssertAtRest(6)
	if size := c.Claims.Get("data").Status.Capacity.Storage().String(); size != "1Gi" {
		t.Errorf("the claim's capacity became %s", size)
	}
	removeClaim(c, "data")
	c.Eventually("the volume is released", shows(c, lines{"pv disk": "Released data"}))
	p.AssertAtRest(3)
}

func TestAVolumeThatCannotBeRecycledIsKeptUntilAnAdminFreesIt(t *testing.T) {
	c := vt.In(t, looptest.New(t))
	c.Start(looptest.Only(Controller), "--pvclaimbinder-sync-period=1h")
	c.Volumes.Create(vt.Volume("share", orphaned, onNFS, reclaim(v1.PersistentVolumeReclaimRecycle)))
	c.Claims.Create(vt.Claim("next"))
	event := c.WaitForEvent("share", "VolumeFailedRecycle")
	if status := c.Volumes.Get("share").Status; status.Phase != v1.VolumeFailed || status.Message != event.Message {
		t.Errorf("status = %+v, after the event %q", status, event.Message)
	}
	c.Volumes.Edit("share", func(volume *v1.PersistentVolume) { volume.Spec.ClaimRef = nil })
	c.Eventually("the waiting claim takes it", shows(c, lines{"pvc next": "Bound share" + oneGi + byBinder}))
}

func TestALostClaimRecoversWhenItsVolumeReturns(t *testing.T) {
	c := vt.In(t, looptest.New(t))
	c.Start(looptest.Only(Controller), "--pvclaimbinder-sync-period=1h")
	c.Volumes.Create(vt.Volume("disk"))
	c.Claims.Create(vt.Claim("data"))
	bound := shows(c, lines{"pvc data": "Bound disk" + oneGi + byBinder})
	c.Eventually("it is bound", bound)
	c.Volumes.Edit("disk", func(volume *v1.PersistentVolume) { volume.Finalizers = nil })
	c.Volumes.Delete("disk")
	c.Eventually("it is lost", shows(c, lines{"pvc data": "Lost disk " + byBinder}))
	c.Volumes.Create(vt.Volume("disk"))
	c.Eventually("it is bound again", bound)
}

func TestRivalClaimsNeverShareAVolumeThatLooksFree(t *testing.T) {
	const rivals = 6
	c := vt.In(t, looptest.New(t))
	availableVolume(c, "disk")
	p := c.Start(looptest.Only(Controller))
	release := p.HoldWatch("persistentvolumes")
	for i := range rivals {
		c.Claims.Create(vt.Claim(fmt.Sprint("rival-", i)))
	}
	c.Eventually("every claim has tried", vt.Equal(func() int {
		tried := map[string]bool{}
		for _, r := range p.Requests() {
			if r.Verb == "get" && r.Resource == "persistentvolumeclaims" {
				tried[r.Name] = true
			}
		}
		return len(tried)
	}, rivals))
	release()
	p.Settle()
	owner := c.Volumes.Get("disk").Spec.ClaimRef.Name
	for i := range rivals {
		if claim := c.Claims.Get(fmt.Sprint("rival-", i)); (claim.Spec.VolumeName != "") != (claim.Name == owner) {
			t.Errorf("%s has volume %q, and the disk is %s's", claim.Name, claim.Spec.VolumeName, owner)
		}
	}
}

func TestAHalfMadeBindingIsNotFinishedFromAStaleVolume(t *testing.T) {
	c := vt.In(t, looptest.New(t))
	c.Volumes.Create(vt.Volume("disk", vt.For(c.Claims.Create(vt.Claim("first")))))
	c.Volumes.EditStatus("disk", func(volume *v1.PersistentVolume) { volume.Status.Phase = v1.VolumeBound })
	p := c.Launch(looptest.Only(Controller), func(r looptest.Request) int {
		if r.Name == "first" {
			return http.StatusInternalServerError
		}
		return 0
	})
	p.WaitUntilReady()
	defer p.HoldWatch("persistentvolumes")()
	c.Volumes.Edit("disk", vt.For(vt.Claim("second")))
	p.Settle()
	p.Intercept(nil)
	p.WaitForSyncs(2)
	c.Eventually("the first claim has nothing", shows(c, lines{"pvc first": "Pending"}))
}

func TestAClaimThatTheCacheLacksKeepsItsVolume(t *testing.T) {
	c := vt.In(t, looptest.New(t))
	p := c.Start(looptest.Only(Controller))
	release := p.HoldWatch("persistentvolumeclaims")
	c.Volumes.Create(vt.Volume("disk", vt.For(c.Claims.Create(vt.Claim("data"))), reclaim(v1.PersistentVolumeReclaimDelete)))
	waitForRequest(c, p, "get persistentvolumeclaims default/data")
	if writes := p.Writes(); len(writes) > 0 {
		t.Errorf("writes for a claim that exists: %v", writes)
	}
	release()
	c.Eventually("it is bound", shows(c, lines{"pv disk": "Bound data"}))
}

func TestAVolumeThatTheCacheLacksDoesNotLoseItsClaim(t *testing.T) {
	c := vt.In(t, looptest.New(t))
	p := c.Start(looptest.Only(Controller))
	defer p.HoldWatch("persistentvolumes")()
	c.Volumes.Create(vt.Volume("disk"))
	c.Claims.Create(vt.Claim("data", vt.Naming("disk"), marked("pv.kubernetes.io/bind-completed", "yes")))
	c.Eventually("it is bound", shows(c, lines{"pvc data": "Bound disk" + oneGi + "bind-completed"}))
}

func TestAFailedReadReleasesNothing(t *testing.T) {
	c := vt.In(t, looptest.New(t))
	c.Volumes.Create(vt.Volume("disk", orphaned))
	var refused atomic.Int32
	p := c.Launch(looptest.Only(Controller), func(r looptest.Request) int {
		if r.Name != "gone" {
			return 0
		}
		if refused.Add(1) == 1 {
			// It is not the API server's own, so it proves nothing.
			return http.StatusNotFound
		}
		return http.StatusInternalServerError
	})
	c.Eventually("the read is tried again", vt.Equal(func() bool { return refused.Load() > 1 }, true))
	c.Eventually("the volume is as it was", shows(c, lines{"pv disk": "Pending gone"}))
	p.Intercept(nil)
	c.Eventually("the volume is released", shows(c, lines{"pv disk": "Released gone"}))
}

func TestADeletedClaimTakesNoVolume(t *testing.T) {
	c := vt.In(t, looptest.New(t))
	c.Claims.Create(vt.Claim("cached"))
	c.Claims.Create(vt.Claim("terminating"))
	c.Claims.Delete("terminating")
	c.Claims.Create(vt.Claim("terminating-namer", vt.Naming("disk")))
	c.Claims.Delete("terminating-namer")
	p := c.Start(looptest.Only(Controller))
	defer p.HoldWatch("persistentvolumeclaims")()
	removeClaim(c, "cached")
	c.Volumes.Create(vt.Volume("disk", reclaim(v1.PersistentVolumeReclaimDelete)))
	waitForRequest(c, p, "get persistentvolumeclaims default/cached")
	c.Eventually("the volume is free", shows(c, lines{"pv disk": "Available"}))
}

func TestBindingSurvivesAKillAtEveryWrite(t *testing.T) {
	looptest.KillAtEveryWrite(t, func(t *testing.T, env *looptest.Env) looptest.Scenario {
		c := vt.In(t, env)
		availableVolume(c, "disk")
		availableVolume(c, "spare", sized("2Gi"))
		c.Claims.Create(vt.Claim("data"))
		return looptest.Scenario{Command: looptest.Only(Controller), Done: shows(c, lines{
			"pv disk": "Bound data bound-by-controller", "pv spare": "Available", "pvc data": "Bound disk" + oneGi + byBinder,
		})}
	})
}

func TestABadPeriodIsRefused(t *testing.T) {
	command := looptest.Only(Controller)()
	command.SetArgs([]string{"--pvclaimbinder-sync-period=0s"})
	if err := command.ExecuteContext(logr.NewContext(t.Context(), logr.Discard())); err == nil || !strings.Contains(err.Error(), "--pvclaimbinder-sync-period is 0s") {
		t.Errorf("error = %v", err)
	}
}
