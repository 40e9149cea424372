package dashboard

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"runtime"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/google/go-cmp/cmp"
	coordinationv1 "k8s.io/api/coordination/v1"
	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/cloud-provider/api"
	"pgregory.net/rapid"

	"github.com/tropopause/tropopause/internal/looptest"
	"github.com/tropopause/tropopause/internal/proptest"
)

const (
	yes, no, unknown = "True", "False", "Unknown"
	uninitialized    = api.TaintExternalCloudProvider
)

type situation struct {
	objects []any
	// want is the rows' labels, then each problem, then each thing that is held.
	want string
}

func summarise(s snapshot) string {
	var parts []string
	for _, n := range s.Nodes {
		parts = append(parts, n.Label+"/"+n.Route.Label)
	}
	for _, b := range s.Balancers {
		parts = append(parts, b.Label)
	}
	for _, v := range s.Volumes {
		parts = append(parts, v.Name+" "+v.Label)
	}
	for _, p := range s.Problems {
		parts = append(parts, fmt.Sprintf("%s %s: %.14s", p.Level, p.Name, p.Message))
	}
	for _, p := range s.Held {
		parts = append(parts, "held "+p.Name)
	}
	return strings.Join(parts, "; ")
}

func situations() map[string]situation {
	type attached = storagev1.VolumeAttachmentStatus
	of := func(want string, objects ...any) situation { return situation{objects, want} }
	healthy, silent := aNode(60, yes, no), aNode(60, unknown, no)
	claim, volume, failure := aClaim(60, v1.ClaimBound), aVolume(v1.VolumeBound), &storagev1.VolumeError{Message: "busy"}
	byHand := with(aClaim(60, v1.ClaimBound), func(c *v1.PersistentVolumeClaim) { c.Annotations = nil })
	return map[string]situation{
		"a healthy Node": of("Ready/Routed", with(aNode(60, yes, no), func(n *v1.Node) {
			n.Labels = map[string]string{v1.LabelTopologyZone: "a", v1.LabelInstanceTypeStable: "small"}
			n.Spec.ProviderID, n.Spec.PodCIDRs = "cloud://1", []string{"10.0.0.0/24"}
			n.Status.Addresses = []v1.NodeAddress{{Type: v1.NodeInternalIP, Address: "10.1.0.1"}}
		})),
		"a cordon is no problem":    of("Ready, cordoned/Not reported", with(aNode(60, yes, ""), func(n *v1.Node) { n.Spec.Unschedulable = true })),
		"a new Node":                of("Initialising/Routing", aNode(1, no, yes, uninitialized)),
		"a new kubelet":             of("Starting/Routed", aNode(1, no, no)),
		"nothing initialises":       of("Initialising/Routed; warning n: The Node still", aNode(3, yes, no, uninitialized)),
		"initialising fails":        of("Not initialised/Routed; error n: event", aNode(1, yes, no, uninitialized), warning(0, "n", "InitializeNodeFailed")),
		"initialising failed once":  of("Ready/Routed", healthy, warning(1, "n", "InitializeNodeFailed")),
		"a silent kubelet":          of("Not ready/Routed; warning n: kubelet", silent),
		"a stopped instance":        of("Instance stopped/Routed; warning n: The cloud says", aNode(60, unknown, no, api.TaintNodeShutdown)),
		"stopped and then missing":  of("Deletion held/Routed; warning n: event; held n", aNode(60, unknown, no, api.TaintNodeShutdown), warning(11, "n", reasonHeld)),
		"a hold":                    of("Deletion held/Routed; warning n: event; held n", silent, warning(5, "n", reasonHeld)),
		"a hold that has ended":     of("Ready/Routed", healthy, warning(5, "n", reasonHeld)),
		"a hold in an older outage": of("Not ready/Routed; warning n: kubelet", silent, warning(40, "n", reasonHeld)),
		"a hold of a namesake":      of("Not ready/Routed; warning n: kubelet", silent, with(warning(5, "n", reasonHeld), func(e *v1.Event) { e.InvolvedObject.UID = "old" })),
		"the cloud does not answer": of("Not ready/Routed; error n: event", silent, warning(1, "n", "InstanceCheckFailed")),
		"the cloud answers again":   of("Not ready/Routed; warning n: kubelet", silent, warning(25, "n", "InstanceCheckFailed")),
		"a hold is not repeated":    of("Not ready/Routed; warning n: kubelet", silent, warning(25, "n", reasonHeld)),
		"no route":                  of("Ready/No route; error n: table", aNode(60, yes, yes)),
		"no route for a new Node":   of("Ready/No route; error n: table", aNode(1, yes, yes), warning(0, "n", reasonRouteFailed)),
		"no range":                  of("Ready/No pod range; error n: event", aNode(60, yes, ""), warning(1, "n", "CIDRNotAvailable")),

		"a balancer":             of("Ready", aService(60, yes, "Ready")),
		"with warnings":          of("Ready, with warnings; warning s: cloud", aService(60, yes, "ReadyWithWarnings"), warning(1, "s", "LoadBalancerWarning")),
		"a refused Service":      of("Failed; error s: cloud", aService(1, no, "Failed"), warning(1, "s", reasonBalancerFailed)),
		"a balancer on its way":  of("In progress", aService(1, no, "InProgress")),
		"a slow balancer":        of("In progress; warning s: cloud", aService(11, no, "InProgress")),
		"an ignored Service":     of("Pending; warning s: The Service ha", aService(11, "", "")),
		"another class":          of("Another controller's", with(aService(60, "", ""), func(s *v1.Service) { s.Spec.LoadBalancerClass = new("x") })),
		"a plain Service":        of("", with(aService(60, "", ""), func(s *v1.Service) { s.Spec.Type = v1.ServiceTypeClusterIP })),
		"deleting a failed one":  of("Deleting", deleted(1, aService(60, no, "Failed")), warning(2, "s", reasonBalancerFailed)),
		"a deletion fails":       of("Deletion failed; error s: event", deleted(2, aService(60, yes, "Ready")), warning(1, "s", reasonBalancerFailed)),
		"a drift check fails":    of("Ready; warning s: event", aService(60, yes, "Ready"), warning(1, "s", reasonBalancerFailed)),
		"a failure is overcome":  of("Ready", aService(1, yes, "Ready"), warning(2, "s", reasonBalancerFailed), normal(1, "s", "EnsuredLoadBalancer")),
		"a failure is long past": of("Ready", aService(60, yes, "Ready"), warning(21, "s", reasonBalancerFailed)),
		"its Service is gone":    of("", warning(1, "s", reasonBalancerFailed)),

		"a new claim":        of("c Provisioning", aClaim(1, v1.ClaimPending)),
		"a late first pod":   of("c Provisioning", aClaim(50, v1.ClaimPending), normal(1, "c", "Provisioning")),
		"a slow disk":        of("c Provisioning; warning c: The claim is n", aClaim(50, v1.ClaimPending), normal(11, "c", "Provisioning")),
		"no disk":            of("c Provisioning failed; error c: event", aClaim(1, v1.ClaimPending), warning(0, "c", "ProvisioningFailed")),
		"a disk at last":     of("c Bound", claim, volume, warning(1, "c", "ProvisioningFailed")),
		"a lost claim":       of("c Lost; error c: The claim's vo", aClaim(60, v1.ClaimLost)),
		"bound by hand":      of("c Bound", byHand, volume),
		"another driver":     of("", byHand, with(aVolume(v1.VolumeBound), func(v *v1.PersistentVolume) { v.Spec.CSI.Driver = "other" })),
		"attached":           of("c Attached", claim, volume, anAttachment(60, attached{Attached: true})),
		"a slow attachment":  of("c Attaching; warning c: Node n: the di", claim, volume, anAttachment(11, attached{})),
		"attaching fails":    of("c Attach failed; error c: Node n: busy", claim, volume, anAttachment(1, attached{AttachError: failure})),
		"detaching fails":    of("v Detach failed; error v: Node n: busy", volume, deleted(1, anAttachment(60, attached{Attached: true, DetachError: failure}))),
		"a retained volume":  of("v Released", aVolume(v1.VolumeReleased)),
		"its deletion fails": of("v Deletion failed; error v: event", aVolume(v1.VolumeReleased), warning(1, "v", "VolumeFailedDelete")),
		"resizing fails": of("c Resize failed; error c: quota", volume, anAttachment(60, attached{Attached: true}), with(aClaim(60, v1.ClaimBound), func(c *v1.PersistentVolumeClaim) {
			c.Status.Conditions = []v1.PersistentVolumeClaimCondition{{Type: v1.PersistentVolumeClaimResizing}, {Type: v1.PersistentVolumeClaimControllerResizeError, Message: "quota"}}
		})),

		"an orphan":              of("warning disk: event; held disk", warning(35, "disk", reasonOrphanFound), warning(4, "disk", reasonOrphanFound)),
		"a deleted orphan":       of("", warning(5, "disk", reasonOrphanFound), normal(1, "disk", reasonOrphanDeleted)),
		"an orphan has vanished": of("", warning(50, "disk", reasonOrphanFound)),
		"a tenant's orphan":      of("", with(warning(1, "disk", reasonOrphanFound), writtenIn("tenant", "tenant"))),
		"a tenant's disguise":    of("", with(warning(1, "disk", reasonOrphanFound), writtenIn("tenant", metav1.NamespaceSystem))),
		"a tenant's warning":     of("warning tenant/disk: event", with(warning(1, "disk", "Odd"), writtenIn("tenant", "tenant"))),
		"a tenant's hold":        of("Not ready/Routed; warning n: kubelet", silent, with(warning(1, "n", reasonHeld), writtenIn("tenant", "tenant"))),
		"a vendor's warning":     of("warning disk: event", warning(1, "disk", "Odd"), warning(2, "disk", "Odder")),
		"a stranger's warning":   of("", with(warning(1, "disk", "Odd"), func(e *v1.Event) { e.Source.Component = "" })),
	}
}

