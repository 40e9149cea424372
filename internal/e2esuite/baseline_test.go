package e2esuite

import (
	"testing"

	"github.com/tropopause/tropopause/internal/baselinetest"
)

func TestBaselineOfTheCommands(t *testing.T) {
	baselinetest.Check(t, "cloud-e2e", baselinetest.Commands(newRoot()))
}
