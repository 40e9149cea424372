package local

import (
	"testing"

	"github.com/tropopause/tropopause/internal/baselinetest"
)

func TestBaselineOfTheConfig(t *testing.T) {
	baselinetest.Check(t, "local-config", baselinetest.Fields[config]("config"))
}
