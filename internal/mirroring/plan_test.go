package mirroring

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	v1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"pgregory.net/rapid"

	"github.com/tropopause/tropopause/internal/proptest"
)

// subset reads "web:80 dns:53" and "10.0.0.1 !10.0.0.2", where ! means not ready.
func subset(ports, addresses string) (s v1.EndpointSubset) {
	for text := range strings.FieldsSeq(ports) {
		name, number, _ := strings.Cut(text, ":")
		p := v1.EndpointPort{Name: name, Protocol: v1.ProtocolTCP}
		if _, err := fmt.Sscan(number, &p.Port); err != nil {
			panic(err)
		}
		s.Ports = append(s.Ports, p)
	}
	for text := range strings.FieldsSeq(addresses) {
		if ip, unready := strings.CutPrefix(text, "!"); unready {
			s.NotReadyAddresses = append(s.NotReadyAddresses, v1.EndpointAddress{IP: ip})
		} else {
			s.Addresses = append(s.Addresses, v1.EndpointAddress{IP: ip})
		}
	}
	return s
}

func describe(slice *discoveryv1.EndpointSlice) string {
	var words []string
	for _, p := range slice.Ports {
		words = append(words, fmt.Sprint(*p.Name, ":", *p.Port))
	}
	words = append(words, "at")
	for _, e := range slice.Endpoints {
		words = append(words, map[bool]string{false: "!"}[*e.Conditions.Ready]+e.Addresses[0])
	}
	return strings.Join(words, " ")
}

func TestLayOut(t *testing.T) {
	for name, test := range map[string]struct {
		subsets         []v1.EndpointSubset
		want            []string
		invalid, excess int
	}{
		"nothing":      {},
		"two families": {subsets: []v1.EndpointSubset{subset("web:80", "fd00::1 10.0.0.1")}, want: []string{"web:80 at 10.0.0.1", "web:80 at fd00::1"}},
		"no ports":     {subsets: []v1.EndpointSubset{subset("", "10.0.0.1")}, want: []string{"at 10.0.0.1"}},
		"same ports": {
			subsets: []v1.EndpointSubset{subset("web:80", "10.0.0.2"), subset("web:80", "10.0.0.1")},
			want:    []string{"web:80 at 10.0.0.1 10.0.0.2"},
		},
		"same addresses": {
			subsets: []v1.EndpointSubset{subset("web:80", "10.0.0.1"), subset("dns:53", "10.0.0.1"), subset("", "10.0.0.1")},
			want:    []string{"dns:53 web:80 at 10.0.0.1"},
		},
		"one name for two ports": {
			subsets: []v1.EndpointSubset{subset(":80", "10.0.0.1"), subset(":81", "10.0.0.1")},
			want:    []string{":80 at 10.0.0.1", ":81 at 10.0.0.1"},
		},
		"ready and not": {subsets: []v1.EndpointSubset{subset("web:80", "10.0.0.1 !10.0.0.1")}, want: []string{"web:80 at !10.0.0.1"}},
		"odd spellings": {
			subsets: []v1.EndpointSubset{subset("web:80", "010.0.0.1 ::ffff:10.0.0.1 FD00:0::1 none")},
			want:    []string{"web:80 at 10.0.0.1", "web:80 at fd00::1"}, invalid: 1,
		},
		"too many": {
			subsets: []v1.EndpointSubset{subset("web:80", "!10.0.0.1 !10.0.0.2 10.0.0.3 10.0.0.4")},
			want:    []string{"web:80 at 10.0.0.3 10.0.0.4 !10.0.0.1"}, excess: 1,
		},
	} {
		l := LayOut(test.subsets, 3)
		var got []string
		for _, slice := range l.Slices {
			got = append(got, describe(slice))
		}
		if !slices.Equal(got, test.want) || l.Invalid != test.invalid || l.Excess != test.excess {
			t.Errorf("%s: %q, with %d invalid and %d in excess", name, got, l.Invalid, l.Excess)
		}
	}
}

func anySubsets() *rapid.Generator[[]v1.EndpointSubset] {
	words := func(from ...string) *rapid.Generator[string] {
		return rapid.Map(rapid.SliceOfN(rapid.SampledFrom(from), 0, 3), func(picked []string) string { return strings.Join(picked, " ") })
	}
	return rapid.SliceOfN(rapid.Custom(func(t *rapid.T) v1.EndpointSubset {
		return subset(words("web:80", "web:81", "dns:53").Draw(t, "ports"), words("10.0.0.1", "!10.0.0.1", "10.0.0.2", "fd00::1", "!fd00::2").Draw(t, "addresses"))
	}), 0, 4)
}

