package command

import (
	"testing"

	"github.com/tropopause/tropopause/internal/baselinetest"
)

func TestBaselineOfTheCommands(t *testing.T) {
	baselinetest.Check(t, "local-cluster", baselinetest.Commands(newRoot()))
}
