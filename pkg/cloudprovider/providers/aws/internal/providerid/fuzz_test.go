package providerid

import (
	"cmp"
	"strings"
	"testing"
)

func FuzzAnIDNamesOneMachineAndSurvivesARoundTrip(f *testing.F) {
	for _, seed := range []string{
		"aws:///us-east-1a/i-0abc1234", "AWS:////i-0abc1234/", "i-1", "aws://i-1", "aws:///a/i-*",
		"aws:///a/5f3c/fargate-ip-10-0-1-2.ec2.internal", "fargate-10.0.1.2", "gce://p/z/i-1",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		m, err := Parse(text)
		if err != nil {
			if m != (Machine{}) || strings.Contains(err.Error(), "\n") {
				t.Fatalf("%q gives %+v, %q", text, m, err)
			}
			return
		}
		if !Ours(text) || (m.ID == "") == (m.FargateIP == "") || strings.ContainsAny(m.ID+m.FargateIP, `*?\`) {
			t.Fatalf("%q gives %+v", text, m)
		}
		if again, err := Parse(Of("zone", cmp.Or(m.ID, FargatePrefix+m.FargateIP))); err != nil || again != m {
			t.Fatalf("%q gives %+v, and that gives %+v, %v", text, m, again, err)
		}
	})
}
