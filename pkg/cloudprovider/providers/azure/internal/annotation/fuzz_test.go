package annotation

import (
	"reflect"
	"regexp"
	"strings"
	"testing"

	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/arm"
)

// isKey is true of whatever the API server could let through.
var isKey = regexp.MustCompile(`^[\w./-]{1,317}$`).MatchString

func FuzzNoAnnotationOpensOrGivesAwayABalancer(f *testing.F) {
	for _, d := range declarations(&Reading{}) {
		f.Add(d.name, "True", "a=b")
		f.Add(d.name, "10.0.0.1/8,\n", "K8s-azure-service=x,a/b=c,t=1,T=2")
	}
	f.Add("port_80_health-probe_port", "web", "")
	f.Add(allowedRanges, "", "")
	f.Fuzz(func(t *testing.T, key, text, tags string) {
		if !isKey(key) {
			return
		}
		service := annotated("azure-pip-tags", tags, key, text)
		r := Read(service)
		if again := Read(service); !reflect.DeepEqual(r, again) {
			t.Fatalf("%+v, and then %+v", r, again)
		}
		restricts := key == allowedRanges || key == sourceRanges || key == "azure-allowed-service-tags"
		if restricts && len(r.Ranges)+len(r.ServiceTags)+len(r.Errors) == 0 && !r.BadRanges {
			t.Fatalf("%s is %q, and everyone is let in", key, text)
		}
		folded := map[string]bool{}
		for tag, value := range r.PublicIPTags {
			if arm.IsMark(tag) || arm.CheckTag(tag, value) != nil || folded[strings.ToLower(tag)] {
				t.Fatalf("the tags are %q", r.PublicIPTags)
			}
			folded[strings.ToLower(tag)] = true
		}
		for _, finding := range findings(r) {
			if strings.Contains(finding, "\n") || len(finding) > 2500 {
				t.Fatalf("%q is no short line", finding)
			}
		}
	})
}
