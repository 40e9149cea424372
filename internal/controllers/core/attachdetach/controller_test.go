package attachdetach

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-logr/logr"
	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	clocktesting "k8s.io/utils/clock/testing"

	"github.com/tropopause/tropopause/internal/looptest"
	"github.com/tropopause/tropopause/internal/manager"
	vt "github.com/tropopause/tropopause/internal/volumetest"
)

func (s scene) waitForMessage(object, text string) {
	s.T.Helper()
	s.Eventually(fmt.Sprintf("%s has an event with %q", object, text), func() error {
		if events := s.Events(object); !slices.ContainsFunc(events, func(e v1.Event) bool { return strings.Contains(e.Message, text) }) {
			return fmt.Errorf("it has %v", events)
		}
		return nil
	})
}

func (s scene) waitForRequest(p *looptest.Process, request string) {
	s.T.Helper()
	s.Eventually("the loop sends "+request, vt.Equal(func() bool {
		return slices.ContainsFunc(p.Requests(), func(r looptest.Request) bool { return r.String() == request })
	}, true))
}

func TestAVolumeMovesOnlyOnceItIsUnmountedAndDetached(t *testing.T) {
	s := newScene(t, looptest.New(t), "a", "b")
	s.AssertFitsBuiltInRole(Controller())
	p, onA := s.start(), idOf("data").attachmentName("a")
	s.Pods.Create(vt.Pod("old", "a", vt.Using("data")))
	s.bind(vt.Claim("data"))
	s.Eventually("it is asked for", s.hasAttachments("data@a"))
	s.Attachments.Edit(onA, func(a *storagev1.VolumeAttachment) { a.Finalizers = []string{"external-attacher/example"} })
	s.Attachments.EditStatus(onA, func(a *storagev1.VolumeAttachment) {
		a.Status.AttachError = &storagev1.VolumeError{Message: "no free slot"}
	})
	s.waitForMessage("old", "no free slot")
	s.Eventually("it is not reported yet", s.reports("a"))
	s.confirmAttachments()
	s.Eventually("it is reported", s.reports("a", "data"))
	s.setMounted("a", "data")

	s.Pods.Create(vt.Pod("new", "b", vt.Using("data")))
	s.waitForMessage("new", `Multi-Attach error for volume "data": only one node can have it, and on node a pod old uses it`)
	s.Pods.Delete("old")
	s.waitForMessage("new", "still mounted")
	s.WaitForEvent("a", "WaitingForUnmount")
	s.Eventually("it stays", func() error { return errors.Join(s.hasAttachments("data@a")(), s.reports("a", "data")()) })

	s.setMounted("a")
	s.Eventually("it is being detached", s.hasAttachments("data@a-"))
	s.Attachments.EditStatus(onA, func(a *storagev1.VolumeAttachment) { a.Status.DetachError = &storagev1.VolumeError{Message: "busy"} })
	s.WaitForEvent("a", "FailedDetachVolume")
	p.Settle()
	var writes []string
	for _, r := range p.Writes() {
		writes = append(writes, r.Verb+" "+r.Resource)
	}
	// A patch is sent again if it meets the kubelet's.
	s.Eventually("the kubelet was told first", vt.Equal(func() []string { return slices.Compact(slices.Clone(writes)) },
		[]string{"create volumeattachments", "patch nodes", "delete volumeattachments"}))
	s.Eventually("it is not reported", s.reports("a"))

	s.Attachments.Edit(onA, func(a *storagev1.VolumeAttachment) { a.Finalizers = nil })
	s.Eventually("it moves", s.hasAttachments("data@b"))
}

func TestWhatReleasesAMountedVolume(t *testing.T) {
	for name, test := range map[string]struct {
		args    []string
		release func(scene)
	}{
		"the out-of-service taint": {release: func(s scene) {
			s.Nodes.Edit("a", func(node *v1.Node) {
				node.Spec.Taints = []v1.Taint{{Key: v1.TaintNodeOutOfService, Effect: v1.TaintEffectNoExecute}}
			})
			s.WaitForEvent("a", "ForcedDetach")
		}},
		"the Node's deletion": {release: func(s scene) { s.Nodes.Delete("a") }},
		"time, if allowed and the node is not Ready": {args: []string{"--disable-force-detach-on-timeout=false"}, release: func(s scene) {
			s.Nodes.EditStatus("a", func(node *v1.Node) { node.Status.Conditions = nil })
			s.WaitForEvent("a", "ForcedDetach")
		}},
	} {
		t.Run(name, func(t *testing.T) {
			s, clock := newScene(t, looptest.New(t), "a", "b"), clocktesting.NewFakeClock(time.Now())
			s.attached("data", "a")
			s.setMounted("a", "data")
			if test.args != nil {
				s.Nodes.EditStatus("a", func(node *v1.Node) {
					node.Status.Conditions = []v1.NodeCondition{{Type: v1.NodeReady, Status: v1.ConditionTrue}}
				})
			}
			s.Pods.Create(vt.Pod("new", "b", vt.Using("data")))
			p := s.Start(looptest.Only(func() manager.Controller { return declare(clock) }), test.args...)
			p.Settle()

			clock.Step(time.Hour)
			s.setMounted("a", "data", "another")
			s.Eventually("the wait is explained again an hour on", vt.Equal(func() int32 { return s.WaitForEvent("a", "WaitingForUnmount").Count }, 2))
			s.assertNoWrites(p)

			test.release(s)
			s.Eventually("it moves", s.hasAttachments("data@b"))
		})
	}
}

