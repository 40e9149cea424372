package autoscaler

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	autoscalingv2 "k8s.io/api/autoscaling/v2"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"pgregory.net/rapid"

	"github.com/tropopause/tropopause/internal/proptest"
)

const broken = -1

// asking gives the situation a metric for each count, which asks for that many replicas.
func (s *situation) asking(counts ...int32) *situation {
	s.spec.Metrics, s.readings, s.tolerance = nil, nil, 0
	metric := parse[autoscalingv2.MetricSpec](sharedAt50)
	for _, n := range counts {
		r := reading{total: 50 * float64(n)}
		if n == broken {
			r.err = errors.New("no answer")
		}
		s.spec.Metrics, s.readings = append(s.spec.Metrics, metric), append(s.readings, r)
	}
	return s
}

func summary(p plan) string {
	words := []string{fmt.Sprint(p.replicas)}
	for _, c := range withConditions(nil, noon(), p.conditions...) {
		if !slices.Contains([]string{reasonGotScale, reasonReady, reasonValidMetric, reasonWithinRange}, c.Reason) {
			words = append(words, c.Reason)
		}
	}
	for _, trouble := range p.problems {
		words = append(words, "!"+trouble.reason)
	}
	return strings.Join(words, " ")
}

func ago(seconds int, replicas int32) []entry {
	return []entry{{noon().Add(-time.Duration(seconds) * time.Second), replicas}}
}

