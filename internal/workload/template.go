package workload

import (
	"encoding/json"
	"fmt"
	"hash/fnv"
	"maps"
	"strconv"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apijson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/util/rand"
)

// Hash names a template in at most ten characters that suit a label and a name. It
// differs from the stock manager's, and may change between releases: use it only
// for a template that SameTemplate finds nowhere, and otherwise reuse the stored hash.
func Hash(template *v1.PodTemplateSpec, collisionCount *int32) string {
	sum := fnv.New32a()
	_ = json.NewEncoder(sum).Encode(template) // An API type always encodes, and a hash takes any write.
	if collisionCount != nil && *collisionCount != 0 {
		_, _ = fmt.Fprint(sum, *collisionCount)
	}
	return rand.SafeEncodeString(strconv.FormatUint(uint64(sum.Sum32()), 10))
}

// SameTemplate reports whether two templates mean the same, but for the named labels.
func SameTemplate(a, b *v1.PodTemplateSpec, ignoredLabels ...string) bool {
	without := func(template v1.PodTemplateSpec) *v1.PodTemplateSpec {
		template.Labels = maps.Clone(template.Labels)
		for _, label := range ignoredLabels {
			delete(template.Labels, label)
		}
		return &template
	}
	return equality.Semantic.DeepEqual(without(*a), without(*b))
}

// restoringPatch is what kubectl applies to roll back. The stock manager compares these
// bytes with its own, so keys must be sorted, as they are when a map is encoded.
func restoringPatch(template *v1.PodTemplateSpec) ([]byte, error) {
	encoded, err := apijson.Marshal(template)
	if err != nil {
		return nil, err
	}
	fields := map[string]any{}
	if err := apijson.Unmarshal(encoded, &fields); err != nil {
		return nil, err
	}
	fields["$patch"] = "replace"
	return apijson.Marshal(map[string]any{"spec": map[string]any{"template": fields}})
}

// holds is false for a revision that cannot be read.
func holds(revision *appsv1.ControllerRevision, template *v1.PodTemplateSpec) bool {
	held, err := templateIn(revision)
	return err == nil && SameTemplate(held, template)
}

func templateIn(revision *appsv1.ControllerRevision) (*v1.PodTemplateSpec, error) {
	var data struct {
		Spec struct {
			Template v1.PodTemplateSpec `json:"template"`
		} `json:"spec"`
	}
	err := apijson.Unmarshal(revision.Data.Raw, &data)
	return &data.Spec.Template, err
}
