package account

import (
	"context"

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

// All reads every page. It returns nothing if one fails, since part of a list misleads.
func All[Page, Options, Item any](ctx context.Context, pages Paginator[Page, Options], items func(Page) []Item) ([]Item, error) {
	var all []Item
	for pages.HasMorePages() {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return nil, err
		}
		all = append(all, items(page)...)
	}
	return all, nil
}
