package pvprotection

import (
	"errors"
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/tropopause/tropopause/internal/looptest"
	vt "github.com/tropopause/tropopause/internal/volumetest"
)

// Without admission's help, the loop has to add the finalizer itself.
func TestMain(m *testing.M) {
	looptest.Main(m, "--disable-admission-plugins=StorageObjectInUseProtection")
}

func protected(volume *v1.PersistentVolume) { volume.Finalizers = append(volume.Finalizers, finalizer) }

func phase(phase v1.PersistentVolumePhase) func(*v1.PersistentVolume) {
	return func(volume *v1.PersistentVolume) { volume.Status.Phase = phase }
}

func hasFinalizers(c *vt.Cluster, name string, want ...string) func() error {
	return vt.Equal(func() []string { return c.Volumes.Get(name).Finalizers }, want)
}

func TestADeletedVolumeStaysWhileItIsBound(t *testing.T) {
	c := vt.In(t, looptest.New(t))
	c.AssertFitsBuiltInRole(Controller())
	p := c.Start(looptest.Only(Controller))
	c.Volumes.Create(vt.Volume("disk", func(volume *v1.PersistentVolume) { volume.Finalizers = []string{"example.com/other"} }))
	c.Eventually("it is protected", hasFinalizers(c, "disk", "example.com/other", finalizer))
	c.Volumes.EditStatus("disk", phase(v1.VolumeBound))
	c.Volumes.Delete("disk")
	p.AssertAtRest(0)
	c.Eventually("it is still protected", hasFinalizers(c, "disk", "example.com/other", finalizer))

	c.Volumes.EditStatus("disk", phase(v1.VolumeReleased))
	c.Eventually("only our finalizer goes", hasFinalizers(c, "disk", "example.com/other"))
}

func TestAVolumeThatIsBoundAtTheLastMomentStays(t *testing.T) {
	c := vt.In(t, looptest.New(t))
	c.Volumes.Create(vt.Volume("disk", protected))
	p := c.Start(looptest.Only(Controller))
	writing, bound := make(chan struct{}, 1), make(chan struct{})
	p.Intercept(func(r looptest.Request) int {
		if r.Verb == "update" && r.Name == "disk" {
			select {
			case writing <- struct{}{}:
			default:
			}
			<-bound
		}
		return 0
	})
	c.Volumes.Delete("disk")
	c.Eventually("the loop tries to let it go", vt.Equal(func() int { return len(writing) }, 1))
	c.Volumes.EditStatus("disk", phase(v1.VolumeBound))
	close(bound)
	p.Settle()
	c.Eventually("it is still protected", hasFinalizers(c, "disk", finalizer))
}

func TestProtectionSurvivesAKillAtEveryWrite(t *testing.T) {
	looptest.KillAtEveryWrite(t, func(t *testing.T, env *looptest.Env) looptest.Scenario {
		c := vt.In(t, env)
		c.Volumes.Create(vt.Volume("new"))
		c.Volumes.Create(vt.Volume("old", protected))
		c.Volumes.Delete("old")
		return looptest.Scenario{Command: looptest.Only(Controller), Done: func() error {
			return errors.Join(hasFinalizers(c, "new", finalizer)(), c.Volumes.Gone("old")())
		}}
	})
}
