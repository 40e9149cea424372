package role_test

import (
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/balancer"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/disks"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/machines"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/role"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/routes"
)

func allNeeds() []role.Need {
	return slices.Concat(machines.Needs, routes.Needs, balancer.Needs, disks.Needs)
}

func TestTheManualNamesEachRequiredActionThatIsNotOfficial(t *testing.T) {
	page, err := os.ReadFile("../../../../../../docs/azure/role.md")
	if err != nil {
		t.Fatal(err)
	}
	var named role.Loop
	for _, row := range regexp.MustCompile("(?m)^\\| `(Microsoft[^`]+)` \\|").FindAllStringSubmatch(string(page), -1) {
		named.Needs = append(named.Needs, role.Need{Action: row[1]})
	}
	extra := slices.DeleteFunc(allNeeds(), func(need role.Need) bool { return role.Official(need.Action) || need.Without != "" })
	if diff := cmp.Diff(role.Actions(role.Loop{Needs: extra}), role.Actions(named), cmp.Comparer(strings.EqualFold)); diff != "" {
		t.Errorf("(-required +manual):\n%s", diff)
	}
}

func TestEveryNeedIsOneActionWithNoWildcard(t *testing.T) {
	form := regexp.MustCompile(`^Microsoft\.[A-Za-z]+(/[A-Za-z]+)+/(read|write|delete|action)$`)
	for _, need := range allNeeds() {
		if !form.MatchString(need.Action) {
			t.Errorf("%q is not of the form %s", need.Action, form)
		}
	}
}
