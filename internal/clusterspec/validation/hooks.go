package validation

import (
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/tropopause/tropopause/internal/clusterspec"
	"github.com/tropopause/tropopause/internal/clusterspec/shape"
	"github.com/tropopause/tropopause/internal/suggest"
)

func hookNames(hooks []clusterspec.Hook) (names []string) {
	for _, hook := range hooks[:min(len(hooks), maxHooks)] {
		names = append(names, Shown(hook.Name))
	}
	return names
}

// stepNames are all the names that an order can use.
func stepNames(spec *clusterspec.Spec) []string {
	names := append(shape.BuiltIn(clusterspec.ControlPlane), hookNames(spec.Cluster.Spec.Hooks)...)
	for _, group := range spec.Groups {
		names = append(names, hookNames(group.Spec.Hooks)...)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

func validateHooks(spec *field.Path, hooks []clusterspec.Hook, steps []string) field.ErrorList {
	validateStep := func(path *field.Path, name string) field.ErrorList {
		if slices.Contains(steps, name) {
			return nil
		}
		return field.ErrorList{field.Invalid(path, Shown(name), "there is no such hook or built-in step: "+suggest.Hint(name, steps))}
	}
	name := func(h clusterspec.Hook) string { return h.Name }
	return eachOf(spec.Child("hooks"), hooks, maxHooks, name, func(path *field.Path, h clusterspec.Hook) field.ErrorList {
		mistakes := validateName(path.Child("name"), h.Name)
		if slices.Contains(shape.BuiltIn(clusterspec.ControlPlane), h.Name) {
			mistakes = append(mistakes, field.Invalid(path.Child("name"), h.Name, "is the name of a built-in step: choose another"))
		}
		switch command := path.Child("command"); {
		case len(h.Command) == 0 && h.Disabled:
		case len(h.Command) == 0 || h.Command[0] == "":
			mistakes = append(mistakes, field.Required(command, `give a program and its arguments, such as [sh, -c, "echo hello"]`))
		case len(h.Command) > maxItems:
			mistakes = append(mistakes, field.TooMany(command, len(h.Command), maxItems))
		case strings.Contains(strings.Join(h.Command, ""), "\x00"):
			mistakes = append(mistakes, hidden(command, "no argument can hold a zero byte"))
		}
		if timeout := h.Timeout.Duration; timeout <= 0 || timeout > time.Hour {
			mistakes = append(mistakes, field.Invalid(path.Child("timeout"), timeout.String(), "must be more than 0s, and at most 1h"))
		}
		return slices.Concat(mistakes,
			eachOf(path.Child("requires"), h.Requires, maxHooks, itself, validateStep),
			eachOf(path.Child("before"), h.Before, maxHooks, itself, validateStep),
			validateRoles(path.Child("roles"), h.Roles))
	})
}

func validateRoles(path *field.Path, filter []clusterspec.Role) field.ErrorList {
	return eachOf(path, filter, maxItems, itself, func(path *field.Path, role clusterspec.Role) field.ErrorList { return oneOf(path, role, roles()...) })
}
