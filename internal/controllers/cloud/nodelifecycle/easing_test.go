package nodelifecycle

import (
	"slices"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/tropopause/tropopause/pkg/cloudprovider"
)

func TestAnInstanceThatStaysAsItIsIsCheckedLessOften(t *testing.T) {
	e, start := &easing{byNode: map[types.UID]spell{}}, time.Now()
	var checks []int
	for second := 0; second <= 115; second += 5 {
		now, state := start.Add(time.Duration(second)*time.Second), cloudprovider.InstanceStopped
		if second >= 95 {
			state = cloudprovider.InstanceRunning
		}
		if !e.begin(now)["a"] {
			e.note("a", state, now)
			checks = append(checks, second)
		}
	}
	if want := []int{50, 55, 60, 75, 90, 105, 110, 115}; !slices.Equal(checks[10:], want) {
		t.Errorf("it was checked at %v, want an end of %v", checks, want)
	}
}
