package config

import (
	"testing"

	"github.com/tropopause/tropopause/internal/baselinetest"
)

func TestBaselineOfTheKeys(t *testing.T) {
	var lines []string
	for _, section := range sections {
		for _, key := range section.Keys {
			lines = append(lines, baselinetest.Setting("["+section.Name+"] "+key.Name, string(key.Kind), key.Default))
		}
	}
	baselinetest.Check(t, "aws-config", lines)
}