func TestSlicesRouteAsTheSubsetsDo(t *testing.T) {
	proptest.Check(t, func(t *rapid.T) {
		subsets, want, got := anySubsets().Draw(t, "subsets"), map[string]bool{}, map[string]bool{}
		for _, ready := range []bool{true, false} {
			for _, s := range subsets {
				for _, address := range map[bool][]v1.EndpointAddress{true: s.Addresses, false: s.NotReadyAddresses}[ready] {
					for _, p := range s.Ports {
						want[fmt.Sprint(address.IP, p.Name, p.Port)] = ready
					}
				}
			}
		}
		for _, slice := range LayOut(subsets, 1000).Slices {
			names := map[string]bool{}
			for _, p := range slice.Ports {
				names[*p.Name] = true
				for _, e := range slice.Endpoints {
					route := fmt.Sprint(e.Addresses[0], *p.Name, *p.Port)
					if _, twice := got[route]; twice {
						t.Fatalf("%s is listed twice", route)
					}
					got[route] = *e.Conditions.Ready
				}
			}
			if len(names) < len(slice.Ports) {
				t.Fatalf("the API server would refuse %s", describe(slice))
			}
		}
		if diff := cmp.Diff(want, got); diff != "" {
			t.Fatal(diff)
		}
	})
}

func TestCarryingOutAPlanLeavesNothingToDo(t *testing.T) {
	proptest.Check(t, func(t *rapid.T) {
		stored, serial := map[string]*discoveryv1.EndpointSlice{}, 0
		store := func(slice *discoveryv1.EndpointSlice) {
			if slice = slice.DeepCopy(); slice.Name == "" {
				serial++
				slice.Name = fmt.Sprint(slice.GenerateName, serial)
			} else if stored[slice.Name].AddressType != slice.AddressType {
				t.Fatalf("%s changes its address type", slice.Name)
			}
			slices.Reverse(slice.Endpoints)
			slices.Reverse(slice.Ports)
			stored[slice.Name] = slice
		}
		for range 3 {
			endpoints := &v1.Endpoints{ObjectMeta: rapid.SampledFrom([]metav1.ObjectMeta{
				{Name: "db", UID: "1"}, {Name: "db", UID: "2"}, {Name: "db", UID: "1", Labels: map[string]string{"team": "a", discoveryv1.LabelManagedBy: "me"}},
			}).Draw(t, "metadata")}
			wanted := LayOut(anySubsets().Draw(t, "subsets"), 1000).Slices
			p := Decide(endpoints, wanted, slices.Collect(maps.Values(stored)))
			if len(p.Create) > 0 && rapid.Bool().Draw(t, "a create is doubled") {
				store(p.Create[0])
				store(p.Create[0])
				p = Decide(endpoints, wanted, slices.Collect(maps.Values(stored)))
			}
			for _, slice := range slices.Concat(p.Create, p.Update) {
				store(slice)
			}
			for _, slice := range p.Remove {
				delete(stored, slice.Name)
			}
			if p = Decide(endpoints, wanted, slices.Collect(maps.Values(stored))); len(p.Create)+len(p.Update)+len(p.Remove) > 0 || len(stored) != len(wanted) {
				t.Fatalf("%d slices for %d, and more to do: %+v", len(stored), len(wanted), p)
			}
			for _, slice := range stored {
				if _, ours := SourceOf(slice); !ours || !metav1.IsControlledBy(slice, endpoints) || slice.Labels["team"] != endpoints.Labels["team"] {
					t.Fatalf("%+v does not follow %+v", slice.ObjectMeta, endpoints.ObjectMeta)
				}
			}
		}
	})
}

func TestEndpointsThatAreGoingGetNoSliceAndClaimNone(t *testing.T) {
	endpoints := &v1.Endpoints{ObjectMeta: metav1.ObjectMeta{Name: "db", UID: "1", DeletionTimestamp: new(metav1.Now())}}
	wanted := LayOut([]v1.EndpointSubset{subset("web:80", "10.0.0.1 fd00::1")}, 1000).Slices
	orphan := dress(wanted[0], endpoints, nil)
	orphan.OwnerReferences = nil
	if p := Decide(endpoints, wanted, []*discoveryv1.EndpointSlice{orphan}); len(p.Create)+len(p.Update)+len(p.Remove) > 0 {
		t.Errorf("%+v", p)
	}
}
