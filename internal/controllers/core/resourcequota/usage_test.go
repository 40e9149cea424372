package resourcequota

import (
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	quota "k8s.io/apiserver/pkg/quota/v1"
	"pgregory.net/rapid"

	"github.com/tropopause/tropopause/internal/proptest"
)

// These are the states that no create reaches, so that admission cannot be asked.
func TestUseInLaterLife(t *testing.T) {
	now := time.Now()
	pod := func(edit func(*v1.Pod)) *v1.Pod {
		p := &v1.Pod{Spec: v1.PodSpec{Containers: []v1.Container{{Name: "c", Resources: v1.ResourceRequirements{Requests: amounts("cpu=4")}}}}}
		edit(p)
		return p
	}
	terminating := func(since time.Duration) *v1.Pod {
		return pod(func(p *v1.Pod) {
			p.DeletionTimestamp, p.DeletionGracePeriodSeconds = &metav1.Time{Time: now.Add(-since)}, new(int64(30))
		})
	}
	for name, tc := range map[string]struct {
		object metav1.Object
		want   string
		lapses time.Time
	}{
		"failed":            {object: pod(func(p *v1.Pod) { p.Status.Phase = v1.PodFailed }), want: "cpu=0 pods=0 count/pods=1"},
		"terminating":       {object: terminating(20 * time.Second), want: "cpu=4 pods=1", lapses: now.Add(10 * time.Second)},
		"stuck terminating": {object: terminating(time.Minute), want: "cpu=0 pods=0 count/pods=1"},
		"an infeasible resize": {want: "cpu=2", object: pod(func(p *v1.Pod) {
			p.Status.Conditions = []v1.PodCondition{{Type: v1.PodResizePending, Reason: v1.PodReasonInfeasible}}
			p.Status.ContainerStatuses = []v1.ContainerStatus{
				{Name: "c", Resources: &v1.ResourceRequirements{Requests: amounts("cpu=1")}, AllocatedResources: amounts("cpu=2")},
			}
		})},
		"a claim that was given more": {want: "requests.storage=5Gi", object: &v1.PersistentVolumeClaim{
			Spec:   v1.PersistentVolumeClaimSpec{Resources: v1.VolumeResourceRequirements{Requests: amounts("storage=1Gi")}},
			Status: v1.PersistentVolumeClaimStatus{AllocatedResources: amounts("storage=5Gi")},
		}},
	} {
		names := quota.ResourceNames(amounts(tc.want))
		r, _ := userOf(names[0])
		if got := tally(&v1.ResourceQuota{}, r, names, []metav1.Object{tc.object}, now); !quota.Equals(got.used, amounts(tc.want)) || !got.lapses.Equal(tc.lapses) {
			t.Errorf("%s: got %v until %v, want %s until %v", name, describe(got.used), got.lapses, tc.want, tc.lapses)
		}
	}
}

func TestNamesThatAdmissionNeverChargesAreLeftOut(t *testing.T) {
	for name := range amounts("limits.example.com/gpu=1 example.com/gpu=1 requests.kubernetes.io/x=1 count/events=1 a.storageclass.storage.k8s.io/x=1") {
		if r, charged := userOf(name); charged {
			t.Errorf("%s is charged to %s", name, r)
		}
	}
}

func TestAnExcessIsOverdueOnlyIfItLastedAndThenSoon(t *testing.T) {
	const ticks = 4
	proptest.Check(t, func(t *rapid.T) {
		history := rapid.SliceOfN(rapid.Int64Range(0, 3), 1, 30).Draw(t, "excess")
		l, quiet := &ledger{}, 0
		for i, amount := range history {
			overdue := l.observe(v1.ResourceList{"pods": number(amount)}, time.Unix(int64(i), 0), ticks*time.Second)
			due, isDue := overdue["pods"]
			if quiet++; amount == 0 {
				quiet = 0
			}
			if isDue != (quiet > ticks) {
				t.Fatalf("at %d, after %d with an excess, %v is overdue", i, quiet, describe(overdue))
			}
			if isDue {
				for _, earlier := range history[i-ticks : i+1] {
					if due.Value() > earlier {
						t.Fatalf("at %d, %d is overdue, though the excess was lately %d", i, due.Value(), earlier)
					}
				}
				l.forget(overdue)
				quiet = 0
			}
		}
	})
}