func TestWhatIsAProblem(t *testing.T) {
	for name, s := range situations() {
		if got := summarise(describe(subject, cached(s.objects...), noon)); got != s.want {
			t.Errorf("%s: got %q, want %q", name, got, s.want)
		}
	}
}

// Replicas cache in their own order, and must send the same bytes.
func TestNeitherOrderNorTrimmingChangesASnapshot(t *testing.T) {
	all := situations()
	proptest.Check(t, func(t *rapid.T) {
		unique := map[string]any{}
		for _, name := range rapid.SliceOf(rapid.SampledFrom(slices.Sorted(maps.Keys(all)))).Draw(t, "situations") {
			for _, object := range all[name].objects {
				unique[object.(metav1.Object).GetName()] = object
			}
		}
		var mixed []any
		for _, name := range slices.Sorted(maps.Keys(unique)) {
			mixed = append(mixed, unique[name])
		}
		want, _ := json.MarshalIndent(describe(subject, whole(mixed...), noon), "", " ")
		got, _ := json.MarshalIndent(describe(subject, cached(rapid.Permutation(mixed).Draw(t, "order")...), noon), "", " ")
		if diff := cmp.Diff(string(want), string(got)); diff != "" {
			t.Fatalf("(-whole +cached):\n%s", diff)
		}
	})
}

