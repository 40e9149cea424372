package configfile

import (
	"bytes"
	"encoding/json"
	"fmt"
	"reflect"

	"go.yaml.in/yaml/v3"
)

// Document is one of the objects in a file.
type Document struct {
	Line int

	root *yaml.Node
	// budget is the whole file's.
	budget *int
}

// Documents splits YAML at each "---", and leaves out the documents that are empty.
// A list at the top, which is how JSON holds several objects, stands for its items.
func Documents(data []byte, limit int) ([]Document, error) {
	text, err := ReadFrom(bytes.NewReader(data))
	if err != nil {
		return nil, err
	}
	roots, err := parse(text, limit)
	if err != nil {
		return nil, err
	}
	var documents []Document
	budget := newConverter(len(text)).budget
	for _, root := range roots {
		items := []*yaml.Node{root}
		if root.Kind == yaml.SequenceNode {
			items = root.Content
		}
		for _, item := range items {
			if len(documents) == limit {
				return nil, fmt.Errorf("line %d: the file holds more than the limit of %d objects", item.Line, limit)
			}
			documents = append(documents, Document{Line: item.Line, root: item, budget: &budget})
		}
	}
	return documents, nil
}

// Fields lists the keys at the top, as the function of that name does.
func (d Document) Fields() ([]Field, error) {
	c := &converter{budget: *d.budget}
	defer func() { *d.budget = c.budget }()
	return c.fields(d.root, place{})
}

// UnmarshalAll does as the function of that name does.
func (d Document) UnmarshalAll(into any) (lines map[string]int, err error) {
	c := &converter{budget: *d.budget}
	defer func() { *d.budget = c.budget }()
	return c.fillAll(into, func() ([]byte, error) {
		value, err := c.convert(d.root, reflect.TypeOf(into), place{})
		if err != nil {
			return nil, err
		}
		return json.Marshal(value)
	})
}
