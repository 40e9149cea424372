package manager

import (
	"testing"

	"k8s.io/apiserver/pkg/server/mux"

	"github.com/tropopause/tropopause/internal/baselinetest"
)

func TestBaselineOfTheRoutes(t *testing.T) {
	r := &runner{options: newOptions(&Manager{Name: "manager"})}
	baselinetest.Check(t, "routes", r.routes(nil).(*mux.PathRecorderMux).ListedPaths())
}
