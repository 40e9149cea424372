package statefulset

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/sets"
)

func noon() time.Time { return time.Date(2026, 1, 1, 12, 0, 0, 0, time.UTC) }

type edit = func(*appsv1.StatefulSet)

// newSet has the claim template data, and the defaults that the server would give it.
func newSet(replicas int32, edits ...edit) *appsv1.StatefulSet {
	labels := map[string]string{"app": web}
	set := &appsv1.StatefulSet{ObjectMeta: metav1.ObjectMeta{Name: web, Namespace: metav1.NamespaceDefault}, Spec: appsv1.StatefulSetSpec{
		Replicas: &replicas, ServiceName: "peers", Selector: &metav1.LabelSelector{MatchLabels: labels},
		Template: v1.PodTemplateSpec{
			ObjectMeta: metav1.ObjectMeta{Labels: labels},
			Spec:       v1.PodSpec{Containers: []v1.Container{{Name: "main", Image: "v1"}}},
		},
		VolumeClaimTemplates: []v1.PersistentVolumeClaim{claimTemplate("data")},
	}}
	for _, apply := range append([]edit{partition(0)}, edits...) {
		apply(set)
	}
	return set
}

func parallel(set *appsv1.StatefulSet) { set.Spec.PodManagementPolicy = appsv1.ParallelPodManagement }
func typeOnly(set *appsv1.StatefulSet) { set.Spec.UpdateStrategy.RollingUpdate = nil }

func onDelete(set *appsv1.StatefulSet) {
	set.Spec.UpdateStrategy = appsv1.StatefulSetUpdateStrategy{Type: appsv1.OnDeleteStatefulSetStrategyType}
}

func partition(n int32) edit {
	return func(set *appsv1.StatefulSet) {
		set.Spec.UpdateStrategy = appsv1.StatefulSetUpdateStrategy{
			Type: appsv1.RollingUpdateStatefulSetStrategyType, RollingUpdate: &appsv1.RollingUpdateStatefulSetStrategy{Partition: &n},
		}
	}
}

func maxUnavailable(limit string) edit {
	return func(set *appsv1.StatefulSet) {
		set.Spec.UpdateStrategy.RollingUpdate.MaxUnavailable = new(intstr.Parse(limit))
	}
}

func startAt(n int32) edit {
	return func(set *appsv1.StatefulSet) { set.Spec.Ordinals = &appsv1.StatefulSetOrdinals{Start: n} }
}

func minReady(seconds int32) edit {
	return func(set *appsv1.StatefulSet) { set.Spec.MinReadySeconds = seconds }
}

// newPod takes one of the states up, fresh (ready for 4 seconds), down, pending, failed, done and going.
func newPod(ordinal int64, revision, state string) *v1.Pod {
	name := fmt.Sprint(web, "-", ordinal)
	pod := &v1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: name, UID: types.UID(name), Labels: map[string]string{appsv1.ControllerRevisionHashLabelKey: revision}},
		Status:     v1.PodStatus{Phase: v1.PodRunning},
	}
	readyFor := func(d time.Duration) {
		pod.Status.Conditions = []v1.PodCondition{{Type: v1.PodReady, Status: v1.ConditionTrue, LastTransitionTime: metav1.NewTime(noon().Add(-d))}}
	}
	switch state {
	case "going":
		pod.DeletionTimestamp = new(metav1.NewTime(noon()))
		readyFor(time.Hour)
	case "up":
		readyFor(time.Hour)
	case "fresh":
		readyFor(4 * time.Second)
	case "pending":
		pod.Status.Phase = v1.PodPending
	case "failed":
		pod.Status.Phase = v1.PodFailed
	case "done":
		pod.Status.Phase = v1.PodSucceeded
	}
	return pod
}

// surveyOf is in a rollout from old to new, of which twin is a duplicate. Each pod is ordinal:revision:state.
func surveyOf(set *appsv1.StatefulSet, described string) *survey {
	var pods []*v1.Pod
	for word := range strings.FieldsSeq(described) {
		parts := strings.Split(word, ":")
		_, ordinal, _ := splitOrdinal("-" + parts[0])
		pods = append(pods, newPod(ordinal, parts[1], parts[2]))
	}
	return newSurvey(set, versions{"old", "new", sets.New("new", "twin")}, pods, noon())
}

