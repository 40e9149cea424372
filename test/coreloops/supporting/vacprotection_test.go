package supporting

import (
	"errors"
	"net/http"
	"testing"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tropopause/tropopause/internal/controllers/core/vacprotection"
	"github.com/tropopause/tropopause/internal/looptest"
	vt "github.com/tropopause/tropopause/internal/volumetest"
)

const classFinalizer = "kubernetes.io/vac-protection"

type classScene struct {
	*vt.Cluster
	classes vt.Kind[*storagev1.VolumeAttributesClass]
}

func newClassScene(t *testing.T, env *looptest.Env) classScene {
	return classScene{vt.In(t, env), vt.KindOf(t, env.Client.StorageV1().VolumeAttributesClasses())}
}

func (s classScene) add(name string, finalizers ...string) {
	s.classes.Create(&storagev1.VolumeAttributesClass{
		ObjectMeta: metav1.ObjectMeta{Name: name, Finalizers: finalizers}, DriverName: vt.Driver, Parameters: map[string]string{"iops": "1"},
	})
}

func (s classScene) addUsers(ofClaim, ofVolume string) {
	s.Claims.Create(vt.Claim("data", func(claim *v1.PersistentVolumeClaim) { claim.Spec.VolumeAttributesClassName = &ofClaim }))
	s.Volumes.Create(vt.Volume("disk", func(volume *v1.PersistentVolume) { volume.Spec.VolumeAttributesClassName = &ofVolume }))
}

func (s classScene) protected(name string) func() error {
	return vt.Equal(func() []string { return s.classes.Get(name).Finalizers }, []string{classFinalizer})
}

func TestADeletedClassStaysWhileAnyFieldNamesIt(t *testing.T) {
	s := newClassScene(t, looptest.New(t))
	s.addUsers("asked", "volume")
	s.Claims.EditStatus("data", func(claim *v1.PersistentVolumeClaim) {
		claim.Status.CurrentVolumeAttributesClassName = new("current")
		claim.Status.ModifyVolumeStatus = &v1.ModifyVolumeStatus{TargetVolumeAttributesClassName: "target", Status: v1.PersistentVolumeClaimModifyVolumeInProgress}
	})
	p := s.Start(only(vacprotection.Controller))
	names := []string{"asked", "current", "target", "volume"}
	for _, name := range names {
		s.add(name)
		s.Eventually("it is protected", s.protected(name))
		s.classes.Delete(name)
	}
	p.AssertAtRest(0)
	for i, drop := range []func(){
		func() {
			s.Claims.EditStatus("data", func(claim *v1.PersistentVolumeClaim) { claim.Status.Phase = v1.ClaimBound })
			s.Claims.Edit("data", func(claim *v1.PersistentVolumeClaim) { claim.Spec.VolumeAttributesClassName = new("target") })
		},
		func() {
			s.Claims.EditStatus("data", func(claim *v1.PersistentVolumeClaim) { claim.Status.CurrentVolumeAttributesClassName = nil })
		},
		func() { s.Claims.Delete("data") },
		func() { s.Volumes.Delete("disk") },
	} {
		s.Eventually("it has stayed so far", s.protected(names[i]))
		drop()
		s.Eventually("it goes once nothing names it", s.classes.Gone(names[i]))
	}
}

func TestNoClassGoesOnDoubt(t *testing.T) {
	s := newClassScene(t, looptest.New(t))
	p := s.Start(only(vacprotection.Controller))
	defer p.HoldWatch("persistentvolumes")()
	defer p.HoldWatch("persistentvolumeclaims")()
	s.addUsers("claim", "volume")
	for _, name := range []string{"claim", "volume"} {
		s.add(name, classFinalizer)
		s.classes.Delete(name)
		p.WaitUntilHeldBack(name, "not yet cached")
	}
	interceptor, retried := refuse(http.StatusInternalServerError, func(r looptest.Request) bool { return r.Verb == "list" && r.Resource == "persistentvolumes" })
	p.Intercept(interceptor)
	s.add("unused", classFinalizer)
	s.classes.Delete("unused")
	s.Eventually("a failed list is tried again", retried)
	s.Eventually("it stays meanwhile", s.protected("unused"))
	p.Intercept(nil)
	s.Eventually("the unused one goes", s.classes.Gone("unused"))
}

func TestClassProtectionSurvivesAKillAtEveryWrite(t *testing.T) {
	looptest.KillAtEveryWrite(t, func(t *testing.T, env *looptest.Env) looptest.Scenario {
		s := newClassScene(t, env)
		s.add("new")
		s.add("old", classFinalizer)
		s.classes.Delete("old")
		return looptest.Scenario{Command: only(vacprotection.Controller), Done: func() error {
			return errors.Join(s.protected("new")(), s.classes.Gone("old")())
		}}
	})
}
