package phrase

import (
	"strings"
	"testing"
)

func TestListsAreShortAndShowWhatDiffers(t *testing.T) {
	for _, test := range []struct{ before, after, old, new string }{
		{"", "b a a", "none", "a, b"},
		{"a b", "c b", "a, b", "b, c"},
		{"", "j i h g f e d c b a", "none", "a, b, c, d, e, f, g, h and 2 more"},
		{"a b c d e f g h y", "a b c d e f g h z", "y, beside 8 that stay", "z, beside 8 that stay"},
		{"a b c d e f g h i z", "a b c d e f g h i", "z, beside 9 that stay", "9 that stay"},
	} {
		if before, after := Lists(strings.Fields(test.before), strings.Fields(test.after)); before != test.old || after != test.new {
			t.Errorf("from %q to %q: got %q and %q; want %q and %q", test.before, test.after, before, after, test.old, test.new)
		}
	}
}
