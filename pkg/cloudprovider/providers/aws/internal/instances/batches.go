package instances

import (
	"slices"

	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/account"
)

// distinct returns the values of all the lists, sorted so that requests are repeatable.
func distinct(lists ...[]string) []string {
	all := slices.Concat(lists...)
	slices.Sort(all)
	return slices.Compact(all)
}

// isolate is for calls that take a list of ids and fail as a whole for one of them. It
// halves the list, one call at a time, until each such id is alone, and puts its error in
// failures. An error that no single id can have caused, such as throttling, ends it at once.
func isolate(ids []string, failures map[string]error, call func(ids []string) error) error {
	err := call(ids)
	if !account.Is(err, "InvalidInstanceID.NotFound", "InvalidInstanceID.Malformed", "InvalidID", "TagLimitExceeded") {
		return err
	}
	if len(ids) == 1 {
		failures[ids[0]] = err
		return nil
	}
	for half := range slices.Chunk(ids, (len(ids)+1)/2) {
		if err := isolate(half, failures, call); err != nil {
			return err
		}
	}
	return nil
}
