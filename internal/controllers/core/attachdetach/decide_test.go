package attachdetach

import (
	"fmt"
	"slices"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	clocktesting "k8s.io/utils/clock/testing"
	"pgregory.net/rapid"

	"github.com/tropopause/tropopause/internal/proptest"
	vt "github.com/tropopause/tropopause/internal/volumetest"
)

func TestUniqueNamesRoundTrip(t *testing.T) {
	proptest.Check(t, func(t *rapid.T) {
		id := volumeID{rapid.StringMatching(`[a-z.-]+`).Draw(t, "driver"), rapid.StringMatching(`[a-z/^#]+`).Draw(t, "handle")}
		if parsed, ok := parseVolumeID(id.uniqueName()); !ok || parsed != id {
			t.Fatalf("%s was read as %#v", id, parsed)
		}
	})
	for _, name := range []string{"", "kubernetes.io/csi/", "kubernetes.io/csi/driver", "kubernetes.io/csi/^h", "kubernetes.io/fc/", "example.com/flex/a^b"} {
		if _, ok := parseVolumeID(name); ok {
			t.Errorf("%q was read as a volume of ours", name)
		}
	}
}

func TestADeletedPodNeedsItsVolumesWhileAContainerMayRun(t *testing.T) {
	for name, test := range map[string]struct {
		state v1.ContainerState
		want  bool
	}{
		"running":    {v1.ContainerState{Running: &v1.ContainerStateRunning{}}, true},
		"unknown":    {v1.ContainerState{}, true},
		"waiting":    {v1.ContainerState{Waiting: &v1.ContainerStateWaiting{}}, false},
		"terminated": {v1.ContainerState{Terminated: &v1.ContainerStateTerminated{}}, false},
	} {
		pod := vt.Pod("web", "a")
		pod.DeletionTimestamp, pod.Status.InitContainerStatuses = new(metav1.Now()), []v1.ContainerStatus{{State: test.state}}
		if got := needsVolumes(pod); got != test.want {
			t.Errorf("%s: needsVolumes = %t", name, got)
		}
	}
}

func TestASingleNodeVolumeNeverGainsASecondNode(t *testing.T) {
	nodes := rapid.SampledFrom([]string{"a", "b", "c"})
	proptest.Check(t, func(t *rapid.T) {
		mode := rapid.SampledFrom([]v1.PersistentVolumeAccessMode{v1.ReadWriteOnce, v1.ReadWriteOncePod, v1.ReadWriteMany, v1.ReadOnlyMany}).Draw(t, "mode")
		v := &volume{spec: &v1.PersistentVolumeSpec{AccessModes: []v1.PersistentVolumeAccessMode{mode}}}
		holders, wanted := sets.New(rapid.SliceOfN(nodes, 0, 2).Draw(t, "holders")...), rapid.SliceOfN(nodes, 1, 4).Draw(t, "wanted")
		var uses []use
		for i, node := range wanted {
			uses = append(uses, use{&v1.Pod{ObjectMeta: metav1.ObjectMeta{UID: types.UID(fmt.Sprint(i))}, Spec: v1.PodSpec{NodeName: node}}, v})
		}
		attach, _ := planAttach(uses, holders)
		got, want := sets.New[string](), sets.New(wanted...)
		for _, u := range attach {
			got.Insert(u.pod.Spec.NodeName)
		}
		if mode == v1.ReadWriteOnce || mode == v1.ReadWriteOncePod {
			want = []sets.Set[string]{sets.New(wanted[0]), want.Intersection(holders), nil}[holders.Len()]
		}
		if !got.Equal(want) || len(attach) != got.Len() {
			t.Fatalf("%d attachments to %v, want %v", len(attach), got, want)
		}
	})
}

func drawNodeState(t *rapid.T) nodeState {
	maybe := func(label string) bool { return rapid.Bool().Draw(t, label) }
	s := nodeState{node: &v1.Node{ObjectMeta: metav1.ObjectMeta{Name: "a", Annotations: map[string]string{managedAnnotation: "true"}}}}
	if maybe("out of service") {
		s.node.Spec.Taints = []v1.Taint{{Key: v1.TaintNodeOutOfService}}
	}
	for i := range 6 {
		v := &volume{id: idOf(fmt.Sprint(i)), name: fmt.Sprint(i)}
		if maybe("needed") {
			s.demand.uses = append(s.demand.uses, use{volume: v})
		}
		if maybe("listed") {
			s.node.Status.VolumesAttached = append(s.node.Status.VolumesAttached, v1.AttachedVolume{Name: v.id.uniqueName()})
		}
		if maybe("mounted") {
			s.node.Status.VolumesInUse = append(s.node.Status.VolumesInUse, v.id.uniqueName())
		}
		a := attachment{VolumeAttachment: v.attachmentTo("a"), id: v.id}
		a.Status.Attached = maybe("attached")
		switch rapid.SampledFrom([]string{"ours", "ours", "none", "deleted", "foreign", "unknown"}).Draw(t, "attachment") {
		case "none":
			continue
		case "deleted":
			a.DeletionTimestamp = new(metav1.Now())
		case "foreign":
			a.Name = "foreign-" + v.name
		case "unknown":
			a.id = volumeID{}
		}
		s.attachments = append(s.attachments, a)
	}
	return s
}

func TestANodesPlanIsSafeAndLeavesNothingToDo(t *testing.T) {
	proptest.Check(t, func(t *rapid.T) {
		s := drawNodeState(t)
		plan, listed := planNode(s), attachedNames(s.node)
		s.node.Status.VolumesAttached = plan.attached
		for _, a := range s.attachments {
			id := idOf(a.volumeName())
			needed := slices.ContainsFunc(s.demand.uses, func(u use) bool { return u.volume.id == id })
			detach := a.ours() && a.DeletionTimestamp == nil && !needed && (!inUse(s.node, id) || outOfService(s.node))
			if slices.Contains(plan.detach, a) != detach {
				t.Fatalf("volume %s: want detach = %t", id, detach)
			}
			report := listed.Has(id.uniqueName())
			if a.ours() {
				report = a.Status.Attached && a.DeletionTimestamp == nil && !detach
			}
			if attachedNames(s.node).Has(id.uniqueName()) != report {
				t.Fatalf("volume %s: want reported = %t", id, report)
			}
		}
		s.attachments = slices.DeleteFunc(s.attachments, func(a attachment) bool { return slices.Contains(plan.detach, a) })
		if again := planNode(s); len(again.added)+len(again.dropped)+len(again.detach) > 0 {
			t.Fatalf("a second plan: %+v", again)
		}
	})
}

func TestAnUnmountIsOverdueAfterSixUnbrokenMinutes(t *testing.T) {
	clock := clocktesting.NewFakeClock(time.Now())
	timers := &unmountTimers{clock: clock}
	waiting := []attachment{{VolumeAttachment: (&volume{id: idOf("data")}).attachmentTo("a")}}
	for i, step := range []struct {
		waiting []attachment
		lasts   time.Duration
		overdue int
	}{{waiting, 5 * time.Minute, 0}, {nil, time.Minute, 0}, {waiting, 5 * time.Minute, 0}, {waiting, time.Minute, 1}} {
		timers.track("a", step.waiting)
		clock.Step(step.lasts)
		if got := timers.overdue("a").Len(); got != step.overdue {
			t.Errorf("step %d: %d overdue, want %d", i, got, step.overdue)
		}
	}
}
