package ebs

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"text/template"
	"text/template/parse"
	"unicode/utf8"

	"github.com/tropopause/tropopause/pkg/cloudprovider"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/account"
)

const (
	maxTagKey, maxTagValue = 127, 256
	// maxClassTags leaves room, among EC2's 50, for every tag of our own.
	maxClassTags = 36
	maxTemplate  = 1024
)

// classTags returns the tags that the tagSpecification parameters give a claim's disk.
func classTags(specifications map[string]string, request cloudprovider.VolumeRequest) (account.Tags, []error) {
	if len(specifications) > maxClassTags {
		return nil, []error{fmt.Errorf("there are %d %s parameters: use at most %d", len(specifications), tagParameter, maxClassTags)}
	}
	fields := map[string]string{"PVCName": request.Claim.Name, "PVCNamespace": request.Claim.Namespace, "PVName": request.Name}
	tags := account.Tags{}
	var problems []error
	for _, parameter := range slices.Sorted(maps.Keys(specifications)) {
		key, value, err := parseTag(specifications[parameter], fields)
		if _, repeated := tags[key]; err == nil && repeated {
			err = fmt.Errorf("repeats the tag %q: remove one", key)
		}
		if err != nil {
			problems = append(problems, fmt.Errorf("parameter %.80q %w", parameter, err))
			continue
		}
		tags[key] = value
	}
	return tags, problems
}

func parseTag(specification string, fields map[string]string) (key, value string, err error) {
	key, text, found := strings.Cut(specification, "=")
	switch key = strings.TrimSpace(key); {
	case !found || key == "":
		return "", "", errors.New("names no tag: write it as KEY=VALUE")
	case len(specification) > maxTemplate:
		return "", "", fmt.Errorf("is over %d bytes long: shorten it", maxTemplate)
	case utf8.RuneCountInString(key) > maxTagKey:
		return "", "", fmt.Errorf("has a key of over %d characters: shorten it", maxTagKey)
	case strings.Contains(key, "{{"):
		return "", "", errors.New("has a template in its key: only the value may have one")
	case reserved(key):
		return "", "", fmt.Errorf("sets the reserved tag %q: use another key", key)
	}
	if value, err = render(strings.TrimSpace(text), fields); err != nil {
		return "", "", fmt.Errorf("has a bad template, which may use .PVCName, .PVCNamespace and .PVName: %w", err)
	}
	if utf8.RuneCountInString(value) > maxTagValue {
		return "", "", fmt.Errorf("gives a value of over %d characters: shorten it, as substring can", maxTagValue)
	}
	return key, value, nil
}

// reserved keys are AWS's own, or would give the disk to another cluster or driver.
func reserved(key string) bool {
	key = strings.ToLower(key)
	return key == "csivolumename" || key == strings.ToLower(account.LegacyClusterTag) ||
		slices.ContainsFunc([]string{"aws:", "kubernetes.io", "ebs.csi.aws.com/", "tropopause.dev/"}, func(p string) bool { return strings.HasPrefix(key, p) })
}

// render runs a template that has no loop, and no function whose result is longer than
// its input, so that neither its time nor its output can run away.
func render(text string, fields map[string]string) (string, error) {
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
