// Package tagtemplate fills in the values of a StorageClass's tags.
package tagtemplate

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"text/template"
	"text/template/parse"
)

// Render runs a template that has no loop, and no function whose result is longer than
// its input, so that neither its time nor its output can run away.
func Render(text string, fields map[string]string) (string, error) {
	functions := template.FuncMap{
		"toUpper": strings.ToUpper, "toLower": strings.ToLower, "field": field, "substring": substring,
		"contains": func(part, text string) bool { return strings.Contains(text, part) },
	}
	const name = "value"
	trees, err := parse.Parse(name, text, "", "", functions)
	if err != nil {
		return "", err
	}
	if len(trees) != 1 || trees[name] == nil || !plain(trees[name].Root) {
		return "", errors.New("its only keywords may be if, else and end")
	}
	t, err := template.New(name).Funcs(functions).Option("missingkey=error").AddParseTree(name, trees[name])
	if err != nil {
		return "", err
	}
	var value strings.Builder
	err = t.Execute(&value, fields)
	return value.String(), err
}

func plain(list *parse.ListNode) bool {
	return list == nil || !slices.ContainsFunc(list.Nodes, func(node parse.Node) bool {
		if branch, ok := node.(*parse.IfNode); ok {
			return !plain(branch.List) || !plain(branch.ElseList)
		}
		return node.Type() != parse.NodeText && node.Type() != parse.NodeAction
	})
}

func field(separator string, index int, text string) (string, error) {
	parts := strings.Split(text, separator)
	if index < 0 || index >= len(parts) {
		return "", fmt.Errorf("%q has no field %d", text, index)
	}
	return parts[index], nil
}

// substring gives what there is of the range.
func substring(start, end int, text string) string {
	characters := []rune(text)
	end = max(0, min(end, len(characters)))
	return string(characters[max(0, min(start, end)):end])
}
