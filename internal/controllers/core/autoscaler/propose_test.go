package autoscaler

import (
	"cmp"
	"fmt"
	"math"
	"strings"
	"testing"

	autoscalingv2 "k8s.io/api/autoscaling/v2"
	v1 "k8s.io/api/core/v1"
	metricsv1beta1 "k8s.io/metrics/pkg/apis/metrics/v1beta1"
	"pgregory.net/rapid"

	"github.com/tropopause/tropopause/internal/proptest"
)

func describe(p proposal) string {
	switch v := p.value; {
	case p.err != nil:
		return p.err.Error()
	case v.AverageUtilization != nil:
		return fmt.Sprintf("%d at %d%%", p.replicas, *v.AverageUtilization)
	default:
		return fmt.Sprintf("%d at %s", p.replicas, cmp.Or(v.Value, v.AverageValue))
	}
}

func TestWhatAMetricProposes(t *testing.T) {
	for name, c := range map[string]struct {
		metric  string
		current int32
		pods    string
		total   float64
		want    string
	}{
		"busy":                                  {cpuAt50, 2, "100 110", 0, "5 at 105%"},
		"idle":                                  {cpuAt50, 4, "20 20 20 20", 0, "2 at 20%"},
		"at the top of the tolerance":           {cpuAt50, 2, "55 55", 0, "2 at 55%"},
		"just past it":                          {cpuAt50, 2, "56 56", 0, "3 at 56%"},
		"a whole number is not rounded up":      {cpuAt50, 25, strings.Repeat("110 ", 25), 0, "55 at 110%"},
		"silent pods are idle on the way up":    {cpuAt50, 4, "70 70 silent silent", 0, "4 at 70%"},
		"and do not stop a clear rise":          {cpuAt50, 3, "150 150 silent", 0, "6 at 150%"},
		"and use their request on the way down": {cpuAt50, 5, "5 5 5 5 silent", 0, "3 at 5%"},
		"which cannot cause a rise":             {cpuAt50, 3, "40 silent silent", 0, "3 at 40%"},
		"nor can extra pods":                    {cpuAt50, 1, "30 30 30 30 30 silent", 0, "1 at 30%"},
		"starting pods damp a rise":             {cpuAt50, 4, "90 90 booting:900 pending", 0, "4 at 90%"},
		"and are left out of a fall":            {cpuAt50, 4, "20 20 booting:900 pending", 0, "1 at 20%"},
		"a sample from before readiness":        {cpuAt50, 2, "50 justReady:900", 0, "2 at 50%"},
		"a sample from after it":                {cpuAt50, 2, "50 warm:150", 0, "4 at 100%"},
		"a pod that was never ready":            {cpuAt50, 2, "50 neverReady:900", 0, "2 at 50%"},
		"a pod that is unready under load":      {cpuAt50, 2, "50 overloaded:150", 0, "4 at 100%"},
		"failed and leaving pods":               {cpuAt50, 1, "50 failed:900 leaving:900", 0, "1 at 50%"},
		"completed pods damp no rise":           {cpuAt50, 1, "100 completed completed", 0, "2 at 100%"},
		"no pods":                               {cpuAt50, 1, "", 0, "matches no pod"},
		"no values":                             {cpuAt50, 2, "silent pending", 0, "1 are starting, and 1 have none"},
		"no request":                            {cpuAt50, 2, "50 unbudgeted:50", 0, "pod p1: container main requests no cpu"},
		"more than a count can hold":            {cpuAt50, 1, "9e18", 0, "2147483647 at 2147483647%"},
		"memory counts from the start":          {memoryAt50, 2, "50 booting:150", 0, "4 at 100m"},
		"an average needs no request":           {memoryAt50, 1, "unbudgeted:100", 0, "2 at 100m"},
		"silent pods are at an average's goal":  {podsAt50, 4, "10 10 silent silent", 0, "3 at 10m"},
		"a value scales the ready pods":         {valueAt50, 3, "silent silent booting", 150, "6 at 150m"},
		"a high value with no ready pod":        {valueAt50, 3, "overloaded overloaded overloaded", 150, "3 at 150m"},
		"or with few":                           {valueAt50, 3, "silent overloaded overloaded", 100, "3 at 100m"},
		"a low value":                           {valueAt50, 3, "silent silent silent", 25, "2 at 25m"},
		"a value within tolerance":              {valueAt50, 3, "", 52, "3 at 52m"},
		"a value with no pods":                  {valueAt50, 3, "", 150, "matches no pod"},
		"a value from zero":                     {valueAt50, 0, "", 51, "2 at 51m"},
		"a shared value":                        {sharedAt50, 3, "", 301, "7 at 101m"},
		"a shared value within tolerance":       {sharedAt50, 3, "", 160, "3 at 54m"},
		"a shared value from zero":              {sharedAt50, 0, "", 51, "2 at 51m"},
		"a negative value":                      {sharedAt50, 3, "", -300, "0 at -100m"},
		"a type from the future":                {`{type: Weather}`, 1, "50", 0, "use the type Resource"},
		"a target of the wrong type":            {strings.Replace(valueAt50, "type: Value", "type: Utilization", 1), 1, "", 1, "set target.averageValue"},
		"a target beyond any float":             {strings.Replace(sharedAt50, "50m", `"1e999999999"`, 1), 1, "", 1, "out of range"},
		"a target out of range":                 {strings.Replace(sharedAt50, "50m", "9E", 1), 1, "", 1, "target.averageValue: the value 9e+18 is out of range"},
	} {
		s := scene(c.current, "")
		r := reading{samples: s.withPods(c.pods), total: c.total}
		p := s.propose(sourceOf(parse[autoscalingv2.MetricSpec](c.metric)), r)
		if got := describe(p); got != c.want && (p.err == nil || !strings.Contains(got, c.want)) {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestAnAutoscalerMayHaveItsOwnTolerances(t *testing.T) {
	s := scene(1, `behavior: {scaleUp: {tolerance: "0.01"}, scaleDown: {tolerance: "0.5"}}`)
	for ratio, want := range map[float64]bool{0.49: false, 0.5: true, 1.005: true, 1.02: false} {
		if got := s.tolerates(ratio); got != want {
			t.Errorf("%v is tolerated: %t", ratio, got)
		}
	}
}

func TestWhatAPodRequests(t *testing.T) {
	const containers = `overhead: {cpu: 7m}, containers: [{name: main, resources: {requests: {cpu: 100m}}}], initContainers: [
		{name: setup}, {name: proxy, restartPolicy: Always, resources: {requests: {cpu: 20m}}}]`
	for _, c := range []struct{ more, container, want string }{
		{"", "", "120 <nil>"},
		{"", "proxy", "20 <nil>"},
		{"", "setup", "0 it has no container setup"},
		{"resources: {requests: {cpu: 500m}}", "", "500 <nil>"},
		{"resources: {requests: {cpu: 500m}}", "main", "100 <nil>"},
		{"resources: {requests: {memory: 1Gi}}", "", "120 <nil>"},
	} {
		pod := &v1.Pod{Spec: parse[v1.PodSpec]("{" + strings.ReplaceAll(containers, "\t", " ") + ", " + c.more + "}")}
		if got := fmt.Sprint(requestOf(pod, v1.ResourceCPU, c.container)); got != c.want {
			t.Errorf("%+v: got %s", c, got)
		}
	}
}

func TestWhatAPodUses(t *testing.T) {
	for _, c := range []struct{ containers, container, want string }{
		{`{name: a, usage: {cpu: 1500000n}}, {name: b, usage: {cpu: 3m}}`, "", "5"},
		{`{name: a, usage: {cpu: 1m}}, {name: b, usage: {cpu: 3m}}`, "b", "3"},
		{`{name: a, usage: {cpu: 1m}}, {name: b, usage: {memory: 3m}}`, "", "none"},
		{``, "", "none"},
		{`{name: a, usage: {cpu: 1m}}`, "b", "no container b"},
		// This is how an adapter sends NaN.
		{`{name: a, usage: {cpu: -9223372036854775808m}}`, "", "out of range"},
	} {
		pods := parse[[]metricsv1beta1.PodMetrics](`[{metadata: {name: p}, timestamp: "2030-01-01T12:00:30Z", window: 30s, containers: [` + c.containers + `]}]`)
		s, measured := usageSamples(pods, v1.ResourceCPU, c.container)["p"]
		switch {
		case !measured && c.want == "none", s.err != nil && strings.HasSuffix(strings.Split(s.err.Error(), ":")[0], c.want):
		case !measured || s.err != nil || fmt.Sprint(s.value) != c.want || !s.from.Equal(noon()):
			t.Errorf("%+v: got %+v, %t", c, s, measured)
		}
	}
}

func TestLosingAValueNeverMovesTheCountFurther(t *testing.T) {
	proptest.Check(t, func(t *rapid.T) {
		src := sourceOf(parse[autoscalingv2.MetricSpec](cpuAt50))
		words := rapid.SliceOfN(rapid.Map(rapid.IntRange(0, 100), func(use int) string { return fmt.Sprint(use) }), 2, 12).Draw(t, "uses")
		s := scene(int32(len(words)), "")
		samples := s.withPods(strings.Join(words, " "))
		informed := s.propose(src, reading{samples: samples}).replicas
		for i := range rapid.IntRange(1, len(words)-1).Draw(t, "lost") {
			delete(samples, s.pods[i].Name)
		}
		if got := s.propose(src, reading{samples: samples}).replicas; got < min(informed, s.current) || got > max(informed, s.current) {
			t.Fatalf("from %d to %d, where all the values give %d", s.current, got, informed)
		}
	})
}

func TestASteadyLoadComesToRest(t *testing.T) {
	proptest.Check(t, func(t *rapid.T) {
		src := sourceOf(parse[autoscalingv2.MetricSpec](rapid.SampledFrom([]string{cpuAt50, podsAt50, valueAt50, sharedAt50}).Draw(t, "metric")))
		load, counts := rapid.Float64Range(50, 1000).Draw(t, "load"), []int32{rapid.Int32Range(1, 20).Draw(t, "replicas")}
		for range 4 {
			s := scene(counts[len(counts)-1], "")
			each := math.Trunc(load / float64(s.current))
			r := reading{samples: s.withPods(strings.Repeat(fmt.Sprint(each, " "), int(s.current))), total: each}
			if src.kind == autoscalingv2.ExternalMetricSourceType {
				r.total = load
			}
			counts = append(counts, s.propose(src, r).replicas)
		}
		if each := load / float64(counts[4]); counts[3] != counts[4] || each >= 56 || each < 25 {
			t.Fatalf("the counts are %v", counts)
		}
	})
}
