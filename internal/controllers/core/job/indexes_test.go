package job

import (
	"math"
	"slices"
	"testing"

	"k8s.io/apimachinery/pkg/util/sets"
	"pgregory.net/rapid"

	"github.com/tropopause/tropopause/internal/proptest"
)

func TestIndexesAreWrittenAsTheAPIHasThem(t *testing.T) {
	for text, want := range map[string]string{
		"":                        "",
		"1,3,4,5,7":               "1,3-5,7",
		"0-1,4":                   "0,1,4",
		"7,2-4,3-5":               "2-5,7",
		"8-20,30":                 "8,9",
		"x,-1,5-3,1-2-3,,4, 6":    "4",
		"99999999999999999999,0-": "",
	} {
		if got := parseIndexes(text, 10).String(); got != want {
			t.Errorf("%q reads as %q, want %q", text, got, want)
		}
	}
}

func TestAHugeSetCostsLittle(t *testing.T) {
	set := parseIndexes("0-2147483644", math.MaxInt32)
	if missing := slices.Collect(set.missing(math.MaxInt32)); set.size() != math.MaxInt32-2 || len(missing) != 2 {
		t.Errorf("it has %d and lacks %v", set.size(), missing)
	}
}

func TestAnIndexSetActsAsASet(t *testing.T) {
	const limit = 20
	proptest.Check(t, func(t *rapid.T) {
		draw := rapid.SliceOf(rapid.IntRange(0, limit-1))
		first, second := draw.Draw(t, "first"), draw.Draw(t, "second")
		set, model := indexSet{}.with(first...), sets.New(first...)
		var lacks []int
		for i := range limit {
			if set.has(i) != model.Has(i) {
				t.Fatalf("%s is wrong about %d", set, i)
			} else if !model.Has(i) {
				lacks = append(lacks, i)
			}
		}
		if got := slices.Collect(set.missing(limit)); !slices.Equal(got, lacks) || set.size() != model.Len() {
			t.Fatalf("%s has %d and lacks %v", set, set.size(), got)
		}
		if got, want := set.shared(indexSet{}.with(second...)), model.Intersection(sets.New(second...)).Len(); got != want {
			t.Fatalf("%d are shared, want %d", got, want)
		}
		if again := parseIndexes(set.String(), limit); !slices.Equal(again, set) {
			t.Fatalf("%s reads back as %s", set, again)
		}
	})
}
