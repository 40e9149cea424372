package configfile

import (
	"encoding"
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"go.yaml.in/yaml/v3"

	"github.com/tropopause/tropopause/internal/suggest"
)

const (
	maxDepth    = 64
	maxKeyShown = 64
	// nodeCost is what a node takes from the budget on top of its text.
	nodeCost = 8
)

// place is where a node lies in the document.
type place struct {
	path  string
	depth int
}

func (p place) field(name string) place {
	return place{strings.TrimPrefix(p.path+"."+name, "."), p.depth + 1}
}

func (p place) item(index string) place {
	return place{p.path + "[" + index + "]", p.depth + 1}
}

func (p place) errorf(node *yaml.Node, format string, args ...any) error {
	where := fmt.Sprintf("line %d", node.Line)
	if p.path != "" {
		where += ": " + p.path
	}
	return fmt.Errorf("%s: %s", where, fmt.Sprintf(format, args...))
}

// converter turns YAML nodes into values for json.Marshal, guided by a Go type.
type converter struct {
	// budget bounds the work, which aliases could otherwise make exponential.
	budget int
	// lines, if set, gets the line of each field by its path. A field's mistake then
	// goes to mistakes, and the work goes on without that field.
	lines    map[string]int
	mistakes []error
}

func newConverter(size int) *converter {
	return &converter{budget: maxBytes + 2*nodeCost*size}
}

// visit follows an alias and pays for the node.
func (c *converter) visit(node *yaml.Node, at place) (*yaml.Node, error) {
	if node.Kind == yaml.AliasNode {
		node = node.Alias
	}
	if at.depth > maxDepth {
		return nil, place{}.errorf(node, "nested more than %d levels deep", maxDepth)
	}
	if c.budget -= nodeCost + len(node.Value); c.budget < 0 {
		return nil, place{}.errorf(node, "aliases make the document too large; write the values out")
	}
	return node, nil
}

func (c *converter) convert(node *yaml.Node, target reflect.Type, at place) (any, error) {
	node, err := c.visit(node, at)
	if err != nil || isNull(node) {
		return nil, err
	}
	target = indirect(target)
	if decodesItself(target) {
		return c.custom(node, target, at)
	}
	switch kind := target.Kind(); {
	case kind == reflect.Interface && node.Kind == yaml.MappingNode:
		return c.object(node, reflect.TypeFor[map[string]any](), at)
	case kind == reflect.Interface && node.Kind == yaml.SequenceNode:
		return c.list(node, target, at)
	case kind == reflect.Struct, kind == reflect.Map:
		return c.object(node, target, at)
	case kind == reflect.Slice, kind == reflect.Array:
		return c.list(node, target.Elem(), at)
	}
	value, expected := scalar(node, target)
	if value == nil {
		return nil, at.errorf(node, "expected %s", expected)
	}
	return value, nil
}

func decodesItself(target reflect.Type) bool {
	pointer := reflect.PointerTo(target)
	return pointer.Implements(reflect.TypeFor[json.Unmarshaler]()) ||
		pointer.Implements(reflect.TypeFor[encoding.TextUnmarshaler]()) ||
		target.Kind() == reflect.Slice && target.Elem().Kind() == reflect.Uint8
}

// custom lets a type judge its own value, and drops its error, which would
// quote the value.
func (c *converter) custom(node *yaml.Node, target reflect.Type, at place) (any, error) {
	value, err := c.convert(node, reflect.TypeFor[any](), at)
	if err != nil {
		return nil, err
	}
	readings := []any{value}
	if node.Kind == yaml.ScalarNode {
		readings = append(readings, node.Value)
	}
	for _, reading := range readings {
		encoded, err := json.Marshal(reading)
		if err == nil && json.Unmarshal(encoded, reflect.New(target).Interface()) == nil {
			return reading, nil
		}
	}
	return nil, at.errorf(node, "expected %s", describeCustom(target))
}

func (c *converter) list(node *yaml.Node, element reflect.Type, at place) (any, error) {
	if node.Kind != yaml.SequenceNode {
		return nil, at.errorf(node, "expected a list, such as [a, b]")
	}
	items := make([]any, len(node.Content))
	for i, child := range node.Content {
		here := at.item(strconv.Itoa(i))
		item, err := c.convert(child, element, here)
		if err != nil {
			return nil, err
		}
		if item == nil && element.Kind() != reflect.Interface {
			return nil, here.errorf(child, "the item is empty; fill it in or remove it")
		}
		items[i] = item
	}
	return items, nil
}

