package shape

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/tropopause/tropopause/internal/clusterspec"
)

// The built-in steps of a boot.
const (
	Etcd         = "etcd"
	APIServer    = "kube-apiserver"
	Containerd   = "containerd"
	Kubelet      = "kubelet"
	Scheduler    = "kube-scheduler"
	CoreManager  = "kube-controller-manager"
	CloudManager = "cloud-controller-manager"
)

// Step is a hook, or with no command a built-in step.
type Step struct {
	Name    string        `json:"name"`
	Command []string      `json:"command,omitempty"`
	Timeout time.Duration `json:"timeout,omitempty"`
}

// BuiltIn lists a role's built-in steps in their order. A control-plane instance has them all.
func BuiltIn(role clusterspec.Role) []string {
	if role == clusterspec.ControlPlane {
		return []string{Etcd, APIServer, Containerd, Kubelet, Scheduler, CoreManager, CloudManager}
	}
	return []string{Containerd, Kubelet}
}

func hostedSteps() []Step {
	return []Step{{Name: Etcd}, {Name: APIServer}, {Name: Scheduler}, {Name: CoreManager}, {Name: CloudManager}}
}

// Steps puts a group's hooks among its built-in steps. Each hook runs as early as
// it may, and hooks that are free to run go in the order of the spec.
func Steps(clusterHooks []clusterspec.Hook, group clusterspec.InstanceGroupSpec) ([]Step, error) {
	hooks := hooksOf(clusterHooks, group)
	var waiting []Step
	for _, hook := range hooks {
		waiting = append(waiting, Step{Name: hook.Name, Command: hook.Command, Timeout: hook.Timeout.Duration})
	}
	follows := map[string][]string{}
	builtIn := BuiltIn(group.Role)
	for i, name := range builtIn {
		waiting, follows[name] = append(waiting, Step{Name: name}), slices.Clone(builtIn[max(i-1, 0):i])
	}
	isWaiting := func(name string) bool {
		return slices.ContainsFunc(waiting, func(s Step) bool { return s.Name == name })
	}
	for _, hook := range hooks {
		for _, name := range hook.Requires {
			if !isWaiting(name) {
				return nil, fmt.Errorf("the hook %s requires %s, which this group does not run: give the hook roles, or disable it here", hook.Name, name)
			}
			follows[hook.Name] = append(follows[hook.Name], name)
		}
		for _, name := range hook.Before {
			follows[name] = append(follows[name], hook.Name)
		}
	}

	var ordered []Step
	for len(waiting) > 0 {
		next := slices.IndexFunc(waiting, func(s Step) bool { return !slices.ContainsFunc(follows[s.Name], isWaiting) })
		if next < 0 {
			return nil, fmt.Errorf("the order has a cycle, %s: remove one of its requires or before", cycle(waiting[0].Name, follows, isWaiting))
		}
		ordered = append(ordered, waiting[next])
		waiting = slices.Delete(waiting, next, next+1)
	}
	return ordered, nil
}

// hooksOf lets a group's hook take the place of the cluster's of that name.
func hooksOf(clusterHooks []clusterspec.Hook, group clusterspec.InstanceGroupSpec) []clusterspec.Hook {
	hooks := overlay(clusterHooks, group.Hooks, func(h clusterspec.Hook) string { return h.Name })
	return slices.DeleteFunc(hooks, func(h clusterspec.Hook) bool { return h.Disabled || !clusterspec.Includes(h.Roles, group.Role) })
}

func overlay[T any](under, over []T, key func(T) string) []T {
	merged := slices.Clone(under)
	for _, item := range over {
		if i := slices.IndexFunc(merged, func(old T) bool { return key(old) == key(item) }); i >= 0 {
			merged[i] = item
		} else {
			merged = append(merged, item)
		}
	}
	return merged
}

// cycle goes back from a step, through steps that all wait for another, until one comes again.
func cycle(step string, follows map[string][]string, isWaiting func(string) bool) string {
	var trail []string
	for !slices.Contains(trail, step) {
		trail = append(trail, step)
		step = follows[step][slices.IndexFunc(follows[step], isWaiting)]
	}
	trail = append(trail[slices.Index(trail, step):], step)
	slices.Reverse(trail)
	return strings.Join(trail, " -> ")
}
