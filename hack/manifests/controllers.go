package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"reflect"
	"slices"

	rbacv1 "k8s.io/api/rbac/v1"
	streaming "k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/yaml"

	"github.com/tropopause/tropopause/internal/cloudmanager"
	"github.com/tropopause/tropopause/internal/dashboard"
	"github.com/tropopause/tropopause/internal/manager"
)

// description is what the chart needs to put together the roles for any choice of loops.
type description struct {
	Controllers []controller `json:"controllers"`
	// ProcessRules are the cluster-wide rights that the process has whichever loops run.
	ProcessRules []rbacv1.PolicyRule `json:"processRules"`
	// NamespaceRules are its rights in kube-system. The chart names the lease and the accounts.
	NamespaceRules []rbacv1.PolicyRule `json:"namespaceRules"`
	Dashboard      dashboardRights     `json:"dashboard"`
}

type dashboardRights struct {
	Account string              `json:"account"`
	Rules   []rbacv1.PolicyRule `json:"rules"`
	// ViewPath is the non-resource URL that its viewers need.
	ViewPath string `json:"viewPath"`
}

type controller struct {
	Name        string   `json:"name"`
	Aliases     []string `json:"aliases"`
	OnByDefault bool     `json:"onByDefault"`
	// Rules go to the loop's own account.
	Rules []rbacv1.PolicyRule `json:"rules"`
	// ProcessRules are what the process needs besides, to fill the loop's caches.
	ProcessRules []rbacv1.PolicyRule `json:"processRules"`
}

// describeControllers asks the manager's rbac command about one loop at a time.
// It leaves out the providers, whose SDKs take minutes to compile. The chart's
// tests compare its roles with those that the whole program prints.
func describeControllers(ctx context.Context) ([]byte, error) {
	d := description{Dashboard: dashboardRights{Account: dashboard.Account, Rules: dashboard.Rules(), ViewPath: dashboard.ViewPath}}
	m := cloudmanager.Declare(nil)
	for _, c := range m.Controllers {
		roles, err := rolesFor(ctx, c.Name)
		if err != nil {
			return nil, fmt.Errorf("the roles of %s: %w", c.Name, err)
		}
		d.Controllers = append(d.Controllers, controller{
			Name: c.Name, Aliases: append([]string{}, c.Aliases...), OnByDefault: !c.OffByDefault,
			Rules: roles["ClusterRole tropopause:"+c.Name], ProcessRules: roles["ClusterRole tropopause:"+m.Name],
		})
		d.NamespaceRules = roles["Role tropopause:"+m.Name]
	}
	for i, rule := range d.NamespaceRules {
		// A placeholder, since a rule with no names would cover every account.
		if slices.Contains(rule.Resources, "serviceaccounts/token") {
			d.NamespaceRules[i].ResourceNames = []string{"ACCOUNTS"}
		}
	}
	d.hoistSharedRules()
	return yaml.Marshal(d)
}

// hoistSharedRules moves up the process's rules that every loop repeats.
func (d *description) hoistSharedRules() {
	for _, rule := range slices.Clone(d.Controllers[0].ProcessRules) {
		same := func(other rbacv1.PolicyRule) bool { return reflect.DeepEqual(rule, other) }
		if slices.ContainsFunc(d.Controllers, func(c controller) bool { return !slices.ContainsFunc(c.ProcessRules, same) }) {
			continue
		}
		d.ProcessRules = append(d.ProcessRules, rule)
		for i := range d.Controllers {
			d.Controllers[i].ProcessRules = slices.DeleteFunc(d.Controllers[i].ProcessRules, same)
		}
	}
}

// rolesFor returns the rules of a manager that runs only this loop, by "KIND NAME".
func rolesFor(ctx context.Context, loop string) (map[string][]rbacv1.PolicyRule, error) {
	var printed bytes.Buffer
	cmd := manager.NewCommand(cloudmanager.Declare(nil))
	cmd.SetArgs([]string{"rbac", "--controllers=" + loop})
	cmd.SetOut(&printed)
	if err := cmd.ExecuteContext(ctx); err != nil {
		return nil, err
	}
	roles := map[string][]rbacv1.PolicyRule{}
	for decoder := streaming.NewYAMLToJSONDecoder(&printed); ; {
		var role rbacv1.Role
		if err := decoder.Decode(&role); errors.Is(err, io.EOF) {
			return roles, nil
		} else if err != nil {
			return nil, err
		}
		roles[role.Kind+" "+role.Name] = role.Rules
	}
}