func TestStaleCachesDetachNothing(t *testing.T) {
	for resource, change := range map[string]func(scene){
		"pods": func(s scene) {
			s.Pods.Create(vt.Pod("new", "a", vt.Using("data")))
			s.setMounted("a")
		},
		"nodes": func(s scene) {
			s.setMounted("a", "data")
			s.Pods.Delete("old")
		},
	} {
		t.Run(resource, func(t *testing.T) {
			s := newScene(t, looptest.New(t), "a")
			s.attached("data", "a")
			if resource == "pods" {
				s.setMounted("a", "data")
			} else {
				s.Pods.Create(vt.Pod("old", "a", vt.Using("data")))
			}
			p := s.start()
			defer p.HoldWatch(resource)()
			change(s)
			s.waitForRequest(p, "get nodes a")
			s.assertNoWrites(p)
		})
	}
}

func TestAnUncachedAttachmentOfAnUncachedPodStays(t *testing.T) {
	s := newScene(t, looptest.New(t), "a")
	s.bind(vt.Claim("data"))
	p, a := s.start(), (&volume{id: idOf("data"), name: "data"}).attachmentTo("a")
	defer p.HoldWatch("pods")()
	defer p.HoldWatch("volumeattachments")()
	s.Pods.Create(vt.Pod("web", "a", vt.Using("data")))
	s.Attachments.Create(a)
	s.confirmAttachments()
	s.list("a", idOf("data").uniqueName())
	s.waitForRequest(p, "get volumeattachments "+a.Name)
	s.assertNoWrites(p)
}

func TestANodeThatTheCacheLacksIsNotGone(t *testing.T) {
	s := newScene(t, looptest.New(t))
	p := s.start()
	defer p.HoldWatch("nodes")()
	newScene(t, s.Env, "a").setMounted("a", "data")
	s.attached("data", "a")
	s.WaitForEvent("a", "WaitingForUnmount")
	s.Eventually("it stays", s.hasAttachments("data@a"))
}

func TestAProxysNotFoundDetachesNothing(t *testing.T) {
	s := newScene(t, looptest.New(t))
	p := s.start()
	defer p.HoldWatch("nodes")()
	p.Intercept(func(r looptest.Request) int {
		if r.Verb == "get" && r.Resource == "nodes" {
			return http.StatusNotFound
		}
		return 0
	})
	newScene(t, s.Env, "a").setMounted("a", "data")
	s.attached("data", "a")
	p.WaitUntilHeldBack("a", "reading node a")
	s.assertNoWrites(p)
}

func TestAMountAtTheLastMomentStopsTheDetach(t *testing.T) {
	s := newScene(t, looptest.New(t), "a")
	s.attached("data", "a")
	var patching atomic.Bool
	mounted := make(chan struct{})
	s.Launch(looptest.Only(Controller), func(r looptest.Request) int {
		if r.Verb == "patch" && r.Resource == "nodes" {
			patching.Store(true)
			<-mounted
		}
		return 0
	})
	s.Eventually("the loop starts to detach", vt.Equal(patching.Load, true))
	s.setMounted("a", "data")
	close(mounted)
	s.WaitForEvent("a", "WaitingForUnmount")
	s.Eventually("it stays", func() error { return errors.Join(s.hasAttachments("data@a")(), s.reports("a", "data")()) })
}

func TestALostReplyDoesNotPutAVolumeOnTwoNodes(t *testing.T) {
	s := newScene(t, looptest.New(t), "a", "b")
	s.bind(vt.Claim("data"))
	p := s.start()
	release := p.HoldWatch("volumeattachments")
	var creations atomic.Int32
	made := make(chan struct{})
	p.Intercept(func(r looptest.Request) int {
		if r.Verb == "create" && r.Resource == "volumeattachments" && creations.Add(1) == 1 {
			<-made
			return http.StatusBadGateway
		}
		return 0
	})
	s.Pods.Create(vt.Pod("old", "a", vt.Using("data")))
	s.Eventually("the loop asks for it", vt.Equal(creations.Load, 1))
	a := (&volume{id: idOf("data"), name: "data"}).attachmentTo("a")
	a.Finalizers = []string{"external-attacher/example"}
	s.Attachments.Create(a)
	s.Pods.Delete("old")
	s.Pods.Create(vt.Pod("new", "b", vt.Using("data")))
	close(made)
	s.waitForRequest(p, "get volumeattachments "+a.Name)
	release()
	s.waitForMessage("new", "Multi-Attach")
	s.Eventually("it is only leaving the first node", s.hasAttachments("data@a-"))
}

