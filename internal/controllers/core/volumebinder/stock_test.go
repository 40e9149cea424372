package volumebinder

import (
	"maps"
	"testing"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	volumehelpers "k8s.io/component-helpers/storage/volume"

	"github.com/tropopause/tropopause/internal/looptest"
	vt "github.com/tropopause/tropopause/internal/volumetest"
)

const (
	oneGi    = " 1Gi [ReadWriteOnce] "
	byBinder = "bind-completed bound-by-controller"
)

// arrangeMatching gives each case a class of its own, which keeps them apart.
func arrangeMatching(c *vt.Cluster) (end, events map[string]string) {
	availableVolume(c, "tiny", ofClass("size"), sized("100Mi"))
	availableVolume(c, "snug", ofClass("size"), sized("2Gi"))
	availableVolume(c, "huge", ofClass("size"), sized("9Gi"))
	availableVolume(c, "shared", ofClass("size"), func(pv *v1.PersistentVolume) { pv.Spec.AccessModes = append(pv.Spec.AccessModes, v1.ReadWriteMany) })
	c.Claims.Create(vt.Claim("size", wantsClass("size")))

	gold, block := map[string]string{"tier": "gold"}, new(v1.PersistentVolumeBlock)
	availableVolume(c, "plain", ofClass("picky"))
	availableVolume(c, "gold", ofClass("picky"), sized("2Gi"), func(pv *v1.PersistentVolume) { pv.Labels = gold })
	availableVolume(c, "raw", ofClass("picky"), sized("3Gi"), func(pv *v1.PersistentVolume) { pv.Spec.VolumeMode = block })
	availableVolume(c, "fast", ofClass("picky"), sized("4Gi"), func(pv *v1.PersistentVolume) { pv.Spec.VolumeAttributesClassName = new("quick") })
	for name, edit := range map[string]claimEdit{
		"selector":   func(pvc *v1.PersistentVolumeClaim) { pvc.Spec.Selector = &metav1.LabelSelector{MatchLabels: gold} },
		"mode":       func(pvc *v1.PersistentVolumeClaim) { pvc.Spec.VolumeMode = block },
		"attributes": func(pvc *v1.PersistentVolumeClaim) { pvc.Spec.VolumeAttributesClassName = new("quick") },
	} {
		c.Claims.Create(vt.Claim(name, wantsClass("picky"), edit))
	}

	c.Volumes.Create(vt.Volume("reserved", ofClass("other"), vt.For(vt.Claim("guest")), sized("2Gi"), annotated(preResizeCapacity, "1Gi")))
	c.Claims.Create(vt.Claim("guest"))
	c.Volumes.Create(vt.Volume("kept", vt.For(vt.Claim("later"))))
	c.Volumes.Create(vt.Volume("named", ofClass("named")))
	c.Claims.Create(vt.Claim("namer", wantsClass("named"), vt.Naming("named")))
	c.Claims.Create(vt.Claim("unfit", wantsClass("size"), vt.Naming("tiny")))
	c.Claims.Create(vt.Claim("intruder", vt.Naming("kept")))
	c.Claims.Create(vt.Claim("classless", wantsClass("")))
	return map[string]string{
			"pv tiny": "Available", "pv huge": "Available", "pv shared": "Available", "pv plain": "Available",
			"pv snug": "Bound size bound-by-controller", "pvc size": "Bound snug 2Gi [ReadWriteOnce] " + byBinder,
			"pv gold": "Bound selector bound-by-controller", "pvc selector": "Bound gold 2Gi [ReadWriteOnce] " + byBinder,
			"pv raw": "Bound mode bound-by-controller", "pvc mode": "Bound raw 3Gi [ReadWriteOnce] " + byBinder,
			"pv fast": "Bound attributes bound-by-controller", "pvc attributes": "Bound fast 4Gi [ReadWriteOnce] quick " + byBinder,
			"pv reserved": "Bound guest pre-resize-capacity=1Gi", "pvc guest": "Bound reserved" + oneGi + byBinder,
			"pv named": "Bound namer bound-by-controller", "pvc namer": "Bound named" + oneGi + "bind-completed",
			"pv kept": "Available for:later", "pvc intruder": "Pending kept", "pvc unfit": "Pending tiny", "pvc classless": "Pending",
		},
		map[string]string{"unfit": "VolumeMismatch", "intruder": "FailedBinding", "classless": "FailedBinding"}
}