func (p plan) String() string {
	var steps []string
	for _, v := range p.create {
		steps = append(steps, fmt.Sprintf("+%d:%s", v.ordinal, v.revision))
	}
	for _, pod := range p.finished {
		steps = append(steps, fmt.Sprint("~", ordinalOf(pod)))
	}
	for _, pod := range p.delete {
		steps = append(steps, fmt.Sprint("-", ordinalOf(pod)))
	}
	return strings.Join(steps, " ")
}

func never(int64) bool { return false }

func TestTheNextStep(t *testing.T) {
	for name, c := range map[string]struct {
		set        *appsv1.StatefulSet
		pods, want string
	}{
		"the lowest first":                   {newSet(3), "", "+0:new"},
		"a gap before the end":               {newSet(4), "0:new:up 2:new:up", "+1:new"},
		"not past an unready pod":            {newSet(3), "0:new:down", ""},
		"not past a terminating pod":         {newSet(3), "0:new:going", ""},
		"not past a pod that is only ready":  {newSet(3, minReady(5)), "0:new:fresh", ""},
		"past one that is available":         {newSet(3, minReady(4)), "0:new:fresh", "+1:new"},
		"all at once":                        {newSet(4, parallel), "1:new:down", "+0:new +2:new +3:new"},
		"from the start ordinal":             {newSet(2, parallel, startAt(5)), "4:new:up 7:new:up", "+5:new +6:new -7 -4"},
		"past the largest int32":             {newSet(2, parallel, startAt(math.MaxInt32)), "", "+2147483647:new +2147483648:new"},
		"finished pods in order":             {newSet(3), "0:new:done 1:new:failed", "~0"},
		"finished pods at once":              {newSet(2, parallel), "0:old:done 1:old:failed", "~0 ~1"},
		"the highest surplus first":          {newSet(1), "0:old:up 9:new:up 10:new:up", "-10"},
		"one surplus pod at a time":          {newSet(1), "0:new:up 1:new:up 2:new:going", ""},
		"no shrinking while one is down":     {newSet(1), "0:new:down 1:new:up", ""},
		"the only broken surplus pod":        {newSet(1), "0:new:up 1:new:up 2:new:down", "-2"},
		"not the second broken one":          {newSet(1), "0:new:up 1:new:down 2:new:down", ""},
		"but one that cannot recover":        {newSet(1), "0:new:up 1:new:failed 2:new:failed", "-2"},
		"a sound one above a broken one":     {newSet(1), "0:new:up 1:new:down 2:new:up", "-2"},
		"shrinking at once":                  {newSet(1, parallel), "0:new:down 1:new:down 2:new:going 3:new:up", "-3 -1"},
		"rolling from the top":               {newSet(3), "0:old:up 1:old:up 2:new:up", "-1"},
		"rolling awaits the new pod":         {newSet(2, parallel, minReady(5)), "0:old:up 1:new:fresh", ""},
		"rolling awaits a missing pod":       {newSet(2, parallel), "0:old:up", "+1:new"},
		"rolling awaits all, if ordered":     {newSet(2), "0:old:down 1:old:up", ""},
		"and only those above, if parallel":  {newSet(2, parallel), "0:old:down 1:old:down", "-1"},
		"a duplicate revision is up to date": {newSet(1), "0:twin:up", ""},
		"a partition":                        {newSet(3, partition(2)), "0:old:up 1:old:up 2:new:up", ""},
		"a partition past the end":           {newSet(1, partition(9)), "0:old:up", ""},
		"a partition counts from the start":  {newSet(2, parallel, partition(1), startAt(5)), "", "+5:old +6:new"},
		"no block: not yet reached":          {newSet(3, typeOnly), "1:old:up 2:new:down", "+0:old"},
		"no block: reached":                  {newSet(3, typeOnly), "0:old:up 2:new:up", "+1:new"},
		"OnDelete":                           {newSet(3, parallel, onDelete), "1:old:up 2:old:up", "+0:new"},
		"OnDelete leaves the old":            {newSet(1, onDelete), "0:old:up", ""},
		"two at a time":                      {newSet(3, maxUnavailable("2")), "0:old:up 1:old:up 2:old:up", "-2 -1"},
		"a percentage rounds down":           {newSet(3, maxUnavailable("60%")), "0:old:up 1:old:up 2:old:up", "-2"},
		"what is down counts":                {newSet(4, parallel, maxUnavailable("2")), "0:old:down 1:old:up 2:old:up 3:old:up", "-3 -0"},
		"what is ready is not down":          {newSet(3, parallel, minReady(5), maxUnavailable("2")), "0:old:fresh 1:old:fresh 2:old:fresh", ""},
	} {
		if got := surveyOf(c.set, c.pods).decide(never).String(); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestABlockedOrdinalHoldsUpOnlyAnOrderedSet(t *testing.T) {
	first := func(ordinal int64) bool { return ordinal == 0 }
	for want, set := range map[string]*appsv1.StatefulSet{"": newSet(2), "+1:new": newSet(2, parallel)} {
		if got := surveyOf(set, "").decide(first).String(); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestAHugeSetCostsOneBurst(t *testing.T) {
	s := surveyOf(newSet(math.MaxInt32, parallel), "0:old:up")
	if p := s.decide(never); len(p.create) != burst || len(p.delete) != 0 {
		t.Errorf("it creates %d and deletes %d", len(p.create), len(p.delete))
	}
}

func TestStatus(t *testing.T) {
	for name, c := range map[string]struct {
		set        *appsv1.StatefulSet
		pods, want string
	}{
		"half way":                  {newSet(3), "0:old:up 1:old:going 2:new:down", "old: 3 pods, 2 ready, 2 available, 1 current, 1 updated, 0s"},
		"the last is not ready":     {newSet(2), "0:new:pending 1:new:up", "old: 2 pods, 1 ready, 1 available, 0 current, 2 updated, 0s"},
		"done":                      {newSet(2, minReady(5)), "0:new:fresh 1:twin:up", "new: 2 pods, 2 ready, 1 available, 2 current, 2 updated, 1s"},
		"empty":                     {newSet(0), "", "new: 0 pods, 0 ready, 0 available, 0 current, 0 updated, 0s"},
		"OnDelete is never done":    {newSet(1, onDelete), "0:new:up", "old: 1 pods, 1 ready, 1 available, 0 current, 1 updated, 0s"},
		"shrinking to a partition":  {newSet(1, partition(1)), "0:old:up 1:new:up", "old: 2 pods, 2 ready, 2 available, 1 current, 1 updated, 0s"},
		"a revision that is no one": {newSet(1), "0:other:up", "old: 1 pods, 1 ready, 1 available, 0 current, 0 updated, 0s"},
	} {
		s, recheck := surveyOf(c.set, c.pods).status()
		if got := fmt.Sprintf("%s: %d pods, %d ready, %d available, %d current, %d updated, %s", s.CurrentRevision,
			s.Replicas, s.ReadyReplicas, s.AvailableReplicas, s.CurrentReplicas, s.UpdatedReplicas, recheck); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestAPodGetsOneVolumeForEachClaimTemplate(t *testing.T) {
	set := newSet(1)
	set.Spec.VolumeClaimTemplates = []v1.PersistentVolumeClaim{claimTemplate("logs"), claimTemplate("data"), claimTemplate("logs")}
	pod := &v1.Pod{Spec: v1.PodSpec{Volumes: []v1.Volume{{Name: "scratch"}, {Name: "data"}}}}
	personalise(pod, set, 7, "new")
	var got []string
	for _, volume := range pod.Spec.Volumes {
		if got = append(got, volume.Name); volume.PersistentVolumeClaim != nil {
			got = append(got, volume.PersistentVolumeClaim.ClaimName)
		}
	}
	if want := []string{"data", "data-web-7", "logs", "logs-web-7", "scratch"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
