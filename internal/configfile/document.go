package configfile

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"reflect"
	"regexp"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

// Unmarshal checks data against into, as ToJSON does, and fills it in. Fields
// that data does not mention keep their values.
func Unmarshal(data []byte, into any) error {
	converted, err := ToJSON(data, into)
	if err != nil {
		return err
	}
	return json.Unmarshal(converted, into)
}

// UnmarshalAll is Unmarshal, but goes on past a field that is wrong, and joins the
// mistakes. It also gives the line of each field by its path, such as "spec.count", or nil
// if a mistake left nothing to read.
func UnmarshalAll(data []byte, into any) (lines map[string]int, err error) {
	c := newConverter(len(data))
	return c.fillAll(into, func() ([]byte, error) { return c.document(data, into) })
}

// fillAll has toJSON note each field's line, and go on past its mistakes.
func (c *converter) fillAll(into any, toJSON func() ([]byte, error)) (lines map[string]int, err error) {
	c.lines = map[string]int{}
	converted, err := toJSON()
	if err == nil {
		err = json.Unmarshal(converted, into)
	}
	if err != nil {
		return nil, errors.Join(append(c.mistakes, err)...)
	}
	return c.lines, errors.Join(c.mistakes...)
}

// ToJSON converts one YAML or JSON document to JSON that fits the type of shape.
// Keys match the type's json tags in any letter case, and are written as the
// tags have them; the keys of maps stay as they are. A text field gets any
// scalar as it was typed, so 1.30 stays "1.30". No document at all gives {}.
//
// An error is one line with the line number and the field's path. The caller
// adds the file's name.
func ToJSON(data []byte, shape any) ([]byte, error) {
	return newConverter(len(data)).document(data, shape)
}

func (c *converter) document(data []byte, shape any) ([]byte, error) {
	text, err := ReadFrom(bytes.NewReader(data))
	if err != nil {
		return nil, err
	}
	root, err := onlyDocument(text)
	if err != nil {
		return nil, err
	}
	if root == nil {
		return []byte("{}"), nil
	}
	target := reflect.TypeOf(shape)
	if target == nil {
		target = reflect.TypeFor[any]()
	}
	value, err := c.convert(root, target, place{})
	if err != nil {
		return nil, err
	}
	return json.Marshal(value)
}

// onlyDocument returns the root of the one document that is not empty, or nil.
func onlyDocument(text []byte) (*yaml.Node, error) {
	switch roots, err := parse(text, 1); {
	case err != nil || len(roots) == 0:
		return nil, err
	case len(roots) > 1:
		return nil, fmt.Errorf("line %d: a second document starts here; the file must hold only one", roots[1].Line)
	default:
		return roots[0], nil
	}
}

// parse returns the roots of the documents that are not empty. It stops at the first past the limit.
func parse(text []byte, limit int) (roots []*yaml.Node, err error) {
	decoder := yaml.NewDecoder(bytes.NewReader(mendSpaces(mendJSON(text))))
	for len(roots) <= limit {
		var document yaml.Node
		err := decoder.Decode(&document)
		switch {
		case errors.Is(err, io.EOF):
			return roots, nil
		case err != nil:
			return nil, cmp.Or(strayLine(text), syntaxError(err))
		case len(document.Content) > 0 && !isNull(document.Content[0]):
			roots = append(roots, document.Content[0])
		}
	}
	return roots, nil
}

var jsonString = regexp.MustCompile(`"(?:[^"\\]|\\.)*"`)

// mendJSON respells the strings of a JSON document, since YAML lacks some of JSON's
// escapes and reads some of its characters as line ends.
func mendJSON(text []byte) []byte {
	if !json.Valid(text) {
		return text
	}
	text = jsonString.ReplaceAllFunc(text, func(quoted []byte) []byte {
		var value string
		_ = json.Unmarshal(quoted, &value) // The document is valid.
		return strconv.AppendQuoteToASCII(nil, value)
	})
	return bytes.ReplaceAll(text, []byte("\t"), []byte(" "))
}

// lineStart matches the indentation, any key, and the spaces after its colon.
var lineStart = regexp.MustCompile(`^[-\x{a0} ]*("?[\w./-]+"?:[\x{a0} ]*)?`)

// mendSpaces removes what YAML would refuse for a reason that nobody can see: tabs
// on blank lines, and the no-break spaces of text copied from a web page. Those
// inside a value stay.
func mendSpaces(text []byte) []byte {
	const noBreak = "\u00a0"
	mended := make([]byte, 0, len(text))
	for line := range bytes.Lines(text) {
		if len(bytes.TrimSpace(line)) == 0 {
			line = bytes.ReplaceAll(line, []byte("\t"), nil)
		}
		if bytes.Contains(line, []byte(noBreak)) {
			line = lineStart.ReplaceAllFunc(line, func(start []byte) []byte {
				return bytes.ReplaceAll(start, []byte(noBreak), []byte(" "))
			})
		}
		mended = append(mended, line...)
	}
	return mended
}

// strayLine explains the first line that belongs to another syntax, if any does.
func strayLine(text []byte) error {
	number := 0
	for line := range strings.Lines(string(text)) {
		number++
		switch line = strings.TrimSpace(line); {
		case strings.HasPrefix(line, "```"):
			return fmt.Errorf("line %d: remove the Markdown code fence", number)
		case strings.HasPrefix(line, "//"), strings.HasPrefix(line, "/* "):
			return fmt.Errorf("line %d: a comment must start with #", number)
		}
	}
	return nil
}

func syntaxError(err error) error {
	message := strings.TrimPrefix(err.Error(), "yaml: ")
	switch {
	case strings.Contains(message, "anchor '"):
		// The parser quotes the name, which may be a password that starts with *.
		return errors.New("a value starts with * but names no anchor; put it in quotes")
	case strings.Contains(message, "cannot start any token"), strings.Contains(message, "tab character"):
		message += "; indent with spaces, not tabs, and put values that start with a symbol in quotes"
	}
	return fmt.Errorf("not valid YAML or JSON: %s", message)
}

func isNull(node *yaml.Node) bool {
	return node.Kind == yaml.ScalarNode && node.ShortTag() == "!!null"
}
