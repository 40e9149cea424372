package autoscaler

import (
	"fmt"
	"strings"
	"testing"

	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

func TestBadFlagsAreNamed(t *testing.T) {
	for _, arg := range []string{
		"--concurrent-horizontal-pod-autoscaler-syncs=0",
		"--horizontal-pod-autoscaler-sync-period=0s",
		"--horizontal-pod-autoscaler-tolerance=-0.1",
		"--horizontal-pod-autoscaler-tolerance=NaN",
		"--horizontal-pod-autoscaler-downscale-stabilization=-1s",
		"--horizontal-pod-autoscaler-cpu-initialization-period=-1s",
		"--horizontal-pod-autoscaler-initial-readiness-delay=-1s",
	} {
		c, flags := Controller(), pflag.NewFlagSet("", pflag.ContinueOnError)
		c.Flags(flags)
		if err := flags.Parse([]string{arg}); err != nil {
			t.Fatal(err)
		}
		if err := c.Validate(); err == nil || !strings.HasPrefix(err.Error(), strings.Replace(arg, "=", " is ", 1)) {
			t.Errorf("%s gives %v", arg, err)
		}
	}
}

func TestTheSelectorOfAScale(t *testing.T) {
	for status, want := range map[string]string{
		`{selector: "a=b"}`:                         "a=b",
		`{selector: {a: b}, targetSelector: "a=b"}`: "a=b",
		`{}`:                reasonSelectorRequired,
		`{selector: " "}`:   reasonSelectorRequired,
		`{selector: "a=("}`: reasonInvalidSelector,
	} {
		selector, trouble := (&target{scale: &unstructured.Unstructured{Object: parse[map[string]any]("status: " + status)}}).selector()
		got := fmt.Sprint(selector)
		if trouble != nil {
			got = trouble.reason
		}
		if got != want {
			t.Errorf("%s gives %s, want %s", status, got, want)
		}
	}
}
