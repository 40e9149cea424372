package deployment

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
)

func TestSurgeRoundsUpAndUnavailabilityDown(t *testing.T) {
	for name, test := range map[string]struct {
		d           *appsv1.Deployment
		most, least int64
	}{
		"defaults":           {web("a"), 13, 8},
		"one replica":        {web("a", replicas(1)), 2, 1},
		"numbers":            {web("a", rolling("2", "4")), 12, 6},
		"both round to zero": {web("a", rolling("0", "5%")), 10, 9},
		"more than all":      {web("a", rolling("0", "30")), 10, 0},
		"no replicas":        {web("a", replicas(0)), 0, 0},
		"the largest surge":  {web("a", rolling("2147483647", "0")), 2147483657, 10},
		"recreate":           {web("a", recreating), 10, 10},
	} {
		if got := limitsOf(test.d); got.most != test.most || got.least != test.least {
			t.Errorf("%s: %+v, want between %d and %d", name, got, test.least, test.most)
		}
	}
}

func TestOneStep(t *testing.T) {
	deleted := func(d *appsv1.Deployment) { d.DeletionTimestamp = new(metav1.Now()) }
	for name, test := range map[string]struct {
		d *appsv1.Deployment
		// sets were sized for ten replicas and a surge of three.
		sets  string
		tweak func([]*appsv1.ReplicaSet)
		want  string
	}{
		"the first":               {d: web("a"), want: "1:a=10"},
		"paused from the start":   {d: web("a", paused)},
		"being deleted":           {d: web("b", deleted), sets: "a 10 10", want: "1:a=10"},
		"a rollout starts":        {d: web("b"), sets: "a 10 10", want: "1:a=8 2:b=3"},
		"room is filled":          {d: web("b"), sets: "a 8 8,b 3 0", want: "1:a=8 2:b=5"},
		"new pods free old":       {d: web("b"), sets: "a 8 8,b 5 3", want: "1:a=5 2:b=5"},
		"unhealthy go first":      {d: web("c"), sets: "a 5 5,b 5 2,c 3 0", want: "1:a=5 2:b=3 3:c=3"},
		"then the oldest":         {d: web("c"), sets: "a 5 5,b 5 4,c 3 1", want: "1:a=3 2:b=4 3:c=3"},
		"unhealthy may recover":   {d: web("b"), sets: "a 8 0,b 5 0", want: "1:a=8 2:b=5"},
		"going back":              {d: web("a"), sets: "a 8 8,b 5 0", want: "2:b=0 3:a=8"},
		"old pods hold the surge": {d: web("b"), sets: "a 8 8,b 3 0", tweak: func(s []*appsv1.ReplicaSet) { s[0].Status.Replicas = 10 }, want: "1:a=8 2:b=3"},
		"its own pods do not":     {d: web("b"), sets: "a 8 8,b 1 0", tweak: func(s []*appsv1.ReplicaSet) { s[1].Status.Replicas = 4 }, want: "1:a=8 2:b=5"},
		"a stale count frees none": {
			d: web("b"), sets: "a 8 8,b 5 5", tweak: func(s []*appsv1.ReplicaSet) { s[1].Generation++ }, want: "1:a=8 2:b=5",
		},

		"scaled":                 {d: web("a", replicas(4)), sets: "a 10 10", want: "1:a=4"},
		"scaled up in shares":    {d: web("b", replicas(15), rolling("3", "2")), sets: "a 8 8,b 5 0", want: "1:a=11 2:b=7"},
		"scaled down in shares":  {d: web("b", replicas(5), rolling("3", "2")), sets: "a 8 8,b 5 0", want: "1:a=5 2:b=3"},
		"scaled to nothing":      {d: web("b", replicas(0), rolling("3", "2")), sets: "a 8 8,b 5 0", want: "1:a=0 2:b=0"},
		"the newer gains first":  {d: web("b", replicas(12), rolling("3", "2"), paused), sets: "a 6 6,b 6 0", want: "1:a=7 2:b=8"},
		"a huge surge is capped": {d: web("b", replicas(11), rolling("9999", "0"), paused), sets: "a 8 8,b 5 0", want: "1:a=11 2:b=11"},
		"half-written shares": {
			d: web("b", replicas(15), rolling("3", "2")), sets: "a 8 8,b 5 0", want: "1:a=11 2:b=7",
			tweak: func(s []*appsv1.ReplicaSet) { limits{desired: 15, most: 18}.assign(s[0], 11) },
		},
		"paused midway":           {d: web("b", paused), sets: "a 8 8,b 5 5", want: "1:a=8 2:b=5"},
		"paused and scaled":       {d: web("b", paused, replicas(12)), sets: "a 10 10", want: "1:a=12"},
		"paused, up from nothing": {d: web("c", paused), sets: "a 0 0,b 0 0", want: "1:a=0 2:b=10"},
		"paused when done":        {d: web("b", paused), sets: "a 2 2,b 10 10", want: "1:a=0 2:b=10"},

		"recreate stops all":   {d: web("b", recreating, replicas(20)), sets: "a 10 10", want: "1:a=0"},
		"recreate waits":       {d: web("b", recreating), sets: "a 0 0", tweak: func(s []*appsv1.ReplicaSet) { s[0].Generation++ }, want: "1:a=0"},
		"recreate starts all":  {d: web("b", recreating), sets: "a 0 0", want: "1:a=0 2:b=10"},
		"recreate from midway": {d: web("b", recreating, replicas(20)), sets: "a 8 8,b 5 0", want: "1:a=0 2:b=5"},
		"recreate grows last":  {d: web("b", recreating, replicas(20)), sets: "a 0 0,b 5 0", tweak: func(s []*appsv1.ReplicaSet) { s[0].Status.Replicas = 1 }, want: "1:a=0 2:b=5"},
		"recreate is scaled":   {d: web("a", recreating, replicas(4)), sets: "a 10 10", want: "1:a=4"},

		"history is cut":        {d: web("d", history(1)), sets: "a 0 0,b 0 0,c 0 0,d 10 10", want: "3:c=0 4:d=10"},
		"not before completion": {d: web("b", history(0)), sets: "a 0 0,b 10 9", want: "1:a=0 2:b=10"},
		"never one with pods":   {d: web("c", history(0), paused), sets: "a 0 0,b 10 10", want: "2:b=10"},
	} {
		var sets []*appsv1.ReplicaSet
		if test.sets != "" {
			sets = stored(web(""), strings.Split(test.sets, ",")...)
		}
		if test.tweak != nil {
			test.tweak(sets)
		}
		if got := summary(applied(sets, decide(sceneOf(test.d, sets)))); got != test.want {
			t.Errorf("%s: got %q, want %q", name, got, test.want)
		}
	}
}

