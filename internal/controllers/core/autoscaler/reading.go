package autoscaler

import (
	"fmt"
	"math"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metricsv1beta1 "k8s.io/metrics/pkg/apis/metrics/v1beta1"
)

// largest is about the most that the status can hold in thousandths. Adapters send
// values beyond it for NaN and infinity, which say nothing about the load.
const largest = 9e15

// reading is what a metrics API said of one metric. Values are whole numbers of
// thousandths, held as floats so that no sum or product overflows.
type reading struct {
	err  error
	took time.Duration
	// total is that of an object's or an external metric.
	total float64
	// samples are by the pod's name, for the other types.
	samples map[string]sample
}

type sample struct {
	value float64
	// from is when the measurement began.
	from time.Time
	// err spoils the reading only if the pod counts.
	err error
}

func milli(q resource.Quantity) (float64, error) {
	if size := q.AsApproximateFloat64(); math.IsNaN(size) || math.Abs(size) > largest {
		return 0, fmt.Errorf("the value %g is out of range: the limit is %g", size, largest)
	}
	return float64(q.MilliValue()), nil
}

func quantity(thousandths float64) *resource.Quantity {
	return resource.NewMilliQuantity(int64(min(max(thousandths, -largest*1000), largest*1000)), resource.DecimalSI)
}

// count rounds up, into the range of a replica count.
func count(value float64) int32 { return int32(min(max(math.Ceil(value), 0), math.MaxInt32)) }

// usageSamples sums each pod's containers, or takes the one that is named. A pod whose
// report is partial gets no sample, since a part would pass for a low load.
func usageSamples(pods []metricsv1beta1.PodMetrics, name v1.ResourceName, container string) map[string]sample {
	samples := make(map[string]sample, len(pods))
	for _, pod := range pods {
		s, matched, whole := sample{from: pod.Timestamp.Add(-pod.Window.Duration)}, false, len(pod.Containers) > 0
		for _, c := range pod.Containers {
			if container != "" && c.Name != container {
				continue
			}
			used, reported := c.Usage[name]
			value, err := milli(used)
			if err != nil {
				s.err = err
			}
			s.value, matched, whole = s.value+value, true, whole && reported
		}
		if !matched {
			s.err = fmt.Errorf("its metrics have no container %s", container)
		}
		if whole {
			samples[pod.Name] = s
		}
	}
	return samples
}