func arrangeProvisioning(c *vt.Cluster) (end, events map[string]string) {
	c.Classes.Create(class("now", vt.Driver, storagev1.VolumeBindingImmediate))
	c.Classes.Create(class("late", vt.Driver, storagev1.VolumeBindingWaitForFirstConsumer))
	c.Classes.Create(class("ebs", "kubernetes.io/aws-ebs", storagev1.VolumeBindingImmediate))
	c.Classes.Create(class("manual", volumehelpers.NotSupportedProvisioner, storagev1.VolumeBindingImmediate))
	availableVolume(c, "schedulers", ofClass("late"))
	for _, name := range []string{"now", "late", "ebs", "manual", "missing"} {
		c.Claims.Create(vt.Claim(name, wantsClass(name)))
	}
	c.Claims.Create(vt.Claim("wanted", wantsClass("late")))
	c.Pods.Create(vt.Pod("web", "", vt.Using("wanted")))
	c.Claims.Create(vt.Claim("placed", wantsClass("late"), marked(volumehelpers.AnnSelectedNode, "n")))
	c.Claims.Create(vt.Claim("old", wantsClass("missing"), marked(volumehelpers.AnnBetaStorageProvisioner, "kubernetes.io/aws-ebs")))
	c.Volumes.Create(vt.Volume("made", ofClass("late"), madeBy(vt.Driver), vt.For(c.Claims.Create(vt.Claim("served", wantsClass("late"))))))
	handedTo := func(name string) string { return "storage-provisioner=" + name + " storage-provisioner=" + name }
	return map[string]string{
			"pv schedulers": "Available", "pvc late": "Pending", "pvc wanted": "Pending", "pvc manual": "Pending", "pvc missing": "Pending",
			"pvc now":    "Pending " + handedTo(vt.Driver),
			"pvc ebs":    "Pending " + handedTo("ebs.csi.aws.com"),
			"pvc placed": "Pending storage-provisioner=" + vt.Driver + " selected-node=n storage-provisioner=" + vt.Driver,
			"pvc old":    "Pending migrated-to=ebs.csi.aws.com storage-provisioner=kubernetes.io/aws-ebs",
			"pv made":    "Bound served", "pvc served": "Bound made" + oneGi + byBinder,
		}, map[string]string{
			"now": "ExternalProvisioning", "late": "WaitForFirstConsumer", "wanted": "WaitForPodScheduled",
			"manual": "ProvisioningFailed", "missing": "ProvisioningFailed",
		}
}

func arrangeParting(c *vt.Cluster) (end, events map[string]string) {
	deletes, completed := reclaim(v1.PersistentVolumeReclaimDelete), marked(volumehelpers.AnnBindCompleted, "yes")
	c.Volumes.Create(vt.Volume("retained", orphaned))
	c.Volumes.Create(vt.Volume("static", orphaned, deletes))
	c.Volumes.Create(vt.Volume("external", orphaned, deletes, onNFS, madeBy("example.com/nfs")))
	c.Volumes.Create(vt.Volume("ownerless", orphaned, deletes, onNFS))
	c.Volumes.Create(vt.Volume("retired", orphaned, deletes, onNFS, madeBy("kubernetes.io/rbd")))
	c.Volumes.Create(vt.Volume("migrated", orphaned, deletes, madeBy("kubernetes.io/aws-ebs"), func(pv *v1.PersistentVolume) {
		pv.Finalizers = []string{volumehelpers.PVDeletionInTreeProtectionFinalizer, volumehelpers.PVDeletionProtectionFinalizer}
		pv.Spec.PersistentVolumeSource = v1.PersistentVolumeSource{AWSElasticBlockStore: &v1.AWSElasticBlockStoreVolumeSource{VolumeID: "vol-1"}}
	}))
	c.Claims.Create(vt.Claim("gone", wantsClass("namesake")))
	c.Claims.Create(vt.Claim("lost", completed, vt.Naming("nothing")))
	c.Claims.Create(vt.Claim("misbound", completed, vt.Naming("retained")))

	settled := vt.For(c.Claims.Create(vt.Claim("settled", completed, vt.Naming("chosen"))))
	c.Volumes.Create(vt.Volume("chosen", settled))
	c.Volumes.Create(vt.Volume("surplus", settled, deletes, madeBy(vt.Driver)))
	c.Volumes.Create(vt.Volume("spare", settled, ofClass("spare"), annotated(volumehelpers.AnnBoundByController, "yes")))
	c.Volumes.Create(vt.Volume("promised", settled))
	return map[string]string{
			"pv retained": "Released gone", "pv static": "Released gone", "pv external": "Released gone", "pvc gone": "Pending",
			"pv ownerless": "Failed gone", "pv retired": "Failed gone kubernetes.io/pv-controller",
			"pv migrated": "Released gone migrated-to=ebs.csi.aws.com " + volumehelpers.PVDeletionProtectionFinalizer,
			"pvc lost":    "Lost nothing bind-completed", "pvc misbound": "Lost retained bind-completed",
			"pv chosen": "Bound settled", "pvc settled": "Bound chosen" + oneGi + "bind-completed",
			"pv surplus": "Released settled", "pv spare": "Available", "pv promised": "Available for:settled",
		},
		map[string]string{"ownerless": "VolumeFailedDelete", "lost": "ClaimLost", "misbound": "ClaimMisbound"}
}

// Both binders are held to one expectation, which shows that it is the stock one.
func TestEveryCaseEndsAsWithTheStockBinder(t *testing.T) {
	run := func(c *vt.Cluster, start func()) {
		end, events := map[string]string{}, map[string]string{}
		for _, arrange := range []func(*vt.Cluster) (_, _ map[string]string){arrangeMatching, arrangeProvisioning, arrangeParting} {
			moreEnd, moreEvents := arrange(c)
			maps.Copy(end, moreEnd)
			maps.Copy(events, moreEvents)
		}
		start()
		isDone := vt.Equal(func() map[string]string { return summary(c) }, end)
		c.Eventually("every case is settled", isDone)
		for object, reason := range events {
			c.WaitForEvent(object, reason)
		}
		c.Eventually("every case stays settled", isDone)
	}
	t.Run("ours", func(t *testing.T) {
		c := vt.In(t, looptest.New(t))
		run(c, func() { c.Start(looptest.Only(Controller)).Settle() })
	})
	t.Run("stock, and then ours writes nothing", func(t *testing.T) {
		c := vt.In(t, looptest.New(t))
		var stop func()
		run(c, func() { stop = c.StartStock(Controller().Name) })
		stop()
		p := c.Start(looptest.Only(Controller))
		if p.Settle(); len(p.Writes()) > 0 {
			t.Errorf("writes on taking over: %v", p.Writes())
		}
	})
}
