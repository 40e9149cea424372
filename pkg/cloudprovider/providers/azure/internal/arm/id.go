package arm

import (
	"fmt"
	"net/url"
	"strings"
)

// ID is the path of a resource or of a collection. ARM varies its letter case, so compare
// it with Is or by Key.
type ID string

// Subscription returns the ID of a subscription.
func Subscription(id string) ID { return ID("").Child("subscriptions", id) }

// Group returns the ID of a resource group.
func Group(subscription, name string) ID {
	return Subscription(subscription).Child("resourceGroups", name)
}

// Network returns the ID of a resource of Microsoft.Network, given its kind and name, or
// of the collection, given the kind alone.
func (id ID) Network(segments ...string) ID {
	return id.Child("providers", "Microsoft.Network").Child(segments...)
}

// Compute is Network for Microsoft.Compute.
func (id ID) Compute(segments ...string) ID {
	return id.Child("providers", "Microsoft.Compute").Child(segments...)
}

// Child appends segments. Whatever a segment holds, it stays one segment.
func (id ID) Child(segments ...string) ID {
	for _, segment := range segments {
		id += ID("/" + strings.ReplaceAll(segment, "/", "%2F"))
	}
	return id
}

// Of returns the ID in a model's field, which may be nil.
func Of(field *string) ID { return ID(Value(field)) }

// Field returns the ID for a model's field.
func (id ID) Field() *string { return new(string(id)) }

// Key is the same for all spellings of an ID.
func (id ID) Key() string { return strings.ToLower(string(id)) }

// Is reports whether both name one resource.
func (id ID) Is(other ID) bool { return strings.EqualFold(string(id), string(other)) }

// Within reports whether id is parent or lies below it.
func (id ID) Within(parent ID) bool { return strings.HasPrefix(id.Key()+"/", parent.Key()+"/") }

// Name is the last segment.
func (id ID) Name() string { return string(id[strings.LastIndexByte(string(id), '/')+1:]) }

// Parent is the resource that a child resource belongs to.
func (id ID) Parent() ID {
	segments := strings.Split(string(id), "/")
	return ID(strings.Join(segments[:max(len(segments)-2, 0)], "/"))
}

// NameOf returns the name that follows a kind, such as "resourceGroups", or "".
func (id ID) NameOf(kind string) string {
	segments := strings.Split(string(id), "/")
	for i := 1; i+1 < len(segments); i += 2 {
		if strings.EqualFold(segments[i], kind) {
			return segments[i+1]
		}
	}
	return ""
}

// Type is such as Microsoft.Network/loadBalancers/backendAddressPools, for a resource and
// for its collection alike.
func (id ID) Type() string {
	segments := strings.Split(string(id), "/")
	kinds := []string{"Microsoft.Resources"}
	for i := 1; i < len(segments); i += 2 {
		if strings.EqualFold(segments[i], "providers") && i+1 < len(segments) {
			kinds = []string{segments[i+1]}
		} else {
			kinds = append(kinds, segments[i])
		}
	}
	return strings.Join(kinds, "/")
}

// short names a resource for people, by what follows its provider, and its group.
func (id ID) short() string {
	text := string(id)
	if _, rest, ok := strings.Cut(text, "/providers/"); ok {
		if _, text, ok = strings.Cut(rest, "/"); !ok {
			text = rest
		}
	}
	if group := id.NameOf("resourceGroups"); group != "" {
		text += " in " + strings.ToLower(group)
	}
	return text
}

// escaped refuses what a server could read as another path.
func (id ID) escaped() (string, error) {
	segments := strings.Split(string(id), "/")
	for i, segment := range segments {
		if (segment == "") != (i == 0) || segment == "." || segment == ".." || strings.Contains(segment, "%2F") || len(segments) < 3 {
			return "", fmt.Errorf("%q is no resource id: a name in it is empty, is only dots, or has a slash", id)
		}
		segments[i] = url.PathEscape(segment)
	}
	return strings.Join(segments, "/"), nil
}

// Value returns a model's field, or its zero value if it is absent.
func Value[T any](field *T) (value T) {
	if field != nil {
		value = *field
	}
	return value
}
