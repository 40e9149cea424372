package patch

import (
	"encoding/json"
	"maps"
	"slices"
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
)

func TestRemovingTheLastKnownEntryKeepsWhatOthersAdded(t *testing.T) {
	cached := &v1.Service{ObjectMeta: metav1.ObjectMeta{Name: "a", Finalizers: []string{"ours"}, Labels: map[string]string{"ours": ""}}}
	body, err := difference(cached, &v1.Service{ObjectMeta: metav1.ObjectMeta{Name: "a"}}, "uid", "1")
	if err != nil {
		t.Fatal(err)
	}
	stored := `{"metadata":{"name":"a","finalizers":["ours","theirs"],"labels":{"ours":"","theirs":""}}}`
	patched, err := strategicpatch.StrategicMergePatch([]byte(stored), body, cached)
	var got v1.Service
	if err != nil || json.Unmarshal(patched, &got) != nil {
		t.Fatal(err, string(patched))
	}
	if theirs := []string{"theirs"}; !slices.Equal(got.Finalizers, theirs) || !slices.Equal(slices.Collect(maps.Keys(got.Labels)), theirs) || got.UID != "1" {
		t.Errorf("%s gives %s", body, patched)
	}
}
