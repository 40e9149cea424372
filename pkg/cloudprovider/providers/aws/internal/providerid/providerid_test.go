package providerid

import (
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/tropopause/tropopause/internal/proptest"
)

func TestProviderIDsAreParsedForeignOrMalformed(t *testing.T) {
	for providerID, want := range map[string]string{
		"aws:///us-east-1a/i-0abc1234":                   "i-0abc1234",
		"aws:///us-east-1a/i-0abc1234/":                  "i-0abc1234",
		"aws:///a/5f3c/fargate-ip-10-0-1-2.ec2.internal": "10.0.1.2",
		"aws:///a/fargate-ip-10-0-1-2":                   "10.0.1.2",
		"aws:///a/fargate-10.0.1.2":                      "10.0.1.2",
		"aws://i-0abc1234":                               "malformed",
		"aws://i-0abc1234/":                              "malformed",
		"aws:///us-east-1a/":                             "malformed",
		"aws:///us-east-1a/i-":                           "malformed",
		"aws:///us-east-1a/i-*":                          "malformed",
		"aws:///us-east-1a/i-0abc1234\t":                 "malformed",
		"aws:///us-east-1a/vol-0abc1234":                 "malformed",
		"aws:///a/fargate-ip-10-0-1":                     "malformed",
		"aws:///a/fargate-10.0.*.2":                      "malformed",
		"aws:":                                           "malformed",
		"gce://project/zone/i-0abc1234":                  "foreign",
		"eks-hybrid:///us-east-1/demo/i-0abc1234":        "foreign",
		"awsx:///us-east-1a/i-0abc1234":                  "foreign",
		"ocid1.instance.oc1":                             "foreign",
		"":                                               "foreign",
	} {
		m, err := Parse(providerID)
		got := m.ID + m.FargateIP
		if !Ours(providerID) {
			got += "foreign"
		} else if err != nil {
			got += "malformed"
		}
		if got != want {
			t.Errorf("%q gives %q, want %q", providerID, got, want)
		}
		if id, ok := Instance(providerID); ok != strings.HasPrefix(want, "i-") || ok != (id == want) {
			t.Errorf("the instance of %q is %q, %v", providerID, id, ok)
		}
	}
}

func TestEveryFormGivesTheSameIDAndNoOtherSchemeAny(t *testing.T) {
	proptest.Check(t, func(t *rapid.T) {
		id := rapid.StringMatching(`i-([0-9a-f]{8}|[0-9a-f]{17})`).Draw(t, "id")
		zone := rapid.StringMatching(`[a-z]{2}-[a-z]{4,9}-[1-3][a-f]`).Draw(t, "zone")
		scheme := rapid.StringMatching(`[a-z][a-z0-9-]{0,9}`).Filter(func(s string) bool { return s != "aws" }).Draw(t, "scheme")
		for _, form := range []string{Of(zone, id), "aws:////" + id, "aws:///" + id, "aws://" + zone + "/" + id, id} {
			if got, ok := Instance(form); got != id || !ok || !Issuable(got) {
				t.Fatalf("%s gives %q", form, got)
			}
			foreign := scheme + "://" + strings.TrimPrefix(form, "aws://")
			if _, ok := Instance(foreign); ok || Ours(foreign) {
				t.Fatalf("%s counts as ours", foreign)
			}
		}
	})
}

func TestNoTextPutsAWildcardInAFilter(t *testing.T) {
	proptest.Check(t, func(t *rapid.T) {
		text := rapid.StringMatching(`(aws:/{0,4})?(a/)?(i-|fargate-|fargate-ip-)[01a.*?\\/ ,-]{0,9}`).Draw(t, "text")
		m, err := Parse(text)
		if strings.ContainsAny(m.ID+m.FargateIP, `*?\ ,/`) || (err == nil) == (m == Machine{}) {
			t.Fatalf("%q gives %+v, %v", text, m, err)
		}
	})
}
