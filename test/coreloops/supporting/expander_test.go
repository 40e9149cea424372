package supporting

import (
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/tropopause/tropopause/internal/controllers/core/volumeexpander"
	"github.com/tropopause/tropopause/internal/looptest"
	vt "github.com/tropopause/tropopause/internal/volumetest"
)

// outgrown binds a claim and a volume of one name and 1Gi, and has the claim ask for 2Gi.
func outgrown(c *vt.Cluster, name string, source v1.PersistentVolumeSource) {
	claim := c.Claims.Create(vt.Claim(name, vt.Naming(name)))
	c.Volumes.Create(vt.Volume(name, vt.For(claim), func(volume *v1.PersistentVolume) { volume.Spec.PersistentVolumeSource = source }))
	c.Claims.EditStatus(name, func(claim *v1.PersistentVolumeClaim) {
		claim.Status = v1.PersistentVolumeClaimStatus{Phase: v1.ClaimBound, Capacity: vt.Size("1Gi")}
	})
	c.Claims.Edit(name, func(claim *v1.PersistentVolumeClaim) { claim.Spec.Resources.Requests = vt.Size("2Gi") })
}

func flexSource() v1.PersistentVolumeSource {
	return v1.PersistentVolumeSource{FlexVolume: &v1.FlexPersistentVolumeSource{Driver: "example.com/flex"}}
}

type growth struct{ Resizer, Stage, Size, FormerSize string }

func growthIs(c *vt.Cluster, name string, want growth) func() error {
	return vt.Equal(func() growth {
		claim, volume := c.Claims.Get(name), c.Volumes.Get(name)
		return growth{
			claim.Annotations["volume.kubernetes.io/storage-resizer"], string(claim.Status.AllocatedResourceStatuses[v1.ResourceStorage]),
			volume.Spec.Capacity.Storage().String(), volume.Annotations["volume.alpha.kubernetes.io/pre-resize-capacity"],
		}
	}, want)
}

func flexAwaitsNode() growth { return growth{"example.com/flex", "NodeResizePending", "2Gi", "1Gi"} }

func TestGrowthIsPassedToWhoeverCanDoIt(t *testing.T) {
	c := vt.In(t, looptest.New(t))
	p := c.Start(only(volumeexpander.Controller))
	outgrown(c, "flex", flexSource())
	c.Eventually("the kubelet is asked", growthIs(c, "flex", flexAwaitsNode()))
	p = p.AssertAtRest(0)
	c.Claims.EditStatus("flex", func(claim *v1.PersistentVolumeClaim) {
		claim.Status = v1.PersistentVolumeClaimStatus{Phase: v1.ClaimBound, Capacity: vt.Size("2Gi")}
	})
	c.Eventually("the former size is forgotten", growthIs(c, "flex", growth{Resizer: "example.com/flex", Size: "2Gi"}))

	release := p.HoldWatch("persistentvolumes")
	outgrown(c, "csi", vt.Volume("csi").Spec.PersistentVolumeSource)
	outgrown(c, "ebs", v1.PersistentVolumeSource{AWSElasticBlockStore: &v1.AWSElasticBlockStoreVolumeSource{VolumeID: "vol-1"}})
	release()
	for name, resizer := range map[string]string{"csi": "", "ebs": "ebs.csi.aws.com"} {
		c.WaitForEvent(name, "ExternalExpanding")
		c.Eventually("the rest is left to the driver", growthIs(c, name, growth{Resizer: resizer, Size: "1Gi"}))
	}
	p = p.Restart()
	if p.Settle(); len(p.Writes()) > 0 {
		t.Errorf("writes while the drivers work: %v", p.Writes())
	}
}

func TestGrowthSurvivesAKillAtEveryWrite(t *testing.T) {
	looptest.KillAtEveryWrite(t, func(t *testing.T, env *looptest.Env) looptest.Scenario {
		c := vt.In(t, env)
		outgrown(c, "flex", flexSource())
		return looptest.Scenario{Command: only(volumeexpander.Controller), Done: growthIs(c, "flex", flexAwaitsNode())}
	})
}
