package arm

import (
	"net/url"
	"path"
	"testing"
)

func FuzzNamesComeBackOutOfAnIDAndItsURL(f *testing.F) {
	for _, seed := range [][2]string{{"group", "name"}, {"providers", "resourceGroups"}, {"a/b", ".."}, {"(é)", "a?b#c"}, {"%2f", "%"}, {"", " "}} {
		f.Add(seed[0], seed[1])
	}
	f.Fuzz(func(t *testing.T, group, name string) {
		balancer := Group("s", group).Network("loadBalancers", "lb")
		id := balancer.Child("probes", name)
		if id.Type() != "Microsoft.Network/loadBalancers/probes" || id.Parent() != balancer || !id.Within(balancer) {
			t.Fatalf("%q is a %s of %q", id, id.Type(), id.Parent())
		}
		escaped, err := id.escaped()
		if err != nil {
			return
		}
		if id.NameOf("resourceGroups") != group || id.Name() != name {
			t.Fatalf("%q names %q in %q", id, id.Name(), id.NameOf("resourceGroups"))
		}
		if parsed, err := url.Parse("https://host" + escaped); err != nil || path.Clean(parsed.Path) != string(id) || parsed.RawQuery+parsed.Fragment != "" {
			t.Fatalf("%q is sent as %q: %v", id, escaped, err)
		}
	})
}
