package attachdetach

import (
	"net/http"
	"sync/atomic"
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/tropopause/tropopause/internal/looptest"
	vt "github.com/tropopause/tropopause/internal/volumetest"
)

const (
	testIQN = "iqn.2001-04.com.example:disk"
	lunName = "kubernetes.io/iscsi/127.0.0.1:3260:" + testIQN + ":1"
)

func onISCSI(pv *v1.PersistentVolume) {
	pv.Spec.PersistentVolumeSource = v1.PersistentVolumeSource{ISCSI: &v1.ISCSIPersistentVolumeSource{TargetPortal: "127.0.0.1:3260", IQN: testIQN, Lun: 1}}
}

func (s scene) lunIsOn(want ...string) func() error {
	return vt.Equal(func() (got []string) {
		for _, name := range []string{"a", "b"} {
			if attachedNames(s.Nodes.Get(name)).Has(lunName) {
				got = append(got, name)
			}
		}
		return got
	}, want)
}

func TestADirectVolumeMovesOnlyOnceItIsUnmounted(t *testing.T) {
	s := newScene(t, looptest.New(t), "a", "b")
	s.bind(vt.Claim("lun"), onISCSI)
	s.start()
	s.Pods.Create(vt.Pod("old", "a", vt.Using("lun")))
	s.WaitForEvent("old", "SuccessfulAttachVolume")
	s.Nodes.EditStatus("a", func(node *v1.Node) { node.Status.VolumesInUse = []v1.UniqueVolumeName{lunName} })
	s.Pods.Create(vt.Pod("new", "b", vt.Using("lun")))
	s.waitForMessage("new", "on node a pod old uses it")
	s.Pods.Delete("old")
	s.WaitForEvent("a", "WaitingForUnmount")
	s.Eventually("it stays", s.lunIsOn("a"))
	s.setMounted("a")
	s.Eventually("it moves", s.lunIsOn("b"))
	s.Eventually("no driver is involved", s.hasAttachments())
}

func TestADirectVolumeStaysWithThePodsOfADeletedNode(t *testing.T) {
	s := newScene(t, looptest.New(t), "b")
	s.bind(vt.Claim("lun"), onISCSI)
	s.Pods.Create(vt.Pod("old", "a", vt.Using("lun")))
	s.Pods.Create(vt.Pod("new", "b", vt.Using("lun")))
	p := s.start()
	s.waitForMessage("new", "Multi-Attach")
	s.assertNoWrites(p)
	s.Pods.Delete("old")
	s.WaitForEvent("new", "SuccessfulAttachVolume")
}

func TestALostReplyDoesNotPutADirectVolumeOnTwoNodes(t *testing.T) {
	s := newScene(t, looptest.New(t), "a", "b")
	s.bind(vt.Claim("lun"), onISCSI)
	p := s.start()
	release := p.HoldWatch("nodes")
	var patches atomic.Int32
	landed := make(chan struct{})
	p.Intercept(func(r looptest.Request) int {
		if r.Verb == "patch" && r.Resource == "nodes" && patches.Add(1) == 1 {
			<-landed
			return http.StatusBadGateway
		}
		return 0
	})
	s.Pods.Create(vt.Pod("old", "a", vt.Using("lun")))
	s.Eventually("the loop lists it", vt.Equal(patches.Load, 1))
	s.list("a", lunName)
	s.Nodes.EditStatus("a", func(node *v1.Node) { node.Status.VolumesInUse = []v1.UniqueVolumeName{lunName} })
	s.Pods.Delete("old")
	s.Pods.Create(vt.Pod("new", "b", vt.Using("lun")))
	close(landed)
	s.waitForRequest(p, "get nodes a")
	release()
	s.waitForMessage("new", "Multi-Attach")
	s.Eventually("only the first node has it", s.lunIsOn("a"))
}
