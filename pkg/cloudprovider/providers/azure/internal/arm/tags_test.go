package arm

import (
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestConfiguredTagsNeverDisplaceAMark(t *testing.T) {
	tags := Tags{"Team": new("WEB"), "env": new("old"), "stray": new(""), "AKS-managed": new(""), "k8s-azure-service": new("a/b"), TagPrefix + "cluster-uid": new("u")}
	wanted := map[string]string{"team": "web", "ENV": "new", "blank": ""}
	if !ApplyTags(&tags, wanted, nil) || tags["stray"] == nil {
		t.Error("without system tags, tags are set and none is removed")
	}
	if !ApplyTags(&tags, wanted, []string{"aks-"}) || ApplyTags(&tags, wanted, []string{"aks-"}) {
		t.Error("the first pass must change something, and the second nothing")
	}
	want := Tags{"Team": new("WEB"), "env": new("new"), "blank": new(""), "AKS-managed": new(""), "k8s-azure-service": new("a/b"), TagPrefix + "cluster-uid": new("u")}
	if diff := cmp.Diff(want, tags); diff != "" {
		t.Error(diff)
	}
}