// object converts a mapping to a struct or a map.
func (c *converter) object(node *yaml.Node, target reflect.Type, at place) (map[string]any, error) {
	if node.Kind != yaml.MappingNode {
		return nil, at.errorf(node, `expected fields, written as "name: value"`)
	}
	fields := fieldsOf(target)
	object, lines := map[string]any{}, map[string]int{}
	var merged []*yaml.Node
	for pair := range slices.Chunk(node.Content, 2) {
		key, err := c.visit(pair[0], at)
		if err != nil {
			return nil, err
		}
		if key.Kind != yaml.ScalarNode {
			return nil, at.errorf(key, "expected a name before the colon")
		}
		if key.ShortTag() == "!!merge" {
			merged = append(merged, pair[1])
			continue
		}
		name, valueType, here, err := match(key, target, fields, at)
		if first, seen := lines[name]; err == nil && seen {
			err = here.errorf(key, "already set on line %d; remove one of the two", first)
		} else if err == nil {
			lines[name] = key.Line
			if c.lines != nil && c.lines[here.path] == 0 {
				c.lines[here.path] = key.Line
			}
			object[name], err = c.convert(pair[1], valueType, here)
		}
		if err != nil && c.lines == nil {
			return nil, err
		} else if err != nil {
			c.mistakes = append(c.mistakes, err)
		}
	}
	return object, c.merge(object, merged, target, at)
}

// merge adds what the sources of "<<" keys have and object lacks.
func (c *converter) merge(object map[string]any, sources []*yaml.Node, target reflect.Type, at place) error {
	at.depth++
	for _, source := range sources {
		source, err := c.visit(source, at)
		if err != nil {
			return err
		}
		if source.Kind == yaml.SequenceNode {
			if err := c.merge(object, source.Content, target, at); err != nil {
				return err
			}
			continue
		}
		defaults, err := c.object(source, target, at)
		if err != nil {
			return err
		}
		for name, value := range defaults {
			if _, set := object[name]; !set {
				object[name] = value
			}
		}
	}
	return nil
}

// match returns the JSON name, the type and the place of the value under key.
func match(key *yaml.Node, target reflect.Type, fields map[string]reflect.Type, at place) (string, reflect.Type, place, error) {
	if target.Kind() == reflect.Map {
		return key.Value, target.Elem(), at.item(shown(key.Value)), nil
	}
	if field, ok := fields[key.Value]; ok {
		return key.Value, field, at.field(key.Value), nil
	}
	names := slices.Sorted(maps.Keys(fields))
	for _, name := range names {
		if strings.EqualFold(name, strings.TrimSpace(key.Value)) {
			return name, fields[name], at.field(name), nil
		}
	}
	typed := shown(key.Value)
	return "", nil, at, at.field(typed).errorf(key, "unknown field; %s", suggest.Hint(typed, names))
}

// shown returns as much of a key as looks like a name. With a space missing
// after the colon, the rest would be the value.
func shown(key string) string {
	for i, r := range key {
		if i >= maxKeyShown || !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("-_./", r) {
			return key[:i] + "..."
		}
	}
	return key
}

// fieldsOf maps a struct's JSON names to their types, embedded structs included.
func fieldsOf(target reflect.Type) map[string]reflect.Type {
	if target.Kind() != reflect.Struct {
		return nil
	}
	fields, own := map[string]reflect.Type{}, map[string]reflect.Type{}
	for field := range target.Fields() {
		tag := field.Tag.Get("json")
		name, _, _ := strings.Cut(tag, ",")
		switch inner := indirect(field.Type); {
		case tag == "-":
		case name == "" && field.Anonymous && inner.Kind() == reflect.Struct:
			maps.Copy(fields, fieldsOf(inner))
		case !field.IsExported():
		case name == "":
			own[field.Name] = field.Type
		default:
			own[name] = field.Type
		}
	}
	maps.Copy(fields, own)
	return fields
}

func indirect(target reflect.Type) reflect.Type {
	for target.Kind() == reflect.Pointer {
		target = target.Elem()
	}
	return target
}
