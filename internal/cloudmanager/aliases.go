package cloudmanager

import (
	"errors"
	"strconv"
	"time"

	"github.com/spf13/pflag"

	"github.com/tropopause/tropopause/internal/manager"
)

// azureAliases are the official Azure manager's names for flags that we have too.
func azureAliases() map[string]string {
	return map[string]string{"log-format": "logging-format", "node-filter-requirements": "node-selector"}
}

// withAzureGrace gives the lifecycle loop the official Azure manager's flag for the
// protection of young Nodes. Its default of 0 must not take ours away.
func withAzureGrace(lifecycle manager.Controller) manager.Controller {
	ownFlags := lifecycle.Flags
	lifecycle.Flags = func(fs *pflag.FlagSet) {
		ownFlags(fs)
		const minAge = "node-deletion-min-age"
		fs.Func("node-instance-not-found-grace-period-in-seconds", "Raises --"+minAge+" to this many seconds.", func(text string) error {
			seconds, err := strconv.ParseInt(text, 10, 32)
			if err != nil {
				return errors.New("give a whole number of seconds")
			}
			age, err := fs.GetDuration(minAge)
			if err != nil {
				return err
			}
			return fs.Set(minAge, max(age, time.Duration(seconds)*time.Second).String())
		})
	}
	return lifecycle
}
