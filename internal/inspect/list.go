package inspect

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/pager"
)

// List reads all pages. Item is a pointer to the list's kind.
func List[Item any, L runtime.Object](ctx context.Context, list func(context.Context, metav1.ListOptions) (L, error), fieldSelector string) (items []Item, err error) {
	pages := pager.New(func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		return list(ctx, options)
	})
	err = pages.EachListItemWithAlloc(ctx, metav1.ListOptions{FieldSelector: fieldSelector}, func(object runtime.Object) error {
		items = append(items, any(object).(Item))
		return nil
	})
	return items, err
}
