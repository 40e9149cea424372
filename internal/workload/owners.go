package workload

import (
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/tropopause/tropopause/internal/cacheindex"
)

// ownerIndex files each owner under all of its selector's matchLabels at once, so that a
// label which a whole namespace shares does not turn a lookup into a scan.
type ownerIndex[O Object] struct {
	// byNames tells which sets of label names are in use. There are few.
	byNames    cacheindex.Index[O]
	bySelector cacheindex.Index[O]
	byPodLabel cacheindex.Index[O]
}

func (i *ownerIndex[O]) add(kind OwnerKind[O]) error {
	required := func(owner O) (names []string, set map[string]string) {
		if selector := kind.Selector(owner); selector != nil {
			set = selector.MatchLabels
		}
		return slices.Sorted(maps.Keys(set)), set
	}
	err := errors.Join(
		i.byNames.Add(kind.Informer, "workload/selector-names", func(owner O) []string {
			names, _ := required(owner)
			return []string{strings.Join(names, " ")}
		}),
		i.bySelector.Add(kind.Informer, "workload/selector", func(owner O) []string {
			names, set := required(owner)
			return []string{keyOf(owner.GetNamespace(), names, set)}
		}),
	)
	if err != nil || kind.PodLabels == nil {
		return err
	}
	return i.byPodLabel.Add(kind.Informer, "workload/pod-labels", func(owner O) []string {
		return labelKeys(owner.GetNamespace(), kind.PodLabels(owner))
	})
}

// maySelect lists, once each, at least the owners whose selectors match these labels.
func (i *ownerIndex[O]) maySelect(namespace string, set map[string]string) (owners []O) {
	for _, names := range i.byNames.Keys() {
		owners = append(owners, i.bySelector.Get(keyOf(namespace, strings.Fields(names), set))...)
	}
	return owners
}

func keyOf(namespace string, names []string, set map[string]string) string {
	parts := []string{namespace}
	for _, name := range names {
		parts = append(parts, name+"="+set[name])
	}
	return strings.Join(parts, " ")
}
