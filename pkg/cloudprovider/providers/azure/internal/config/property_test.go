package config

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"unicode"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"
	"sigs.k8s.io/yaml"

	"github.com/tropopause/tropopause/internal/proptest"
)

func anyCase(t *rapid.T, text string) string {
	return strings.Map(func(r rune) rune {
		if rapid.Bool().Draw(t, "upper") {
			return unicode.ToUpper(r)
		}
		return unicode.ToLower(r)
	}, text)
}

func TestSpellingOrderAndKeysWithNoEffectChangeNothing(t *testing.T) {
	clean := fixture(t, "everything.yaml")
	want, _ := bare.mustParse(t, clean)
	var values map[string]any
	if err := yaml.Unmarshal([]byte(clean), &values); err != nil {
		t.Fatal(err)
	}
	enums := []string{"cloud", "vmType", "extendedLocationType", "loadBalancerSku", "loadBalancerBackendPoolConfigurationType",
		"preConfiguredBackendPoolLoadBalancerTypes", "clusterServiceLoadBalancerHealthProbeMode"}
	proptest.Check(t, func(t *rapid.T) {
		file := maps.Clone(values)
		for _, name := range enums {
			file[name] = anyCase(t, file[name].(string))
		}
		file[rapid.SampledFrom(rapid.SampledFrom(inertGroups).Draw(t, "group").names).Draw(t, "inert")] =
			rapid.SampledFrom([]any{nil, true, -1.5, "x", []any{1}, map[string]any{"location": "elsewhere"}}).Draw(t, "value")
		var lines []string
		for _, name := range rapid.Permutation(slices.Sorted(maps.Keys(file))).Draw(t, "order") {
			encoded, _ := json.Marshal(file[name])
			lines = append(lines, fmt.Sprintf("%q: %s", anyCase(t, name), encoded))
		}
		end := rapid.SampledFrom([]string{"\n", "\r\n", "\n\n"}).Draw(t, "line end")
		text := rapid.SampledFrom([]string{"", "\ufeff"}).Draw(t, "mark") +
			rapid.SampledFrom([]string{strings.Join(lines, end), "{" + strings.Join(lines, ","+end+"\t") + "}"}).Draw(t, "syntax")
		got, _, err := bare.parse(text)
		if diff := cmp.Diff(want, got); err != nil || diff != "" {
			t.Fatalf("%v\n%s", err, diff)
		}
	})
}

func TestAnySecretIsReadExactlyFromJSON(t *testing.T) {
	proptest.Check(t, func(t *rapid.T) {
		password := rapid.String().Draw(t, "password")
		text, _ := json.Marshal(map[string]string{"subscriptionId": "s", "resourceGroup": "g", "location": "l", "aadClientCertPassword": password})
		got, _, err := bare.parse(string(text))
		if read := string(got.Auth.Identity.CertificatePassword); err != nil || read != password {
			t.Fatalf("got %q, %v", read, err)
		}
	})
}

func TestNoSlipNearASecretPrintsIt(t *testing.T) {
	const secret = "Zq8~hunter2"
	check := func(t interface{ Fatalf(string, ...any) }, text string) {
		if _, report, err := bare.parse(text); strings.Contains(fmt.Sprint(report, err), "hunt") {
			t.Fatalf("%q gives %v, %v", text, report, err)
		}
	}
	files := []string{
		place + "tags: a=b\naadClientSecret: " + secret + "\nuserAgent: u\n",
		place + "userAgent: \"u\"\naadClientCertPassword: \"hunter2\"\ntags: \"a=b\"\n",
		`{"subscriptionId": "s", "resourceGroup": "g", "location": "l",` + "\n" + `"userAgent": "u", "aadClientSecret": "` + secret + `", "tags": "a=b"}`,
		"{subscriptionId: s, resourceGroup: g, location: l,\nuserAgent: u, aadClientSecret: hunter2, tags: a=b}",
	}
	slips := strings.Split(`"|'|,|:|: | |{|}|[|]|*|&|!|%|#|\|>|?|-|`+"\n|\t|\n  ", "|")
	for _, file := range files {
		for i := range file {
			check(t, file[:i])
			for _, width := range []int{1, 2} {
				check(t, file[:i]+file[min(i+width, len(file)):])
			}
			for _, slip := range slips {
				check(t, file[:i]+slip+file[i:])
			}
		}
	}
	proptest.Check(t, func(t *rapid.T) {
		around := rapid.Map(rapid.SliceOfN(rapid.SampledFrom(slips), 0, 3), func(parts []string) string { return strings.Join(parts, "") })
		check(t, place+"aadClientSecret: "+around.Draw(t, "before")+secret+around.Draw(t, "after"))
	})
}
