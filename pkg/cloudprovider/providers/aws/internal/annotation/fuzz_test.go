package annotation

import (
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"
)

// isKey is true of whatever the API server could let through.
var isKey = regexp.MustCompile(`^[\w./-]{1,317}$`).MatchString

func FuzzNoAnnotationOpensOrGivesAwayABalancer(f *testing.F) {
	for _, d := range declarations(&Settings{}) {
		f.Add(d.name, "True", "a=b", false)
		f.Add(d.name, " 10,\n", "tropopause.dev/service-uid=x, AWS:a", true)
	}
	f.Add("service.kubernetes.io/aws-loadbalancer-internl", "true", "", false)
	f.Fuzz(func(t *testing.T, key, text, tags string, network bool) {
		if !isKey(key) {
			return
		}
		pairs := []string{"type", map[bool]string{true: "nlb"}[network], "additional-resource-tags", tags, key, text}
		r := read(pairs...)
		if again := read(pairs...); !reflect.DeepEqual(r, again) {
			t.Fatalf("%+v, and then %+v", r, again)
		}
		if key == "internal" && text != "" && text != "false" && !r.Internal && len(r.Errors) == 0 {
			t.Fatalf("internal is %q, and the balancer is public", text)
		}
		for tag, value := range r.Tags {
			if strings.HasPrefix(tag, "tropopause.dev/") || tag == "kubernetes.io/service-name" || tag == "" || utf8.RuneCountInString(value) > 256 {
				t.Fatalf("the tag %q is %q", tag, value)
			}
		}
		for _, finding := range slices.Concat(r.Errors, r.Doubts, r.Warnings) {
			if strings.Contains(finding, "\n") || len(finding) > 2500 {
				t.Fatalf("%q is no short line", finding)
			}
		}
	})
}