func TestGoingBackRenumbersTheReplicaSetInOneWrite(t *testing.T) {
	d := web("a", rolling("3", "0"), annotated("kubernetes.io/change-cause", "undo"), annotated(v1.LastAppliedConfigAnnotation, "{}"), annotated(revisionAnnotation, "9"))
	d.Spec.MinReadySeconds = 7
	sets := stored(d, "a 0 0", "b 10 10")
	sets[0].Annotations[revisionAnnotation], sets[0].Annotations[historyAnnotation], sets[1].Annotations[revisionAnnotation] = "3", "1", "4"
	p := decide(sceneOf(d, sets))
	got := applied(sets, p)[0]
	want := map[string]string{
		revisionAnnotation: "5", historyAnnotation: "1,3", desiredAnnotation: "10", mostAnnotation: "13", "kubernetes.io/change-cause": "undo",
	}
	if diff := cmp.Diff(want, got.Annotations); diff != "" || got.Spec.MinReadySeconds != 7 || len(p.changes) != 1 {
		t.Errorf("%d writes, minReadySeconds %d, annotations (-want +got):\n%s", len(p.changes), got.Spec.MinReadySeconds, diff)
	}
}

func TestRevisionHistoryStaysShort(t *testing.T) {
	var got string
	for n := range int64(1000) {
		got = extendHistory(got, n)
	}
	if len(got) > maxHistoryLength || !strings.HasPrefix(got, "500,") || !strings.HasSuffix(got, ",999") {
		t.Errorf("history = %s", got)
	}
}

