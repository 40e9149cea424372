package nodelifecycle

import (
	"slices"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tropopause/tropopause/pkg/cloudprovider"
)

func TestAnInstanceThatStaysAsItIsIsLookedUpLessOftenButAlwaysListed(t *testing.T) {
	unready := []*v1.Node{{ObjectMeta: metav1.ObjectMeta{Name: "a", UID: "a"}}}
	for bulk, want := range map[bool][]int{
		false: {50, 55, 60, 75, 90, 105, 110, 115},
		true:  {50, 55, 60, 65, 70, 75, 80, 85, 90, 95, 100, 105, 110, 115},
	} {
		e, start := &easing{byNode: map[types.UID]spell{}}, time.Now()
		var checks []int
		for second := 0; second <= 115; second += 5 {
			now, state := start.Add(time.Duration(second)*time.Second), cloudprovider.InstanceStopped
			if second >= 95 {
				state = cloudprovider.InstanceRunning
			}
			if e.due(unready, bulk, now).Has("a") {
				e.note("a", state, now)
				checks = append(checks, second)
			}
		}
		if !slices.Equal(checks[10:], want) {
			t.Errorf("bulk %t: it was checked at %v, want an end of %v", bulk, checks, want)
		}
	}
}
