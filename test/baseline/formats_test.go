package baseline_test

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/tropopause/tropopause/internal/baselinetest"
	"github.com/tropopause/tropopause/internal/clusterspec/v1alpha1"
	"github.com/tropopause/tropopause/internal/clusterspec/v1alpha2"
	"github.com/tropopause/tropopause/internal/inspect/doctor"
	"github.com/tropopause/tropopause/internal/inspect/orphans"
	"github.com/tropopause/tropopause/internal/inspect/plan"
	"github.com/tropopause/tropopause/internal/loopstatus"
)

func TestBaselineOfTheClusterSpec(t *testing.T) {
	baselinetest.Check(t, "cluster-spec", slices.Concat(
		baselinetest.Fields[v1alpha1.Cluster]("v1alpha1 Cluster"),
		baselinetest.Fields[v1alpha2.Cluster]("v1alpha2 Cluster"),
		baselinetest.Fields[v1alpha2.InstanceGroup]("v1alpha2 InstanceGroup")))
}

func TestBaselineOfJSONOutput(t *testing.T) {
	baselinetest.Check(t, "json-output", slices.Concat(
		baselinetest.Fields[plan.Plan]("plan"),
		baselinetest.Fields[doctor.Report]("doctor"),
		baselinetest.Fields[orphans.Report]("orphans"),
		baselinetest.Fields[[]loopstatus.Loop]("/debug/loops")))
}

type schema struct {
	Type                    any
	Ref                     string `json:"$ref"`
	Items                   *schema
	Properties, Definitions map[string]schema
}

func (s schema) lines(path string, definitions map[string]schema) (lines []string) {
	if s.Ref != "" {
		s = definitions[strings.TrimPrefix(s.Ref, "#/definitions/")]
	}
	kinds, several := s.Type.([]any)
	if !several {
		kinds = []any{s.Type}
	}
	for _, kind := range kinds {
		name, _ := kind.(string)
		lines = append(lines, baselinetest.Setting(path, name, ""))
	}
	if s.Items != nil {
		lines = append(lines, s.Items.lines(path+"[]", definitions)...)
	}
	for name, property := range s.Properties {
		lines = append(lines, property.lines(path+"."+name, definitions)...)
	}
	return lines
}

func TestBaselineOfTheChartsValues(t *testing.T) {
	text, err := os.ReadFile(filepath.Join(baselinetest.Root(t), "deploy", "chart", "values.schema.json"))
	if err != nil {
		t.Fatal(err)
	}
	var values schema
	if err := json.Unmarshal(text, &values); err != nil {
		t.Fatal(err)
	}
	baselinetest.Check(t, "chart", values.lines("values", values.Definitions))
}