func TestTheLeader(t *testing.T) {
	elected := subject
	elected.Lease = types.NamespacedName{Namespace: "kube-system", Name: "lease"}
	lease := func(holder string, renewed int) *coordinationv1.Lease {
		return &coordinationv1.Lease{Spec: coordinationv1.LeaseSpec{
			HolderIdentity: &holder, RenewTime: new(metav1.NewMicroTime(ago(renewed).Time)), LeaseDurationSeconds: new(int32(15)),
		}}
	}
	for _, c := range []struct {
		seen objects
		want string
	}{
		{objects{lease: lease("host_1_tropopause", 0)}, "Leading host, Node"},
		{objects{lease: lease("host_1", 0)}, "Another manager leads host, Lease"},
		{objects{lease: lease("host_1_tropopause", 1)}, "No leader , Lease"},
		{objects{lease: lease("", 0)}, "No leader , Lease"},
		{objects{}, "No leader , Lease"},
		{objects{leaseErr: errors.New("no answer")}, "Unknown , Node"},
	} {
		c.seen.nodes = []*v1.Node{aNode(60, yes, yes)}
		s := describe(elected, c.seen, noon)
		if got := fmt.Sprintf("%s %s, %s", s.Leader.Label, s.Leader.Holder, s.Problems[0].Kind); got != c.want {
			t.Errorf("the leader and the first problem are %q, want %q", got, c.want)
		}
	}
}

