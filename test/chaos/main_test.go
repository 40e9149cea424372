// Package chaos churns Nodes, Services and claims while the cloud misbehaves and
// the cloud manager is killed, and then checks that nothing was lost or leaked.
//
//	go test ./test/chaos                                                   # short
//	go test ./test/chaos -v -timeout 0 -chaos.seed=7 -chaos.steps=2000     # long
//	test/chaos/remove-guards.sh                                            # shows that it can fail
//
// A seed fixes the steps. It does not fix how they interleave with the managers'
// work, so a failure may need several runs to show again.
package chaos

import (
	"flag"
	"io"
	"os"
	"testing"

	"github.com/spf13/cobra"

	"github.com/tropopause/tropopause/internal/looptest"
	"github.com/tropopause/tropopause/internal/manager"
	"github.com/tropopause/tropopause/pkg/ccm"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/local"
)

// replicaVariable makes this binary a cloud manager. A replica is thus a process
// that can be killed, built with the test's own flags and overlay.
const replicaVariable = "TROPOPAUSE_CHAOS_REPLICA"

var (
	seed  = flag.Uint64("chaos.seed", 1, "The seed that chooses the steps.")
	steps = flag.Int("chaos.steps", 0, "How many steps to take. 0 means enough to meet each disruption once.")
)

func TestMain(m *testing.M) {
	if os.Getenv(replicaVariable) == "" {
		looptest.Main(m)
		return
	}
	go func() {
		// The pipe closes when the test ends, however it ends.
		_, _ = io.Copy(io.Discard, os.Stdin)
		os.Exit(1)
	}()
	os.Exit(manager.Execute(cloudManager()))
}

func cloudManager() *cobra.Command {
	return ccm.NewCommand(ccm.Provider{Name: local.Name, New: local.New})
}
