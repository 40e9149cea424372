package command

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/yaml"

	"github.com/tropopause/tropopause/internal/clusterspec"
	"github.com/tropopause/tropopause/internal/clusterspec/specfile"
	"github.com/tropopause/tropopause/internal/localcluster"
	"github.com/tropopause/tropopause/internal/suggest"
)

// listing is one run of get.
type listing struct {
	cmd    *cobra.Command
	remote localcluster.Remote
	spec   *clusterspec.Spec
	// format is empty for a table.
	format string
	// names are those asked for. None means all.
	names []string
}

func listings() map[string]func(listing) error {
	return map[string]func(listing) error{
		"all": listing.all, "cluster": listing.cluster, "instancegroups": listing.groups, "instances": listing.instances,
		"tokens": listing.tokens, "dashboard": listing.dashboard,
	}
}

func newGet(dir stateDir) *cobra.Command {
	var format string
	cmd := &cobra.Command{
		Use:   "get [cluster|instancegroups|instances|tokens|dashboard] [NAME...]",
		Short: "Show the applied spec, without secrets, and how the instances compare with it",
		RunE: func(cmd *cobra.Command, args []string) error {
			if formats := []string{"", "json", "yaml"}; !slices.Contains(formats, format) {
				return fmt.Errorf("--output %q is unknown: %s", format, suggest.Hint(format, formats[1:]))
			}
			if len(args) == 0 {
				args = []string{"all"}
			}
			what := strings.ToLower(args[0])
			list, known := listings()[cmp.Or(map[string]string{
				"clusters": "cluster", "instancegroup": "instancegroups", "ig": "instancegroups", "instance": "instances", "token": "tokens",
			}[what], what)]
			if !known {
				return fmt.Errorf("cannot get %q: %s", args[0], suggest.Hint(what, slices.Sorted(maps.Keys(listings()))))
			}
			dir, applied, err := (&planner{dir: dir}).applied()
			if err != nil {
				return err
			} else if applied.Spec == nil {
				return errNoCluster(dir)
			}
			return list(listing{cmd: cmd, remote: localcluster.Remote{Dir: dir, Progress: cmd.ErrOrStderr()}, spec: applied.Spec, format: format, names: args[1:]})
		},
	}
	cmd.Flags().StringVarP(&format, "output", "o", "", "yaml or json, in place of a table")
	return cmd
}

// named keeps the items that were asked for, which must all exist.
func named[T any](l listing, items []T, name func(T) string) ([]T, error) {
	var known []string
	for _, item := range items {
		known = append(known, name(item))
	}
	for _, asked := range l.names {
		if !slices.Contains(known, asked) {
			return nil, fmt.Errorf("%q is not found: %s", asked, suggest.Hint(asked, known))
		}
	}
	return slices.DeleteFunc(items, func(item T) bool { return len(l.names) > 0 && !slices.Contains(l.names, name(item)) }), nil
}

func (l listing) all() error {
	switch {
	case len(l.names) > 0:
		return errors.New("say what the name is of, as in: local-cluster get instances NAME")
	case l.format != "":
		return printObjects(l.cmd, specfile.Objects(l.spec), l.format)
	}
	for i, list := range []func() error{l.cluster, l.groups, l.instances} {
		if i > 0 {
			fmt.Fprintln(l.cmd.OutOrStdout())
		}
		if err := list(); err != nil {
			return err
		}
	}
	return nil
}

func (l listing) cluster() error {
	c := &l.spec.Cluster
	if _, err := named(l, []string{c.Name}, func(name string) string { return name }); err != nil {
		return err
	}
	if l.format != "" {
		return printObjects(l.cmd, []runtime.Object{c}, l.format)
	}
	status, err := l.remote.Status(l.cmd.Context(), l.spec)
	if err != nil {
		return err
	}
	if failure := localcluster.LastFailure(l.remote.Dir); failure != "" && status.State == localcluster.Stopped {
		defer fmt.Fprintln(l.cmd.OutOrStdout(), "It ended because:", failure)
	}
	return l.table("CLUSTER STATE KUBERNETES SERVER", []any{c.Name, status.State, c.Spec.KubernetesVersion, status.Server})
}

