package ebs

import (
	"testing"

	"github.com/tropopause/tropopause/internal/baselinetest"
)

func TestBaselineOfTheParameters(t *testing.T) {
	var lines []string
	for _, p := range new(class).parameters() {
		lines = append(lines, baselinetest.Setting(p.Name, "", p.Default))
	}
	baselinetest.Check(t, "aws-storage-class", lines)
}
