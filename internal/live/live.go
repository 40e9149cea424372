// Package live reads from the API server what a cache cannot prove: that a thing is absent.
package live

import (
	"context"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/validate/content"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/pager"
)

// Gone reports whether the API server itself, or a lister, says that there is no such object.
// A bare 404, such as a proxy's, does not: the object may be there, and no watch event would follow.
func Gone(err error) bool {
	return apierrors.IsNotFound(err) && !apierrors.IsUnexpectedServerError(err)
}

// GoneOrUnserved is also true of a bare 404, which is how a server answers for a kind that it lacks.
// It proves nothing about an object.
func GoneOrUnserved(err error) bool { return apierrors.IsNotFound(err) }

// Get returns nil, and no error, only if the object is Gone, or if none can have the name.
func Get[T any](ctx context.Context, get func(context.Context, string, metav1.GetOptions) (*T, error), name string) (*T, error) {
	// A reference may hold any text, and the client refuses to ask for some.
	if name == "" || len(content.IsPathSegmentName(name)) > 0 {
		return nil, nil
	}
	object, err := get(ctx, name, metav1.GetOptions{})
	if Gone(err) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	return object, nil
}

// Any reports whether some object that has the labels matches. It lists a page at a time,
// so that a long list is never in memory whole.
func Any[T, List runtime.Object](
	ctx context.Context, list func(context.Context, metav1.ListOptions) (List, error), labels string, matches func(T) bool,
) (found bool, err error) {
	pages := pager.New(func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		return list(ctx, options)
	})
	pages.PageBufferSize = 0
	err = pages.EachListItem(ctx, metav1.ListOptions{LabelSelector: labels}, func(object runtime.Object) error {
		found = found || matches(object.(T))
		return nil
	})
	return found, err
}