func TestTroubledNodesComeFirstAndTheRestInNaturalOrder(t *testing.T) {
	rename := func(name string, n *v1.Node) any { return with(n, func(n *v1.Node) { n.ObjectMeta = named(name, 60) }) }
	var got []string
	for _, n := range describe(subject, cached(
		rename("a-10", aNode(60, yes, no)), rename("a-9", aNode(60, yes, no)), rename("y", aNode(60, no, no)), rename("z", aNode(60, yes, yes)),
	), noon).Nodes {
		got = append(got, n.Name)
	}
	if want := []string{"z", "y", "a-9", "a-10"}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestAFloodOfLongWarningsIsBoundedAndHidesNoRepair(t *testing.T) {
	all := []any{normal(30, "n", "Repaired"), normal(0, "n", "Synced"), with(warning(2, "older", "Odd"), writtenIn("other", "other"))}
	for i := range 2 * maxActivity {
		all = append(all, with(warning(1, fmt.Sprint("disk-", i), "Odd"), func(e *v1.Event) { e.Message = strings.Repeat("é", 4000) }))
	}
	s := describe(subject, cached(all...), noon)
	if len(s.Warnings) != maxActivity || len(s.Repairs) != 1 || s.Repairs[0].Label != "Repaired" || s.Repairs[0].Loop != "loop" {
		t.Fatalf("there are %d warnings, and the repairs %+v", len(s.Warnings), s.Repairs)
	}
	if last := s.Problems[len(s.Problems)-1]; len(s.Problems) != maxActivity+1 || last.Name != "other/older" {
		t.Errorf("there are %d problems, and the last is about %s", len(s.Problems), last.Name)
	}
	if message := s.Warnings[0].Message; len(message) > maxMessageBytes || !utf8.ValidString(message) {
		t.Errorf("a message has %d bytes: %q", len(message), message)
	}
	if want := []loop{{Name: "loop", Warnings: 2*maxActivity + 1}, {Name: "silent"}}; !slices.Equal(s.Loops, want) {
		t.Errorf("the loops are %+v, want %+v", s.Loops, want)
	}
}

// The API server puts no limit on these fields.
func TestAnEventIsSmallWhateverItHolds(t *testing.T) {
	long := strings.Repeat("a", 1<<20)
	e := with(warning(1, "disk", "Odd"), func(e *v1.Event) {
		e.Type, e.Reason, e.Message = long, long, long
		e.InvolvedObject = v1.ObjectReference{Kind: long, Name: long, UID: types.UID(long), FieldPath: long}
	})
	for _, source := range []string{"source", long} {
		e.Source.Component = source
		if kept, _ := newTrimmer(subject).event(e); kept.Size() > 10*maxMessageBytes {
			t.Errorf("%d bytes are kept of an event from %.10s", kept.Size(), source)
		}
	}
}

// Each is a valid time whose year, in UTC, has no four digits.
func TestAnOddTimeSpoilsNoSnapshot(t *testing.T) {
	for _, text := range []string{"9999-12-31T23:59:59-23:00", "0000-01-01T00:00:00+01:00"} {
		var odd metav1.Time
		looptest.Must(0, odd.UnmarshalQueryParameter(text))(t)
		seen := cached(
			with(warning(1, "disk", "Odd"), func(e *v1.Event) { e.FirstTimestamp, e.LastTimestamp = odd, odd }),
			with(aNode(60, no, no), func(n *v1.Node) { n.Status.Conditions[0].LastTransitionTime = odd }))
		if _, err := encode(describe(subject, seen, noon), nil); err != nil {
			t.Errorf("%s gives %v", text, err)
		}
	}
}

// BenchmarkSnapshot is the work of one refresh that finds a change, and the size of the cache that it reads.
func BenchmarkSnapshot(b *testing.B) {
	for _, size := range []int{500, 5000} {
		before := heapInUse()
		var nodes []any
		for i := range size {
			nodes = append(nodes, with(aNode(60, yes, no), func(n *v1.Node) {
				n.ObjectMeta = named(fmt.Sprint("node-", i), 60)
				n.Labels = map[string]string{v1.LabelTopologyZone: fmt.Sprint("zone-", i%3), v1.LabelInstanceTypeStable: "small"}
				n.Status.Addresses = []v1.NodeAddress{{Type: v1.NodeInternalIP, Address: fmt.Sprintf("172.16.%d.%d", i/256, i%256)}}
				n.Spec = v1.NodeSpec{ProviderID: fmt.Sprintf("cloud://zone/i-%017x", i*7919), PodCIDRs: []string{fmt.Sprintf("10.%d.%d.0/24", i/256, i%256)}}
			}))
		}
		seen := cached(nodes...)
		held := heapInUse() - before
		b.Run(fmt.Sprint(size), func(b *testing.B) {
			for b.Loop() {
				b.ReportMetric(float64(len(looptest.Must(encode(describe(subject, seen, noon), nil))(b).zipped)), "bytes-sent")
			}
			b.ReportMetric(held, "bytes-cached")
		})
	}
}

func heapInUse() float64 {
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc)
}
