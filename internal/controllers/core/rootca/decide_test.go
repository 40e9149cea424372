package rootca

import (
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestOnlyAWrongConfigMapIsWritten(t *testing.T) {
	theirs := &v1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{descriptionKey: "another manager's words"}},
		Data:       map[string]string{dataKey: "roots"},
	}
	for name, tc := range map[string]struct {
		current      *v1.ConfigMap
		certificates string
		want         bool
	}{
		"another manager's":       {theirs, "roots", false},
		"rotated":                 {theirs, "new roots", true},
		"undescribed":             {&v1.ConfigMap{Data: theirs.Data}, "roots", true},
		"no roots known":          {theirs, "", false},
		"no roots known, missing": {nil, "", true},
	} {
		if _, changed := decide(tc.current, tc.certificates); changed != tc.want {
			t.Errorf("%s: changed is %t", name, changed)
		}
	}
}