func TestWhatCannotBeInterpretedIsLeftAlone(t *testing.T) {
	s := newScene(t, looptest.New(t), "plugin", "claimless", "volumeless", "foreign", "unmanaged", "b")
	s.list("plugin", "example.com/flex/disk")
	s.Pods.Create(vt.Pod("garbled", "plugin", v1.VolumeSource{AWSElasticBlockStore: &v1.AWSElasticBlockStoreVolumeSource{VolumeID: "aws://zone/not/an/id"}}))
	for _, name := range []string{"claimless", "volumeless", "unmanaged"} {
		s.attached(name, name)
	}
	s.list("claimless", lunName)
	s.Pods.Create(vt.Pod("user", "claimless", vt.Using("claimless")))
	s.Claims.Edit("claimless", func(claim *v1.PersistentVolumeClaim) { claim.Finalizers = nil })
	s.Claims.Delete("claimless")
	s.Volumes.Edit("volumeless", func(pv *v1.PersistentVolume) { pv.Finalizers = nil })
	s.Volumes.Delete("volumeless")
	s.Nodes.Edit("unmanaged", func(node *v1.Node) { node.Annotations = nil })
	s.bind(vt.Claim("foreign"))
	foreign := (&volume{id: idOf("foreign"), name: "foreign"}).attachmentTo("foreign")
	foreign.Name = "made-by-a-backup-tool"
	s.Attachments.Create(foreign)
	s.list("foreign", idOf("foreign").uniqueName())
	// Such volumes still count as attached, even under another volume's name.
	s.bind(vt.Claim("alias"), func(pv *v1.PersistentVolume) { pv.Spec.CSI.VolumeHandle = idOf("volumeless").handle })
	s.Pods.Create(vt.Pod("rival", "b", vt.Using("foreign"), vt.Using("alias")))

	p := s.start()
	s.WaitForEvent("volumeless", "UnknownVolumeAttachment")
	s.waitForMessage("garbled", "cannot be translated")
	s.waitForMessage("rival", `Multi-Attach error for volume "foreign"`)
	s.waitForMessage("rival", `Multi-Attach error for volume "alias"`)
	s.assertNoWrites(p)
}

func TestAMissingClaimHoldsBackNoOtherVolume(t *testing.T) {
	s := newScene(t, looptest.New(t), "a")
	s.attached("data", "a")
	s.Pods.Create(vt.Pod("broken", "a", vt.Using("misspelt")))
	s.start()
	s.Eventually("it is detached", s.hasAttachments())
}

func TestAnAttachmentThatSomeoneDeletesIsMadeAgain(t *testing.T) {
	s := newScene(t, looptest.New(t), "a")
	s.attached("data", "a")
	s.Pods.Create(vt.Pod("web", "a", vt.Using("data")))
	s.start()
	s.Attachments.Delete(idOf("data").attachmentName("a"))
	s.Eventually("it is asked for again", func() error { return errors.Join(s.hasAttachments("data@a")(), s.reports("a")()) })
}

func TestAMoveSurvivesAKillAtEveryWrite(t *testing.T) {
	looptest.KillAtEveryWrite(t, func(t *testing.T, env *looptest.Env) looptest.Scenario {
		s := newScene(t, env, "a", "b")
		s.attached("data", "a")
		s.Pods.Create(vt.Pod("new", "b", vt.Using("data")))
		return looptest.Scenario{Command: looptest.Only(Controller), Done: func() error {
			if len(s.attachments()) > 1 {
				t.Fatal("the volume is on two nodes")
			}
			if err := s.hasAttachments("data@b")(); err != nil {
				return err
			}
			s.confirmAttachments()
			return errors.Join(s.reports("a")(), s.reports("b", "data")())
		}}
	})
}

func TestABadPeriodIsRefused(t *testing.T) {
	command := looptest.Only(Controller)()
	command.SetArgs([]string{"--attach-detach-reconcile-sync-period=10ms"})
	if err := command.ExecuteContext(logr.NewContext(t.Context(), logr.Discard())); err == nil || !strings.Contains(err.Error(), "give 1s or more") {
		t.Errorf("error = %v", err)
	}
}