func TestTheOldestOfEqualReplicaSetsIsCurrent(t *testing.T) {
	d := web("a")
	sets := stored(d, "a 1 1", "a 1 1")
	sets[0].Name, sets[0].CreationTimestamp = "a-newer", metav1.Unix(2, 0)
	sets[1].Name, sets[1].CreationTimestamp = "b-older", metav1.Unix(1, 0)
	if current, _ := split(d, sets); current != sets[1] {
		t.Errorf("current is %s", current.Name)
	}
}

func TestANamesakeIsCurrentOnlyIfAdmissionAlteredIt(t *testing.T) {
	d := web("a")
	for name, test := range map[string]struct {
		generation int64
		source     string
		current    bool
	}{
		"as it was created":  {generation: 1, current: true},
		"marked":             {generation: 5, source: sourceOf(d, newReplicaSet(d, nil)), current: true},
		"edited later":       {generation: 2},
		"marked for another": {generation: 2, source: sourceOf(d, stored(d, "b 0 0")[0])},
	} {
		set := newReplicaSet(d, nil)
		set.Spec.Template.Spec.Containers[0].Image = "mirror/a"
		set.Generation, set.Annotations[sourceAnnotation] = test.generation, test.source
		if p := decide(sceneOf(d, []*appsv1.ReplicaSet{set})); (p.current != "") != test.current || p.collided == test.current {
			t.Errorf("%s: %+v", name, p)
		}
	}
}

func TestALongNameLeavesRoomForTheHash(t *testing.T) {
	for _, name := range []string{strings.Repeat("a", 253), strings.Repeat("a.", 126) + "a", "a" + strings.Repeat("a.", 125) + "a"} {
		d := web("a")
		d.Name = name
		if problems := validation.IsDNS1123Subdomain(newReplicaSet(d, nil).Name); len(problems) > 0 {
			t.Errorf("%s: %s", name, problems)
		}
	}
}

func TestRollbackByAnnotation(t *testing.T) {
	for name, test := range map[string]struct {
		to, sets      string
		pause         bool
		reason, image string
	}{
		"a revision":   {to: "1", sets: "a 0 0,b 0 0,c 1 1", reason: "DeploymentRollback", image: "a"},
		"the previous": {to: "0", sets: "a 0 0,b 0 0,c 1 1", reason: "DeploymentRollback", image: "b"},
		"the current":  {to: "2", sets: "a 0 0,c 1 1", reason: "DeploymentRollbackTemplateUnchanged", image: "c"},
		"unknown":      {to: "7", sets: "a 0 0,c 1 1", reason: "DeploymentRollbackRevisionNotFound", image: "c"},
		"no previous":  {to: "0", sets: "c 1 1", reason: "DeploymentRollbackRevisionNotFound", image: "c"},
		"paused":       {to: "1", sets: "a 0 0,c 1 1", pause: true},
		"no number":    {to: "last", sets: "a 0 0,c 1 1"},
	} {
		d := web("c", annotated(appsv1.DeprecatedRollbackTo, test.to), annotated("of-c", "x"), annotated(revisionAnnotation, "3"))
		d.Spec.Paused = test.pause
		sets := stored(d, strings.Split(test.sets, ",")...)
		for _, set := range sets {
			set.Annotations["of-"+imageOf(set)] = "x"
		}
		back, asked := planRollback(d, sets)
		if back.reason != test.reason {
			t.Errorf("%s: the reason is %q", name, back.reason)
		} else if asked {
			want := web(test.image, annotated("of-"+test.image, "x"), annotated(revisionAnnotation, "3"))
			if diff := cmp.Diff(want, back.result); diff != "" {
				t.Errorf("%s (-want +got):\n%s", name, diff)
			}
		}
	}
}
