package arm

import (
	"net/url"
	"path"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"github.com/tropopause/tropopause/internal/proptest"
)

func TestANameStaysOneSegmentOrIsRefused(t *testing.T) {
	proptest.Check(t, func(t *rapid.T) {
		name := rapid.StringOfN(rapid.SampledFrom([]rune("a./?#%2F &\n")), 0, 5, -1).Draw(t, "name")
		escaped, err := Group("s", "g").Network("publicIPAddresses", name).escaped()
		if err != nil {
			if strings.Contains(name, "a") && !strings.ContainsAny(name, "/%") {
				t.Fatalf("%q is refused: %v", name, err)
			}
			return
		}
		parsed := must(url.Parse("https://host" + escaped))
		if dir, last := path.Split(path.Clean(parsed.Path)); last != name || dir != "/subscriptions/s/resourceGroups/g/providers/Microsoft.Network/publicIPAddresses/" {
			t.Fatalf("%q is read as %q in %q", name, last, dir)
		}
	})
}

func TestAnIDIsReadInAnyLetterCase(t *testing.T) {
	const id ID = "/subscriptions/s/RESOURCEGROUPS/G/providers/Microsoft.Network/loadBalancers/lb/probes/p"
	balancer := Group("S", "g").Network("loadBalancers", "LB")
	got := []any{id.NameOf("resourceGroups"), id.Name(), id.Type(), id.Parent().Is(balancer), id.Within(balancer), id.Within(balancer[:len(balancer)-1])}
	if diff := cmp.Diff([]any{"G", "p", "Microsoft.Network/loadBalancers/probes", true, true, false}, got); diff != "" {
		t.Error(diff)
	}
}
