package account

import (
	"context"
	"errors"

	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
)

// MaxFilterValues is how many values one call's filters may have in all.
const MaxFilterValues = 200

// Filter makes an EC2 filter. A value that a user wrote must not hold a wildcard.
func Filter(name string, values ...string) ec2types.Filter {
	return ec2types.Filter{Name: &name, Values: values}
}

// Paginator is any of the SDK's.
type Paginator[Page, Options any] interface {
	HasMorePages() bool
	NextPage(context.Context, ...func(*Options)) (Page, error)
}

// ErrEmptyReply stands for a success that lacks what every true answer has.
var ErrEmptyReply = errors.New("the reply from AWS has no content: check the endpoint and any proxy before it")

// Each visits the items of every page. A true answer ends with a list, if only an empty one,
// so a last page that has none is an ErrEmptyReply.
func Each[Page, Options, Item any](ctx context.Context, pages Paginator[Page, Options], items func(Page) []Item, visit func(*Item)) error {
	for pages.HasMorePages() {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return err
		}
		listed := items(page)
		if listed == nil && !pages.HasMorePages() {
			return ErrEmptyReply
		}
		for i := range listed {
			visit(&listed[i])
		}
	}
	return nil
}

// All collects what Each visits. It returns nothing if that fails, since part of a list misleads.
func All[Page, Options, Item any](ctx context.Context, pages Paginator[Page, Options], items func(Page) []Item) (all []Item, err error) {
	if err := Each(ctx, pages, items, func(item *Item) { all = append(all, *item) }); err != nil {
		return nil, err
	}
	return all, nil
}
