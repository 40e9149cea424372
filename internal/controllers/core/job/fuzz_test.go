package job

import (
	"math"
	"slices"
	"strings"
	"testing"
)

func FuzzIndexes(f *testing.F) {
	for _, text := range []string{"", "1,3-5,7", "0-1,2", "7,2-4,3-5", "8-20,30", "x,-1,5-3,1-2-3,,+4, 6", "1--2,0-+3", "0-9223372036854775807", "2147483646"} {
		for _, limit := range []int32{0, 10, math.MaxInt32} {
			f.Add(text, limit)
		}
	}
	f.Fuzz(func(t *testing.T, text string, completions int32) {
		limit := int(max(completions, 0))
		set, end := parseIndexes(text, limit), -2
		for _, s := range set {
			if s.first <= end+1 || s.first < 0 || s.last < s.first || s.last >= limit {
				t.Fatalf("the spans %v are out of order or of range", []span(set))
			}
			end = s.last
		}
		if again := parseIndexes(set.String(), limit); !slices.Equal(again, set) {
			t.Fatalf("%s reads back as %s", set, again)
		}
		var whole indexSet
		for item := range strings.SplitSeq(text, ",") {
			whole = whole.union(parseIndexes(item, limit))
		}
		if !slices.Equal(whole, set) {
			t.Fatalf("the list has %s, and its items have %s", set, whole)
		}
	})
}
