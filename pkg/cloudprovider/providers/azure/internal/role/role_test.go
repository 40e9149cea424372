package role_test

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/role"
)

const (
	readTables = "Microsoft.Network/routeTables/read"
	readSizes  = "Microsoft.Compute/locations/vmSizes/read"
	writeDisks = "Microsoft.Compute/disks/write"
)

func examples() []role.Loop {
	return []role.Loop{
		{Name: "route", Needs: []role.Need{{Action: readTables, When: "a table exists"}, {Action: strings.ToLower(readTables)}}},
		{Name: "volume", Needs: []role.Need{
			{Action: readSizes, Without: "No limit | no warning."},
			{Action: writeDisks, When: "a claim is new"}, {Action: writeDisks, When: "a claim grows."}, {Action: writeDisks, When: "a claim is new"},
			{Action: strings.ToUpper(readTables)},
		}},
	}
}

func TestTheDefinitionHasEachActionOnce(t *testing.T) {
	var got map[string]any
	if err := json.Unmarshal([]byte(role.Definition(examples()...)), &got); err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(map[string]any{
		"Name": "Tropopause cloud manager", "IsCustom": true,
		"Description":      "For these loops of the Tropopause cloud-controller-manager: route, volume.",
		"Actions":          []any{writeDisks, readSizes, readTables},
		"AssignableScopes": []any{"/subscriptions/SUBSCRIPTION_ID"},
	}, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func TestTheReferenceHasARowForEachDistinctUse(t *testing.T) {
	page := role.Reference(examples()...)
	var got []string
	for line := range strings.SplitSeq(page, "\n") {
		if strings.HasPrefix(line, "## ") || strings.HasPrefix(line, "| `") {
			got = append(got, line)
		}
	}
	if diff := cmp.Diff([]string{
		"## The route loop",
		"| `" + readTables + "` | yes | Always. | The call fails. |",
		"## The volume loop",
		"| `" + writeDisks + "` | yes | If a claim is new. | The call fails. |",
		"| `" + writeDisks + "` | yes | If a claim grows. | The call fails. |",
		"| `" + readSizes + "` | no | Always. | No limit \\| no warning. |",
		"| `" + strings.ToUpper(readTables) + "` | yes | Always. | The call fails. |",
		"## All loops",
	}, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
	if !strings.Contains(page, role.Definition(examples()...)) {
		t.Errorf("the page lacks the definition:\n%s", page)
	}
}
