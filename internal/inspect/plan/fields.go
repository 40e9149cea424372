package plan

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/tropopause/tropopause/internal/inspect"
)

// incidental fields follow from a write, and are no part of what it changes.
var incidental = []string{"resourceVersion", "managedFields", "generation", "lastTransitionTime", "lastHeartbeatTime", "lastProbeTime", "timeAdded", "time"}

// changesTo has one change for each field that differs. Either object may be nil.
func changesTo(before, after *unstructured.Unstructured) (changes []Change) {
	object := cmp.Or(before, after)
	name := inspect.NameOf(v1.ObjectReference{Kind: object.GetKind(), Namespace: object.GetNamespace(), Name: object.GetName()})
	switch {
	case before == nil:
		return []Change{{Object: name, In: InCluster, Summary: "create the " + object.GetKind()}}
	case after == nil, before.GetDeletionTimestamp() == nil && after.GetDeletionTimestamp() != nil:
		summary := "delete the " + object.GetKind()
		if before.GetDeletionTimestamp() != nil {
			summary = "let the deleted " + object.GetKind() + " go"
		}
		return []Change{{Object: name, In: InCluster, Summary: summary, Destructive: before.GetDeletionTimestamp() == nil}}
	}
	was, is := fields{}, fields{}
	was.add("", before.Object)
	is.add("", after.Object)
	paths := slices.Concat(slices.Collect(maps.Keys(was)), slices.Collect(maps.Keys(is)))
	slices.Sort(paths)
	for _, path := range slices.Compact(paths) {
		old, existed := was[path]
		value, exists := is[path]
		change := Change{Object: name, In: InCluster, Summary: "set " + path, Old: old, New: value, Bookkeeping: strings.HasPrefix(path, "the condition tropopause.dev/")}
		switch {
		case existed && exists && old == value:
			continue
		case !exists:
			change.Summary = "remove " + path
		case !existed:
			change.Summary = "add " + path
		}
		change.Destructive = destroys(path, old, value, exists)
		if object.GetKind() == "Secret" {
			// Its annotations too may hold a copy of its data.
			change.Old, change.New = "", ""
		}
		changes = append(changes, change)
	}
	return changes
}

// destroys is true of what evicts pods, cuts them off, or takes an address out of use.
func destroys(path, old, value string, exists bool) bool {
	switch {
	case strings.HasPrefix(path, "the taint "):
		return exists && strings.HasSuffix(path, ":"+string(v1.TaintEffectNoExecute))
	case path == "status.loadBalancer.ingress":
		// Each entry begins with its address, and another mode loses nothing.
		kept := strings.Fields(strings.ReplaceAll(value, ",", ""))
		return old != "" && slices.ContainsFunc(strings.Split(old, ", "), func(entry string) bool {
			address, _, _ := strings.Cut(entry, " ")
			return !slices.Contains(kept, address)
		})
	case path == "status.addresses":
		kept := strings.Split(value, ", ")
		return old != "" && slices.ContainsFunc(strings.Split(old, ", "), func(address string) bool { return !slices.Contains(kept, address) })
	}
	return false
}

// fields maps each leaf of an object, by its path or a phrase, to its value.
type fields map[string]string

func (f fields) add(path string, value any) {
	switch value := value.(type) {
	case nil:
	case map[string]any:
		for _, key := range slices.Sorted(maps.Keys(value)) {
			switch inner := value[key]; {
			case path == "metadata.labels":
				f.add("the label "+key, inner)
			case path == "metadata.annotations":
				f.add("the annotation "+key, inner)
			case path == "status.attachmentMetadata":
				f[path] = strings.TrimSpace(fmt.Sprint(f[path], " ", key, "=", inner))
			case !slices.Contains(incidental, key):
				f.add(strings.TrimPrefix(path+"."+key, "."), inner)
			}
		}
	case []any:
		var items []string
		for _, item := range value {
			entry, _ := item.(map[string]any)
			switch path {
			case "metadata.finalizers":
				f[fmt.Sprint("the finalizer ", item)] = ""
			case "spec.taints":
				f[fmt.Sprint("the taint ", entry["key"], ":", entry["effect"])] = pick(entry, "", "value")
			case "status.conditions":
				f[fmt.Sprint("the condition ", entry["type"])] = pick(entry, ": ", "status", "reason", "message")
			case "status.addresses":
				items = append(items, pick(entry, " ", "type", "address"))
			case "status.loadBalancer.ingress":
				items = append(items, ingress(entry))
			default:
				items = append(items, fmt.Sprint(item))
			}
		}
		if len(items) > 0 {
			f[path] = strings.Join(items, ", ")
		}
	default:
		f[path] = fmt.Sprint(value)
	}
}

// ingress leaves out the mode that the API server fills in.
func ingress(entry map[string]any) string {
	if entry["ipMode"] == string(v1.LoadBalancerIPModeVIP) {
		return pick(entry, " ", "ip", "hostname", "ports")
	}
	return pick(entry, " ", "ip", "hostname", "ipMode", "ports")
}

func pick(entry map[string]any, separator string, keys ...string) string {
	var values []string
	for _, key := range keys {
		if value := entry[key]; value != nil && value != "" {
			values = append(values, fmt.Sprint(value))
		}
	}
	return strings.Join(values, separator)
}
