package main

import (
	"fmt"
	"testing"

	"github.com/tropopause/tropopause/internal/baselinetest"
)

func TestBaselineOfTheProviders(t *testing.T) {
	var lines []string
	for _, p := range providers() {
		lines = append(lines, fmt.Sprint(p.Name, " leaves out of * ", p.OffByDefault), fmt.Sprint(p.Name, " allocates pod ranges: ", p.AllocatesNodeCIDRs))
	}
	baselinetest.Check(t, "providers", lines)
}
