package tainteviction

import (
	"math"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"pgregory.net/rapid"

	"github.com/tropopause/tropopause/internal/proptest"
)

const never = -1

func at(second int64) time.Time { return time.Unix(second, 0) }

func taint(key string, since int64) datedTaint {
	return datedTaint{v1.Taint{Key: key, Effect: v1.TaintEffectNoExecute}, at(since)}
}

func forever(key string) v1.Toleration {
	return v1.Toleration{Key: key, Operator: v1.TolerationOpExists}
}

func limited(key string, seconds int64) v1.Toleration {
	return v1.Toleration{Key: key, Operator: v1.TolerationOpExists, TolerationSeconds: &seconds}
}

func dueSecond(tolerations []v1.Toleration, arrived int64, taints []datedTaint) int64 {
	if due, doomed := deadline(&v1.Pod{Spec: v1.PodSpec{Tolerations: tolerations}}, at(arrived), taints); doomed {
		return due.Unix()
	}
	return never
}

func TestDeadline(t *testing.T) {
	type tolerations = []v1.Toleration
	one, two := []datedTaint{taint("a", 100)}, []datedTaint{taint("a", 100), taint("b", 200)}
	for name, test := range map[string]struct {
		tolerations   tolerations
		taints        []datedTaint
		arrived, want int64
	}{
		"no taint":                      {want: never},
		"not tolerated":                 {taints: one, want: 100},
		"another value":                 {tolerations: tolerations{{Key: "a", Value: "x"}}, taints: one, want: 100},
		"another effect":                {tolerations: tolerations{{Key: "a", Effect: v1.TaintEffectNoSchedule}}, taints: one, want: 100},
		"everything tolerated":          {tolerations: tolerations{forever("")}, taints: two, want: never},
		"one of two tolerated":          {tolerations: tolerations{forever("a")}, taints: two, want: 200},
		"the shortest wins":             {tolerations: tolerations{limited("a", 500), limited("b", 30)}, taints: two, want: 230},
		"the earliest wins":             {tolerations: tolerations{limited("a", 110), limited("b", 30)}, taints: two, want: 210},
		"the first match counts":        {tolerations: tolerations{forever(""), limited("a", 30)}, taints: one, want: never},
		"a toleration of no taint":      {tolerations: tolerations{limited("c", 1), limited("a", 30)}, taints: one, want: 130},
		"the pod came after the taint":  {tolerations: tolerations{limited("a", 30)}, taints: one, arrived: 150, want: 180},
		"negative":                      {tolerations: tolerations{limited("a", math.MinInt64)}, taints: one, want: 100},
		"more than a duration can hold": {tolerations: tolerations{limited("a", math.MaxInt64)}, taints: one, want: 100 + longestToleration},
	} {
		if got := dueSecond(test.tolerations, test.arrived, test.taints); got != test.want {
			t.Errorf("%s: due at %d, want %d", name, got, test.want)
		}
	}
}

func TestWhichTaintsKeepTheirDate(t *testing.T) {
	known := []datedTaint{taint("a", 100), taint(v1.TaintNodeNotReady, 100)}
	for name, test := range map[string]struct {
		taint v1.Taint
		want  int64
	}{
		"unchanged":              {v1.Taint{Key: "a"}, 100},
		"new":                    {v1.Taint{Key: "b"}, 200},
		"new value":              {v1.Taint{Key: "a", Value: "x"}, 200},
		"added again":            {v1.Taint{Key: v1.TaintNodeNotReady, TimeAdded: &metav1.Time{Time: at(150)}}, 200},
		"said to be long ago":    {v1.Taint{Key: "b", TimeAdded: &metav1.Time{Time: at(1)}}, 200},
		"the same outage, worse": {v1.Taint{Key: v1.TaintNodeUnreachable}, 100},
	} {
		if got := dated([]v1.Taint{test.taint}, known, at(200))[0].since.Unix(); got != test.want {
			t.Errorf("%s: since %d, want %d", name, got, test.want)
		}
	}
}

func TestARestartNeverBringsAnEvictionForward(t *testing.T) {
	key := rapid.SampledFrom([]string{"a", "b", v1.TaintNodeNotReady, v1.TaintNodeUnreachable})
	proptest.Check(t, func(t *rapid.T) {
		var tolerations []v1.Toleration
		for _, k := range rapid.SliceOfN(key, 0, 5).Draw(t, "tolerated") {
			tolerations = append(tolerations, rapid.SampledFrom([]v1.Toleration{forever(k), limited(k, rapid.Int64().Draw(t, "seconds"))}).Draw(t, "toleration"))
		}
		var known []datedTaint
		for now := range int64(5) {
			var taints []v1.Taint
			for _, k := range rapid.SliceOfDistinct(key, rapid.ID).Draw(t, "taints") {
				taints = append(taints, taint(k, 0).Taint)
			}
			known = dated(taints, known, at(now))
			kept, restarted := dueSecond(tolerations, 0, known), dueSecond(tolerations, now, dated(taints, nil, at(now)))
			if restarted < kept || (kept == never) != (restarted == never) {
				t.Fatalf("due at %d, but after a restart at %d", kept, restarted)
			}
		}
	})
}
