package annotation

import (
	"testing"

	"github.com/tropopause/tropopause/internal/baselinetest"
)

func TestBaselineOfTheAnnotations(t *testing.T) {
	var lines []string
	for _, d := range declarations(&Settings{}) {
		lines = append(lines, Prefix+d.name)
	}
	baselinetest.Check(t, "aws-annotations", lines)
}
