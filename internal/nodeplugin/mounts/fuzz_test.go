package mounts

import (
	"slices"
	"strings"
	"testing"
)

func FuzzParseOptions(f *testing.F) {
	f.Add("noatime, ro", `context="system_u:object_r:t:s0:c1,c2"`)
	f.Add(`a="`, `",bind`)
	f.Fuzz(func(t *testing.T, first, second string) {
		options, err := ParseOptions([]string{first, second})
		if err != nil {
			return
		}
		// The mount program gets them as one list.
		if again, err := ParseOptions([]string{strings.Join(options, ",")}); err != nil || !slices.Equal(again, options) {
			t.Fatalf("joined, %q reads as %q (%v)", options, again, err)
		}
	})
}
