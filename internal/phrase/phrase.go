// Package phrase puts the values of plans and descriptions into words that are short,
// and the same from call to call.
package phrase

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/sets"
)

// shown is the most items that a list spells out.
const shown = 8

// Count is for nouns whose plural ends in a plain s.
func Count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

// Size writes a number of bytes as a claim would.
func Size(bytes int64) string {
	return resource.NewQuantity(bytes, resource.BinarySI).String()
}

// Each prints every item.
func Each[T any](items []T) []string {
	printed := make([]string, len(items))
	for i, item := range items {
		printed[i] = fmt.Sprint(item)
	}
	return printed
}

// List names the first few items in sorted order, and counts the rest.
func List(items []string) string {
	items = slices.Compact(slices.Sorted(slices.Values(items)))
	switch {
	case len(items) == 0:
		return "none"
	case len(items) > shown:
		return fmt.Sprintf("%s and %d more", strings.Join(items[:shown], ", "), len(items)-shown)
	}
	return strings.Join(items, ", ")
}

// Lists shows a list before and after a change. Of a long list it names only what differs,
// which cutting it short could hide.
func Lists(before, after []string) (string, string) {
	old, wanted := sets.New(before...), sets.New(after...)
	kept := old.Intersection(wanted)
	if max(len(old), len(wanted)) <= shown || len(kept) == 0 {
		return List(before), List(after)
	}
	side := func(all sets.Set[string]) string {
		if len(all) == len(kept) {
			return fmt.Sprintf("%d that stay", len(kept))
		}
		return fmt.Sprintf("%s, beside %d that stay", List(all.Difference(kept).UnsortedList()), len(kept))
	}
	return side(old), side(wanted)
}
