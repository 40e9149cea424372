package awstest

import (
	"bytes"
	"encoding/xml"
	"slices"
)

// element is a node of an XML reply. A nil one is empty, and ignores edits.
type element struct {
	name, value string
	children    []*element
}

func leaf(name, value string) *element { return &element{name: name, value: value} }

func branch(name string, children ...*element) *element {
	return &element{name: name, children: children}
}

// leaves makes a list of plain values.
func leaves(name, itemName string, values []string) *element {
	list := branch(name)
	for _, value := range values {
		list.children = append(list.children, leaf(itemName, value))
	}
	return list
}

// parse returns nil if data is not XML.
func parse(data []byte) *element {
	decoder := xml.NewDecoder(bytes.NewReader(data))
	var open []*element
	for {
		token, err := decoder.RawToken()
		if err != nil {
			return nil
		}
		var parent *element
		if len(open) > 0 {
			parent = open[len(open)-1]
		}
		switch token := token.(type) {
		case xml.StartElement:
			child := branch(token.Name.Local)
			parent.add(child)
			open = append(open, child)
		case xml.CharData:
			if parent != nil {
				parent.value += string(token)
			}
		case xml.EndElement:
			if len(open) <= 1 {
				return parent
			}
			open = open[:len(open)-1]
		}
	}
}

func (e *element) write(out *bytes.Buffer) {
	out.WriteString("<" + e.name + ">")
	if len(e.children) == 0 {
		_ = xml.EscapeText(out, []byte(e.value))
	}
	for _, child := range e.children {
		child.write(out)
	}
	out.WriteString("</" + e.name + ">")
}

// find follows the first child of each name.
func (e *element) find(path ...string) *element {
	if e == nil || len(path) == 0 {
		return e
	}
	for _, child := range e.children {
		if child.name == path[0] {
			return child.find(path[1:]...)
		}
	}
	return nil
}

func (e *element) text(path ...string) string {
	if found := e.find(path...); found != nil {
		return found.value
	}
	return ""
}

func (e *element) items(path ...string) []*element {
	if found := e.find(path...); found != nil {
		return found.children
	}
	return nil
}

// texts returns the text at path under each child.
func (e *element) texts(path ...string) []string {
	var values []string
	for _, child := range e.items() {
		values = append(values, child.text(path...))
	}
	return values
}

func (e *element) add(child *element) {
	if e != nil {
		e.children = append(e.children, child)
	}
}

// put replaces the children that have the same name.
func (e *element) put(child *element) {
	e.remove(child.name)
	e.add(child)
}

func (e *element) remove(name string) {
	e.prune(func(child *element) bool { return child.name == name })
}

func (e *element) prune(unwanted func(*element) bool) {
	if e != nil {
		e.children = slices.DeleteFunc(e.children, unwanted)
	}
}
