package kinds

import (
	"context"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/workqueue"
)

const (
	// PageSize is how many objects EachPage holds at once.
	PageSize = 500
	// requestTimeout keeps an API that hangs from holding a worker.
	requestTimeout = 30 * time.Second
)

// NewClient returns a client for the metadata of any kind. It cannot watch.
func NewClient(config *rest.Config) (metadata.Interface, error) {
	config = quiet(config)
	config.Timeout = requestTimeout
	return metadata.NewForConfig(config)
}

// quiet drops warnings, because every kind includes the deprecated ones.
func quiet(config *rest.Config) *rest.Config {
	config = rest.CopyConfig(config)
	config.WarningHandlerWithContext = rest.NoWarnings{}
	return config
}

// EachPage lists live.
func EachPage(ctx context.Context, client metadata.ResourceInterface, visit func([]metav1.PartialObjectMetadata) error) error {
	for options := (metav1.ListOptions{Limit: PageSize}); ; {
		page, err := client.List(ctx, options)
		if err != nil {
			return err
		}
		if err := visit(page.Items); err != nil || page.Continue == "" {
			return err
		}
		options.Continue = page.Continue
	}
}

// InParallel returns a result for every piece, so one that never ran is not taken for done.
func InParallel(ctx context.Context, width, pieces int, work func(int) error) []error {
	results := make([]error, pieces)
	workqueue.ParallelizeUntil(context.WithoutCancel(ctx), width, pieces, func(i int) {
		if results[i] = ctx.Err(); results[i] == nil {
			results[i] = work(i)
		}
	})
	return results
}
