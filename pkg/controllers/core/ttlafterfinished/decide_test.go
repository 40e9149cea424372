package ttlafterfinished

import (
	"strings"
	"testing"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	"sigs.k8s.io/yaml"
)

func TestWhenAJobExpires(t *testing.T) {
	const minute = `spec: {ttlSecondsAfterFinished: 60}, `
	ended := func(kind, status string) string {
		return `status: {conditions: [{type: ` + kind + `, status: "` + status + `", lastTransitionTime: "2030-01-01T00:00:00Z"}]}`
	}
	for _, c := range []struct{ name, job, want string }{
		{"complete", minute + ended("Complete", "True"), "2030-01-01T00:01:00Z"},
		{"failed", minute + ended("Failed", "True"), "2030-01-01T00:01:00Z"},
		{"at once", `spec: {ttlSecondsAfterFinished: 0}, ` + ended("Failed", "True"), "2030-01-01T00:00:00Z"},
		{"the longest", `spec: {ttlSecondsAfterFinished: 2147483647}, ` + ended("Failed", "True"), "2098-01-19T03:14:07Z"},
		{"no time to live", ended("Complete", "True"), "never"},
		{"not complete", minute + ended("Complete", "False"), "never"},
		{"still stopping", minute + ended("FailureTarget", "True"), "never"},
		{"being deleted", `metadata: {deletionTimestamp: "2030-01-01T00:00:00Z"}, ` + minute + ended("Complete", "True"), "never"},
		{"no time of the end", minute + `status: {conditions: [{type: Complete, status: "True"}]}`, "has no lastTransitionTime"},
	} {
		job, got := &batchv1.Job{}, "never"
		if err := yaml.UnmarshalStrict([]byte("{"+c.job+"}"), job); err != nil {
			t.Fatal(err)
		}
		if expires(job) {
			at, err := expiry(job)
			if got = at.UTC().Format(time.RFC3339); err != nil {
				got = err.Error()
			}
		}
		if !strings.Contains(got, c.want) {
			t.Errorf("%s: got %s, want %s", c.name, got, c.want)
		}
	}
}
