package specfile

import (
	"bytes"
	"encoding/json"
	"slices"
	"strings"
	"unicode"

	"go.yaml.in/yaml/v3"
)

// marshal keeps the order of the fields, and writes any text so that it is read back
// the same, though reading mends odd spaces and line ends.
func marshal(object any) ([]byte, error) {
	encoded, err := json.Marshal(object)
	if err != nil {
		return nil, err
	}
	root, err := nodeOf(json.NewDecoder(bytes.NewReader(encoded)))
	if err != nil {
		return nil, err
	}
	// TypeMeta has the kind first, and files have the version first.
	root.Content = slices.Concat(root.Content[2:4], root.Content[:2], root.Content[4:])
	var out bytes.Buffer
	encoder := yaml.NewEncoder(&out)
	encoder.SetIndent(2)
	if err := encoder.Encode(root); err != nil {
		return nil, err
	}
	err = encoder.Close()
	return out.Bytes(), err
}

func nodeOf(decoder *json.Decoder) (*yaml.Node, error) {
	token, err := decoder.Token()
	if err != nil {
		return nil, err
	}
	switch token := token.(type) {
	case string:
		return textNode(token), nil
	case json.Delim:
		node := &yaml.Node{Kind: map[json.Delim]yaml.Kind{'{': yaml.MappingNode, '[': yaml.SequenceNode}[token]}
		for decoder.More() {
			child, err := nodeOf(decoder)
			if err != nil {
				return nil, err
			}
			node.Content = append(node.Content, child)
		}
		_, err = decoder.Token()
		return node, err
	default:
		encoded, err := json.Marshal(token)
		return &yaml.Node{Kind: yaml.ScalarNode, Value: string(encoded)}, err
	}
}

func textNode(text string) *yaml.Node {
	node := &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: text}
	odd := func(r rune) bool { return r != '\n' && r != ' ' && (unicode.IsSpace(r) || !unicode.IsPrint(r)) }
	if strings.ContainsFunc(text, odd) || text == "<<" || strings.TrimLeft(text, " \n") != text || strings.HasSuffix(text, "\n\n") {
		node.Style = yaml.DoubleQuotedStyle
	}
	return node
}
