package configfile

import (
	"encoding/json"
	"errors"
	"io"
	"reflect"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// Field is one key at the top of a document.
type Field struct {
	Name string
	Line int

	value     *yaml.Node
	converter *converter
}

// Fields lists the keys at the top of one YAML or JSON document, repeats included. It is
// for a format that other programs share, in which an unknown key is no mistake.
func Fields(r io.Reader) ([]Field, error) {
	text, err := ReadFrom(r)
	if err != nil {
		return nil, err
	}
	root, err := onlyDocument(text)
	if err != nil || root == nil {
		return nil, err
	}
	fields, err := newConverter(len(text)).fields(root, place{})
	// In braces, YAML reads a comment of another syntax as part of the next key.
	if slices.ContainsFunc(fields, func(f Field) bool { return strings.HasPrefix(f.Name, "/") }) {
		err = errors.Join(err, strayLine(text))
	}
	return fields, err
}

func (c *converter) fields(node *yaml.Node, at place) (fields []Field, err error) {
	if node, err = c.visit(node, at); err != nil {
		return nil, err
	}
	if node.Kind != yaml.MappingNode {
		return nil, at.errorf(node, `expected fields, written as "name: value"`)
	}
	var sources []*yaml.Node
	set := map[string]bool{}
	for pair := range slices.Chunk(node.Content, 2) {
		switch key, err := c.visit(pair[0], at); {
		case err != nil:
			return nil, err
		case key.Kind != yaml.ScalarNode:
			return nil, at.errorf(key, "expected a name before the colon")
		case key.ShortTag() != "!!merge":
			set[key.Value] = true
			fields = append(fields, Field{strings.TrimSpace(key.Value), key.Line, pair[1], c})
		case pair[1].Kind == yaml.SequenceNode:
			sources = append(sources, pair[1].Content...)
		default:
			sources = append(sources, pair[1])
		}
	}
	for _, source := range sources {
		defaults, err := c.fields(source, place{depth: at.depth + 1})
		if err != nil {
			return nil, err
		}
		for _, field := range defaults {
			if !set[field.Name] {
				set[field.Name] = true
				fields = append(fields, field)
			}
		}
	}
	return fields, nil
}

// Shown is as much of the name as a message may repeat.
func (f Field) Shown() string { return shown(f.Name) }

// Empty reports whether the value is null, or text with nothing in it.
func (f Field) Empty() bool {
	node := f.value
	if node.Kind == yaml.AliasNode {
		node = node.Alias
	}
	return isNull(node) || node.Kind == yaml.ScalarNode && node.Value == ""
}

// Decode reads the value as Unmarshal would. Its error has neither the line nor the name.
func (f Field) Decode(into any) error {
	value, err := f.converter.convert(f.value, reflect.TypeOf(into), place{})
	if err != nil {
		_, mistake, _ := strings.Cut(err.Error(), ": ")
		return errors.New(mistake)
	}
	encoded, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return json.Unmarshal(encoded, into)
}