func TestDecisions(t *testing.T) {
	const policies = `policies: [{type: Pods, value: 2, periodSeconds: 60}, {type: Percent, value: 10, periodSeconds: 60}]`
	up := func(more string) string { return `behavior: {scaleUp: {` + policies + `, ` + more + `}}` }
	down := func(more string) string { return `behavior: {scaleDown: {` + policies + `, ` + more + `}}` }
	const gaveUp = " FailedGetExternalMetric !FailedGetExternalMetric !FailedComputeMetricsReplicas"
	for name, c := range map[string]struct {
		s    *situation
		h    history
		want string
	}{
		"a target at zero":              {s: scene(0, ""), want: "0 ScalingDisabled"},
		"zero that is allowed":          {s: scene(0, "minReplicas: 0").asking(2), want: "2"},
		"above the bounds":              {s: scene(9, "maxReplicas: 5"), want: "5"},
		"below the bounds":              {s: scene(1, "minReplicas: 3"), want: "3"},
		"the highest metric wins":       {s: scene(5, "").asking(2, 7, 6), want: "7"},
		"a failure allows a rise":       {s: scene(5, "").asking(broken, 7), want: "7 !FailedGetExternalMetric"},
		"and no change":                 {s: scene(5, "").asking(broken, 5), want: "5 !FailedGetExternalMetric"},
		"but no fall":                   {s: scene(5, "").asking(2, broken), want: "5" + gaveUp},
		"only failures, at zero":        {s: scene(0, "minReplicas: 0").asking(broken), want: "0" + gaveUp},
		"no metrics":                    {s: scene(5, ""), want: "5 InvalidMetricSourceType !InvalidMetricSourceType !FailedComputeMetricsReplicas"},
		"a rise to four":                {s: scene(1, "").asking(50), want: "4 ScaleUpLimit"},
		"or to double":                  {s: scene(5, "").asking(50), want: "10 ScaleUpLimit"},
		"the maximum":                   {s: scene(5, "maxReplicas: 10").asking(50), want: "10 TooManyReplicas"},
		"the minimum":                   {s: scene(5, "minReplicas: 2").asking(0), want: "2 TooFewReplicas"},
		"a recent peak":                 {scene(9, "").asking(2), history{recommendations: ago(299, 6)}, "6 ScaleDownStabilized"},
		"an old peak":                   {scene(9, "").asking(2), history{recommendations: ago(300, 6)}, "2"},
		"a peak is pursued":             {scene(4, "").asking(2), history{recommendations: ago(15, 6)}, "6 ScaleDownStabilized"},
		"but not with a behavior":       {scene(4, "behavior: {}").asking(2), history{recommendations: ago(15, 6)}, "4 ScaleDownStabilized"},
		"the count at the start":        {scene(9, "").asking(2), history{found: ago(15, 9)[0]}, "9 ScaleDownStabilized"},
		"is not blamed at a bound":      {scene(3, "minReplicas: 3").asking(1), history{found: ago(15, 3)[0]}, "3 TooFewReplicas"},
		"a window for rising":           {scene(4, up("stabilizationWindowSeconds: 60")).asking(9), history{recommendations: ago(15, 5)}, "5 ScaleUpStabilized"},
		"no window for falling":         {scene(4, down("stabilizationWindowSeconds: 0")).asking(3), history{recommendations: ago(0, 9)}, "3"},
		"the larger rise":               {s: scene(50, up("")).asking(99), want: "55 ScaleUpLimit"},
		"the smaller rise":              {s: scene(50, up("selectPolicy: Min")).asking(99), want: "52 ScaleUpLimit"},
		"no rise":                       {s: scene(50, up("selectPolicy: Disabled")).asking(99), want: "50 ScaleUpLimit"},
		"the rest of a rise":            {scene(53, up("")).asking(99), history{changes: ago(59, 3)}, "55 ScaleUpLimit"},
		"a rise in a new period":        {scene(53, up("")).asking(99), history{changes: ago(60, 3)}, "59 ScaleUpLimit"},
		"a fall may be undone":          {scene(40, up("")).asking(99), history{changes: ago(30, -10)}, "55 ScaleUpLimit"},
		"an overspent rise is no fall":  {scene(70, up("")).asking(99), history{changes: ago(30, 20)}, "70 ScaleUpLimit"},
		"the larger fall":               {s: scene(45, down("")).asking(1), want: "40 ScaleDownLimit"},
		"the smaller fall":              {s: scene(45, down("selectPolicy: Min")).asking(1), want: "43 ScaleDownLimit"},
		"no fall":                       {s: scene(45, down("selectPolicy: Disabled")).asking(1), want: "45 ScaleDownLimit"},
		"the rest of a fall":            {scene(42, down("")).asking(1), history{changes: ago(59, -3)}, "40 ScaleDownLimit"},
		"a fall after an unknown one":   {scene(42, down("")).asking(1), history{unknownChange: ago(59, 0)[0].at}, "42 ScaleDownLimit"},
		"a rise after an unknown one":   {scene(50, up("")).asking(99), history{unknownChange: noon()}, "55 ScaleUpLimit"},
		"a count that doubling exceeds": {s: scene(2e9, "maxReplicas: 2147483647").asking(math.MaxInt32), want: "2147483647"},
	} {
		if got := summary(c.s.decide(&c.h)); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func drawRules(t *rapid.T) *autoscalingv2.HPAScalingRules {
	return &autoscalingv2.HPAScalingRules{
		StabilizationWindowSeconds: new(rapid.Int32Range(0, 90).Draw(t, "window")),
		Policies: []autoscalingv2.HPAScalingPolicy{{
			Type:          rapid.SampledFrom([]autoscalingv2.HPAScalingPolicyType{"Pods", "Percent"}).Draw(t, "type"),
			Value:         rapid.Int32Range(1, 30).Draw(t, "value"),
			PeriodSeconds: rapid.Int32Range(1, 90).Draw(t, "period"),
		}},
	}
}

// The referee knows every count and recommendation, while the loop forgets all at each restart.
func TestNoRunOfLoadsAndRestartsBreaksTheBehavior(t *testing.T) {
	proptest.Check(t, func(t *rapid.T) {
		s := scene(rapid.Int32Range(2, 60).Draw(t, "replicas"), "minReplicas: 2, maxReplicas: 60").asking(0)
		up, down := drawRules(t), drawRules(t)
		s.spec.Behavior = &autoscalingv2.HorizontalPodAutoscalerBehavior{ScaleUp: up, ScaleDown: down}
		a, counts := &autoscaler{}, []entry{{replicas: s.current}}
		h, asked := newHistory(a, s.current, s.now), []entry{}
		// allowed is the count when the rules' period began, and how far they let it move from there.
		allowed := func(rules *autoscalingv2.HPAScalingRules) (start, change int32) {
			policy := rules.Policies[0]
			for _, c := range counts {
				if s.now.Sub(c.at) >= time.Duration(policy.PeriodSeconds)*time.Second {
					start = c.replicas
				}
			}
			if policy.Type == "Percent" {
				return start, (start*policy.Value + 99) / 100
			}
			return start, policy.Value
		}
		restarted := false
		for range 30 {
			s.now = s.now.Add(time.Duration(rapid.IntRange(1, 30).Draw(t, "seconds")) * time.Second)
			if rapid.IntRange(0, 19).Draw(t, "restart") == 19 {
				h, restarted, asked = newHistory(a, s.current, s.now), true, []entry{{s.now, s.current}}
			}
			want := rapid.Int32Range(0, 80).Draw(t, "load")
			s.existing, s.readings[0].total, asked = s.current, 50*float64(want), append(asked, entry{s.now, want})
			p := s.decide(h)
			rising, falling := p.replicas > s.current, p.replicas < s.current
			if p.replicas < 2 || p.replicas > 60 || rising && p.replicas > want || falling && p.replicas < want {
				t.Fatalf("from %d to %d, for %d", s.current, p.replicas, want)
			}
			for _, e := range asked {
				if age := int32(s.now.Sub(e.at).Seconds()); falling && age < *down.StabilizationWindowSeconds && p.replicas < e.replicas ||
					rising && age < *up.StabilizationWindowSeconds && p.replicas > e.replicas {
					t.Fatalf("from %d to %d, though %d was asked for %d s ago", s.current, p.replicas, e.replicas, age)
				}
			}
			if start, change := allowed(down); falling && p.replicas < start-change {
				t.Fatalf("down to %d in a period that began with %d", p.replicas, start)
			}
			if start, change := allowed(up); rising && !restarted && p.replicas > start+change {
				t.Fatalf("up to %d in a period that began with %d", p.replicas, start)
			}
			h.recommend(entry{s.now, *p.recommended}, max(s.windows()))
			if rising || falling {
				h.resized(resize{s.now, s.current, p.replicas})
			}
			a.Status = s.statusAfter(a.Status, p, h)
			s.current, counts = p.replicas, append(counts, entry{s.now, p.replicas})
		}
	})
}

func TestAWriteThatFailedCountsIfItHappened(t *testing.T) {
	for current, want := range map[int32]float64{5: 0, 3: -2} {
		h := &history{unconfirmed: &resize{noon(), 5, 3}}
		h.confirm(current)
		h.confirm(3)
		if got := h.netChange(time.Time{}); got != want {
			t.Errorf("with %d replicas, the change is %v", current, got)
		}
	}
}

func TestWhenAnEarlierManagerLastScaled(t *testing.T) {
	earlier, reported := noon().Add(-time.Minute), []condition{standard(reasonReady)}
	for name, c := range map[string]struct {
		status autoscalingv2.HorizontalPodAutoscalerStatus
		want   time.Time
	}{
		"never":             {},
		"as it says":        {autoscalingv2.HorizontalPodAutoscalerStatus{Conditions: reported, DesiredReplicas: 3, LastScaleTime: &metav1.Time{Time: earlier}}, earlier},
		"without a word":    {autoscalingv2.HorizontalPodAutoscalerStatus{Conditions: reported, DesiredReplicas: 4}, noon()},
		"by a faulty clock": {autoscalingv2.HorizontalPodAutoscalerStatus{LastScaleTime: &metav1.Time{Time: noon().AddDate(1, 0, 0)}}, noon()},
	} {
		if got := newHistory(&autoscaler{Status: c.status}, 3, noon()).unknownChange; !got.Equal(c.want) {
			t.Errorf("%s: got %s", name, got)
		}
	}
}

func TestTheStatusChangesOnlyInMeaning(t *testing.T) {
	s, h := scene(5, "").asking(5), &history{}
	good := s.statusAfter(autoscalingv2.HorizontalPodAutoscalerStatus{}, s.decide(h), h)
	for i := range good.Conditions {
		good.Conditions[i].Message = "in another manager's words"
	}
	s.now = s.now.Add(time.Hour)
	if again := s.statusAfter(good, s.decide(h), h); !sameMeaning(good, again) {
		t.Errorf("%+v became %+v", good, again)
	}

	bad := s.statusAfter(good, s.asking(broken).decide(h), h)
	if active := bad.Conditions[1]; bad.DesiredReplicas != 5 || len(bad.CurrentMetrics) != 1 || !active.LastTransitionTime.Time.Equal(s.now) ||
		!bad.Conditions[0].LastTransitionTime.Time.Equal(noon()) {
		t.Errorf("after a failure the status is %+v", bad)
	}
	s.readings[0].err = errors.New(strings.Repeat("é", maxMessage))
	worse := s.statusAfter(bad, s.decide(h), h)
	if message := worse.Conditions[1].Message; sameMeaning(bad, worse) || len(message) > maxMessage || !utf8.ValidString(message) {
		t.Errorf("after another failure the status is %+v", worse)
	}
}
