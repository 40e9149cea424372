// Package suggest finds the name that a user probably meant.
package suggest

import (
	"fmt"
	"strings"
)

// Nearest returns the known name closest to a mistyped one, ignoring letter
// case. It reports false if none is close.
func Nearest(typed string, known []string) (string, bool) {
	const slack = 2
	nearest, least := "", max(slack, len(typed)/3)+1
	for _, name := range known {
		// The lengths bound the distance, which keeps huge input cheap.
		if len(typed) > 2*len(name)+slack {
			continue
		}
		if d := distance(strings.ToLower(typed), strings.ToLower(name)); d < least {
			nearest, least = name, d
		}
	}
	return nearest, nearest != ""
}

// Hint ends an error about an unknown name: it asks about the nearest known
// name, or lists them all.
func Hint(typed string, known []string) string {
	if name, ok := Nearest(typed, known); ok {
		return fmt.Sprintf("did you mean %q?", name)
	}
	return "use one of: " + strings.Join(known, ", ")
}

// distance counts the bytes to insert, delete or replace to turn a into b.
func distance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0] = i + 1
		for j := range len(b) {
			replace := diagonal
			if a[i] != b[j] {
				replace++
			}
			diagonal = row[j+1]
			row[j+1] = min(replace, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}
