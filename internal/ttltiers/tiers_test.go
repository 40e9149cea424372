package ttltiers

import (
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"pgregory.net/rapid"

	"github.com/tropopause/tropopause/internal/proptest"
)

func TestTheTimeRisesAndFallsAtDifferentSizes(t *testing.T) {
	for _, step := range []struct{ lower, higher, risesAt, fallsAt int }{{0, 15, 101, 89}, {15, 30, 501, 449}, {30, 60, 1001, 899}, {60, 300, 2001, 1799}} {
		for _, test := range []struct{ nodes, current, want int }{
			{step.risesAt - 1, step.lower, step.lower}, {step.risesAt, step.lower, step.higher}, {step.risesAt, 0, step.higher},
			{step.fallsAt + 1, step.higher, step.higher}, {step.fallsAt, step.higher, step.lower}, {step.fallsAt, 300, step.lower},
		} {
			if got := SecondsFor(test.nodes, test.current); got != test.want {
				t.Errorf("%+v gives %d", test, got)
			}
		}
	}
}

func TestAChangeIsNotUndoneByAFewNodes(t *testing.T) {
	proptest.Check(t, func(t *rapid.T) {
		from := tiers()[rapid.IntRange(0, 3).Draw(t, "tier")]
		risen := SecondsFor(from.mostNodes+1, from.seconds)
		if after := SecondsFor(from.mostNodes+rapid.IntRange(-10, 10).Draw(t, "drift"), risen); risen == from.seconds || after != risen {
			t.Fatalf("%d became %d, then %d", from.seconds, risen, after)
		}
	})
}

func TestThePrevailingTimeIsOneThatAManagerCouldHaveChosen(t *testing.T) {
	var nodes []*v1.Node
	for _, text := range []string{"7", "7", "7", "", "", "", "0", "15", "15", "300"} {
		nodes = append(nodes, &v1.Node{ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{v1.ObjectTTLAnnotationKey: text}}})
	}
	if got := Prevailing(nodes); got != 15 {
		t.Errorf("got %d", got)
	}
}
