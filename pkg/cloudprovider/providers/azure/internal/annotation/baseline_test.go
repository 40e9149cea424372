package annotation

import (
	"testing"

	"github.com/tropopause/tropopause/internal/baselinetest"
)

func TestBaselineOfTheAnnotations(t *testing.T) {
	var lines []string
	for _, d := range declarations(&Reading{}) {
		lines = append(lines, Prefix+d.name)
	}
	for _, d := range portDeclarations(&Port{}, nil) {
		lines = append(lines, Prefix+"port_<N>_"+d.name)
	}
	baselinetest.Check(t, "azure-annotations", lines)
}