func (l listing) groups() error {
	groups, err := named(l, slices.Clone(l.spec.Groups), func(g clusterspec.InstanceGroup) string { return g.Name })
	if err != nil {
		return err
	}
	if l.format != "" {
		return printObjects(l.cmd, specfile.Objects(&clusterspec.Spec{Groups: groups})[1:], l.format)
	}
	var rows [][]any
	for _, g := range groups {
		rows = append(rows, []any{g.Name, g.Spec.Role, g.Spec.Count, map[bool]string{true: "real", false: "simulated"}[g.Spec.Real], strings.Join(g.Spec.Zones, ",")})
	}
	return l.table("GROUP ROLE COUNT NODES ZONES", rows...)
}

func (l listing) instances() error {
	status, err := l.remote.Status(l.cmd.Context(), l.spec)
	if err != nil {
		return err
	}
	instances, err := named(l, status.Instances, func(i localcluster.InstanceStatus) string { return i.Name })
	if err != nil {
		return err
	}
	if l.format != "" {
		return printValue(l.cmd, instances, l.format)
	}
	var rows [][]any
	for _, i := range instances {
		rows = append(rows, []any{i.Name, i.Group, i.Role, i.Zone, i.State, i.Status, i.Hash, strings.Join(i.Leads, ",")})
	}
	err = l.table("INSTANCE GROUP ROLE ZONE STATE STATUS HASH LEADS", rows...)
	for _, i := range instances {
		if i.Problem != "" {
			fmt.Fprintln(l.cmd.OutOrStdout(), i.Problem)
		}
	}
	return err
}

func (l listing) tokens() error {
	tokens, err := localcluster.Tokens(l.remote.Dir, l.spec)
	if err == nil {
		tokens, err = named(l, tokens, func(t localcluster.TokenStatus) string { return t.ID })
	}
	if err != nil {
		return err
	}
	if l.format != "" {
		return printValue(l.cmd, tokens, l.format)
	}
	var rows [][]any
	for _, t := range tokens {
		expires := t.Expires.Format(time.RFC3339)
		if t.Expires.IsZero() {
			expires = ""
		} else if t.Expires.Before(time.Now()) {
			expires = "expired"
		}
		rows = append(rows, []any{t.ID, expires, strings.Join(t.Groups, ",")})
	}
	return l.table("TOKEN EXPIRES GROUPS", rows...)
}

func (l listing) dashboard() error {
	if len(l.names) > 0 || l.format != "" {
		return errors.New("get dashboard prints a link, and takes no name and no --output")
	}
	link, err := l.remote.DashboardLink(l.cmd.Context())
	if err != nil {
		return err
	} else if link == "" {
		return errors.New("no dashboard is running: set spec.addons.dashboard.enabled, apply that, and run 'local-cluster rolling-update'")
	}
	_, err = fmt.Fprintln(l.cmd.OutOrStdout(), link)
	return err
}

func (l listing) table(heading string, rows ...[]any) error {
	out := tabwriter.NewWriter(l.cmd.OutOrStdout(), 0, 0, 3, ' ', 0)
	fmt.Fprintln(out, strings.ReplaceAll(heading, " ", "\t"))
	for _, row := range rows {
		cells := make([]string, len(row))
		for i, cell := range row {
			cells[i] = cmp.Or(fmt.Sprint(cell), "-")
		}
		fmt.Fprintln(out, strings.Join(cells, "\t"))
	}
	return out.Flush()
}

// printObjects prints what apply can read: YAML documents, or a JSON list.
func printObjects(cmd *cobra.Command, objects []runtime.Object, format string) error {
	if format == "yaml" {
		text, err := specfile.Encode(objects...)
		if err == nil {
			_, err = cmd.OutOrStdout().Write(text)
		}
		return err
	}
	list := make([]runtime.Object, len(objects))
	for i, object := range objects {
		var err error
		if list[i], err = specfile.Versioned(object); err != nil {
			return err
		}
	}
	return printValue(cmd, list, format)
}

func printValue(cmd *cobra.Command, value any, format string) error {
	text, err := json.MarshalIndent(value, "", "  ")
	if text = append(text, '\n'); err == nil && format == "yaml" {
		text, err = yaml.JSONToYAML(text)
	}
	if err == nil {
		_, err = cmd.OutOrStdout().Write(text)
	}
	return err
}
