package attachdetach

import (
	"slices"
	"testing"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tropopause/tropopause/internal/looptest"
	vt "github.com/tropopause/tropopause/internal/volumetest"
)

func TestMain(m *testing.M) { looptest.Main(m) }

// scene plays the binder, the kubelets and the attacher.
type scene struct{ *vt.Cluster }

func newScene(t *testing.T, env *looptest.Env, nodes ...string) scene {
	s := scene{vt.In(t, env)}
	for _, name := range nodes {
		s.Nodes.Create(&v1.Node{ObjectMeta: metav1.ObjectMeta{Name: name, Annotations: map[string]string{managedAnnotation: "true"}}})
	}
	return s
}

// start leaves out the periodic check, which would hide a missed change.
func (s scene) start() *looptest.Process {
	return s.Start(looptest.Only(Controller), "--disable-attach-detach-reconcile-sync")
}

func idOf(volume string) volumeID { return volumeID{vt.Driver, "h-" + volume} }

// bind makes a claim and a volume of one name.
func (s scene) bind(claim *v1.PersistentVolumeClaim, edits ...func(*v1.PersistentVolume)) {
	claim.Spec.VolumeName = claim.Name
	s.Volumes.Create(vt.Volume(claim.Name, append(edits, vt.For(s.Claims.Create(claim)))...))
	s.Claims.EditStatus(claim.Name, func(claim *v1.PersistentVolumeClaim) { claim.Status.Phase = v1.ClaimBound })
}

// attached leaves a volume as the loop and the attacher would have.
func (s scene) attached(name, node string) {
	s.bind(vt.Claim(name))
	s.Attachments.Create((&volume{id: idOf(name), name: name}).attachmentTo(node))
	s.confirmAttachments()
	s.list(node, idOf(name).uniqueName())
}

func (s scene) list(node string, name v1.UniqueVolumeName) {
	s.Nodes.EditStatus(node, func(node *v1.Node) {
		node.Status.VolumesAttached = append(node.Status.VolumesAttached, v1.AttachedVolume{Name: name})
	})
}

func (s scene) setMounted(node string, volumes ...string) {
	s.Nodes.EditStatus(node, func(node *v1.Node) {
		node.Status.VolumesInUse = nil
		for _, name := range volumes {
			node.Status.VolumesInUse = append(node.Status.VolumesInUse, idOf(name).uniqueName())
		}
	})
}

func (s scene) attachments() []storagev1.VolumeAttachment {
	return looptest.Must(s.Client.StorageV1().VolumeAttachments().List(s.T.Context(), metav1.ListOptions{}))(s.T).Items
}

func (s scene) confirmAttachments() {
	for _, a := range s.attachments() {
		if !a.Status.Attached {
			s.Attachments.EditStatus(a.Name, func(a *storagev1.VolumeAttachment) { a.Status = storagev1.VolumeAttachmentStatus{Attached: true} })
		}
	}
}

// hasAttachments takes "volume@node", with "-" after it for one that is being detached.
func (s scene) hasAttachments(want ...string) func() error {
	return vt.Equal(func() (got []string) {
		for _, a := range s.attachments() {
			line := attachment{VolumeAttachment: &a}.volumeName() + "@" + a.Spec.NodeName
			if a.DeletionTimestamp != nil {
				line += "-"
			}
			got = append(got, line)
		}
		slices.Sort(got)
		return got
	}, want)
}

func (s scene) reports(node string, volumes ...string) func() error {
	var want []v1.AttachedVolume
	for _, name := range volumes {
		want = append(want, v1.AttachedVolume{Name: idOf(name).uniqueName()})
	}
	return vt.Equal(func() []v1.AttachedVolume { return s.Nodes.Get(node).Status.VolumesAttached }, want)
}

func (s scene) assertNoWrites(p *looptest.Process) {
	s.T.Helper()
	if p.Settle(); len(p.Writes()) > 0 {
		s.T.Errorf("writes: %v", p.Writes())
	}
}
