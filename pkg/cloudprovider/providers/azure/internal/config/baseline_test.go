package config

import (
	"testing"

	"github.com/tropopause/tropopause/internal/baselinetest"
)

func TestBaselineOfTheKeys(t *testing.T) {
	var lines []string
	for _, section := range sections {
		for _, k := range section.keys {
			lines = append(lines, k.name, baselinetest.Setting(k.name, string(k.kind), k.defaultText()+k.like))
			for _, choice := range k.oneOf {
				lines = append(lines, k.name+" may be "+choice)
			}
			if k.env != "" {
				lines = append(lines, k.name+" yields to $"+k.env)
			}
			if !k.required {
				lines = append(lines, k.name+" is optional")
			}
		}
	}
	for _, group := range inertGroups {
		lines = append(lines, group.names...)
	}
	baselinetest.Check(t, "azure-config", lines)
}
