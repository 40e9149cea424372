// Package nodepods finds the pods that are bound to a node.
package nodepods

import (
	v1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/tropopause/tropopause/internal/cacheindex"
)

// Index finds cached pods by the name of their node. All loops share one.
type Index struct{ cacheindex.Index[*v1.Pod] }

// Add indexes the pod informer.
func (i *Index) Add(pods cache.SharedIndexInformer) error {
	return i.Index.Add(pods, "nodepods", func(pod *v1.Pod) []string {
		if pod.Spec.NodeName == "" {
			return nil
		}
		return []string{pod.Spec.NodeName}
	})
}
