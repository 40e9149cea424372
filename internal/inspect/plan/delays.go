package plan

import (
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/pflag"

	"github.com/tropopause/tropopause/internal/extension"
	"github.com/tropopause/tropopause/internal/inspect"
)

// The loops' events that stand for a deletion to come.
const (
	reasonOrphan = "OrphanFound"
	reasonHeld   = "NodeDeletionHeld"
)

// skipDelays ends the grace periods, since a deletion that only waits for time is no green
// light. The function that it returns puts right what the loops then say of orphans.
func skipDelays(flags *pflag.FlagSet) (reword func(*inspect.Rehearsed), _ error) {
	const orphanGrace = "orphan-grace-period"
	grace, graceErr := flags.GetDuration(orphanGrace)
	deletes, deletesErr := flags.GetBool("delete-orphans")
	return func(r *inspect.Rehearsed) {
		all := len(r.Warnings)
		if deletes {
			r.Warnings = slices.DeleteFunc(r.Warnings, func(w extension.Remark) bool { return w.Reason == reasonOrphan })
		}
		if len(r.Warnings) < all {
			r.Warnings = append(r.Warnings, extension.Remark{Loop: "--delete-orphans", Key: "{}", Err: fmt.Errorf("the manager deletes orphans only once it has seen them for %s", grace)})
		}
	}, errors.Join(graceErr, deletesErr, flags.Set(orphanGrace, "1ns"), flags.Set("node-deletion-min-age", "0"))
}
