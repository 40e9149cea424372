package podranges

import (
	"fmt"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
)

func TestParseFamilies(t *testing.T) {
	for value, want := range map[string]string{
		"10.244.0.0/16":            "[10.244.0.0/16] <nil>",
		"FD00::/56, 10.244.0.1/16": "[fd00::/56 10.244.0.0/16] <nil>",
		"10.0.0.0/8,":              "[10.0.0.0/8] <nil>",
		"10.244.0.0":               `--cluster-cidr: "10.244.0.0" is not a range`,
		"10.244.0.0/33":            "is not a range",
		"10.0.0.0/8,11.0.0.0/8":    "at most one IPv4 range",
	} {
		if got := fmt.Sprint(ParseFamilies("--cluster-cidr", value)); !strings.Contains(got, want) {
			t.Errorf("%q gives %s, want %s", value, got, want)
		}
	}
}

func TestANodesRangesAreReadAsTheAPIServerReadsThem(t *testing.T) {
	node := &v1.Node{Spec: v1.NodeSpec{PodCIDRs: []string{"10.244.001.7/24", "FD00::/64"}}}
	if got := fmt.Sprint(Of(node)); got != "[10.244.1.0/24 fd00::/64]" {
		t.Errorf("got %s", got)
	}
}
