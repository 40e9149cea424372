package ebs

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/tropopause/tropopause/pkg/cloudprovider"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/account"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/tagtemplate"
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
	if value, err = tagtemplate.Render(strings.TrimSpace(text), fields); err != nil {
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
