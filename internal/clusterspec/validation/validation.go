// Package validation finds every mistake in a cluster's spec, and names its object
// and its field. No message repeats a value that may be a secret.
package validation

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/validate/content"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/tropopause/tropopause/internal/clusterspec"
	"github.com/tropopause/tropopause/internal/clusterspec/shape"
	"github.com/tropopause/tropopause/internal/suggest"
)

// The limits of a spec.
const (
	MaxGroups    = 20
	MaxInstances = 100
	// Each real node takes a quarter of a GiB, and several of the 128 inotify
	// instances that a user has by default.
	maxRealInstances = 10
	maxControlPlane  = 3
	maxZones         = 10
	maxTokens        = 20
	maxHooks         = 50
	// maxItems is for every other list.
	maxItems = 100
)

// Problem is a mistake in one object.
type Problem struct {
	Kind, Name string
	Mistake    *field.Error
}

func (p Problem) Error() string {
	return fmt.Sprintf("%s: %s", strings.TrimSpace(p.Kind+" "+Shown(p.Name)), p.Mistake)
}

func ofCluster(c *clusterspec.Cluster, mistakes ...*field.Error) []Problem {
	return problemsOf(clusterspec.KindCluster, c.Name, mistakes)
}

func ofGroup(g *clusterspec.InstanceGroup, mistakes ...*field.Error) []Problem {
	return problemsOf(clusterspec.KindInstanceGroup, g.Name, mistakes)
}

func problemsOf(kind, name string, mistakes field.ErrorList) (problems []Problem) {
	for _, mistake := range mistakes {
		problems = append(problems, Problem{kind, name, mistake})
	}
	return problems
}

// Validate checks a spec that has its defaults.
func Validate(spec *clusterspec.Spec) []Problem {
	if len(spec.Groups) > MaxGroups {
		return ofGroup(&spec.Groups[MaxGroups], field.Forbidden(field.NewPath("metadata", "name"),
			fmt.Sprintf("a cluster has at most %d groups, and this one would have %d", MaxGroups, len(spec.Groups))))
	}
	steps := stepNames(spec)
	problems := ofCluster(&spec.Cluster, validateCluster(spec, steps)...)
	for i := range spec.Groups {
		group := &spec.Groups[i]
		mistakes := slices.Concat(validateGroup(group, steps), validateAmongGroups(spec, i), validateJoin(spec, group.Spec), validateBoot(spec, group, steps))
		problems = append(problems, ofGroup(group, mistakes...)...)
		// Each further group could wait as long for the same template.
		if slices.ContainsFunc(mistakes, func(m *field.Error) bool { return strings.HasSuffix(m.Detail, shape.ErrTooSlow.Error()) }) {
			break
		}
	}
	return problems
}

// validateBoot checks what a group's and the cluster's hooks and files come to
// together, where each is sound by itself.
func validateBoot(spec *clusterspec.Spec, group *clusterspec.InstanceGroup, steps []string) (mistakes field.ErrorList) {
	cluster, path := spec.Cluster.Spec, field.NewPath("spec")
	if !slices.Contains(roles(), group.Spec.Role) {
		return nil
	}
	if len(validateHooks(path, cluster.Hooks, steps))+len(validateHooks(path, group.Spec.Hooks, steps)) == 0 {
		for i, hook := range group.Spec.Hooks {
			known := hookNames(cluster.Hooks)
			if hook.Disabled && len(hook.Command) == 0 && !slices.Contains(known, hook.Name) {
				mistakes = append(mistakes, field.Invalid(path.Child("hooks").Index(i).Child("name"), hook.Name,
					"the cluster has no such hook to disable: "+hint(hook.Name, known, "remove it")))
			}
		}
		if _, err := shape.Steps(cluster.Hooks, group.Spec); err != nil {
			mistakes = append(mistakes, hidden(path.Child("hooks"), err.Error()))
		}
	}
	if len(validateAssets(path, cluster.FileAssets))+len(validateAssets(path, group.Spec.FileAssets)) == 0 {
		mistakes = append(mistakes, validateFiles(path.Child("fileAssets"), spec, group)...)
	}
	return mistakes
}

func roles() []clusterspec.Role {
	return []clusterspec.Role{clusterspec.ControlPlane, clusterspec.Node}
}

// hidden is a mistake whose value is not shown.
func hidden(path *field.Path, detail string) *field.Error {
	return field.Invalid(path, field.OmitValueType{}, detail)
}

// Shown keeps a huge value from swamping its error, and a strange one from breaking the line.
func Shown(value string) string {
	const most = 80
	if len(value) > most {
		value = strings.ToValidUTF8(value[:most], "") + "..."
	}
	return strings.Join(strings.FieldsFunc(value, func(r rune) bool { return r < ' ' }), "?")
}

func hint(typed string, known []string, otherwise string) string {
	if len(known) == 0 {
		return otherwise
	}
	return suggest.Hint(typed, known)
}

func oneOf[T ~string](path *field.Path, value T, known ...T) field.ErrorList {
	if slices.Contains(known, value) {
		return nil
	}
	names := make([]string, len(known))
	for i, name := range known {
		names[i] = string(name)
	}
	return field.ErrorList{field.Invalid(path, Shown(string(value)), suggest.Hint(string(value), names))}
}

// eachOf checks the items of a list that is not too long, and that no two have the
// same key. The key may be nil, and an empty one matches no other.
func eachOf[T any](path *field.Path, items []T, limit int, key func(T) string, check func(*field.Path, T) field.ErrorList) (mistakes field.ErrorList) {
	if len(items) > limit {
		return field.ErrorList{field.TooMany(path, len(items), limit)}
	}
	for i, item := range items {
		found := check(path.Index(i), item)
		if key != nil && key(item) != "" && slices.ContainsFunc(items[:i], func(earlier T) bool { return key(earlier) == key(item) }) {
			found = append(found, field.Duplicate(path.Index(i), Shown(key(item))))
		}
		mistakes = append(mistakes, found...)
	}
	return mistakes
}

func itself[T ~string](value T) string { return string(value) }

func validateLabelValue(path *field.Path, value string) field.ErrorList {
	if value == "" || len(content.IsLabelValue(value)) > 0 {
		return field.ErrorList{field.Invalid(path, Shown(value), "use 1 to 63 letters, digits, '-', '.' or '_', with a letter or digit at each end")}
	}
	return nil
}

// validateName is for names that become part of host names and paths.
func validateName(path *field.Path, name string) field.ErrorList {
	const longest = 50
	switch {
	case name == "":
		return field.ErrorList{field.Required(path, "give it a name")}
	case len(name) > longest || len(content.IsDNS1123Label(name)) > 0:
		return field.ErrorList{field.Invalid(path, Shown(name), fmt.Sprintf("use up to %d small letters, digits or '-', with no '-' at either end", longest))}
	}
	return nil
}

func validateArgs(path *field.Path, args []string) field.ErrorList {
	return eachOf(path, args, maxItems, nil, func(path *field.Path, arg string) field.ErrorList {
		name, _, _ := strings.Cut(arg, "=")
		if !strings.HasPrefix(name, "-") || strings.Trim(name, "-") == "" || strings.ContainsAny(name, " \t\n") {
			return field.ErrorList{hidden(path, "must be one flag, written as --name=value")}
		}
		return nil
	})
}
