package disks

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/tropopause/tropopause/pkg/cloudprovider"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/arm"
)

const (
	// maxClassTags leaves room, among ARM's 50, for every tag of our own.
	maxClassTags = 36

	claimNamePlaceholder      = "${pvc.metadata.name}"
	claimNamespacePlaceholder = "${pvc.metadata.namespace}"
	volumeNamePlaceholder     = "${pv.metadata.name}"
)

func fillIn(text string, request cloudprovider.VolumeRequest) string {
	return strings.NewReplacer(claimNamePlaceholder, request.Claim.Name, claimNamespacePlaceholder, request.Claim.Namespace, volumeNamePlaceholder, request.Name).Replace(text)
}

// classTags returns the tags that the class gives a claim's disk.
func classTags(list, delimiter string, request cloudprovider.VolumeRequest) (arm.Tags, error) {
	pairs := slices.DeleteFunc(strings.Split(list, delimiter), func(pair string) bool { return strings.TrimSpace(pair) == "" })
	if len(pairs) > maxClassTags {
		return nil, fmt.Errorf("parameter tags has %d tags: use at most %d", len(pairs), maxClassTags)
	}
	tags := arm.Tags{}
	for _, pair := range pairs {
		key, value, err := parseTag(pair, request)
		if err == nil && arm.DeleteTag(tags, key) {
			err = errors.New("repeats a key: remove one")
		}
		if err != nil {
			return nil, fmt.Errorf("parameter tags has %.80q, which %w", pair, err)
		}
		tags[key] = &value
	}
	return tags, nil
}

func parseTag(pair string, request cloudprovider.VolumeRequest) (key, value string, err error) {
	key, value, found := strings.Cut(pair, "=")
	switch key, value = strings.TrimSpace(key), fillIn(strings.TrimSpace(value), request); {
	case !found || key == "":
		err = errors.New("is no tag: write it as KEY=VALUE, and set tagValueDelimiter if a value has a comma")
	case reserved(key):
		err = errors.New("sets a reserved tag: use another key")
	default:
		err = arm.CheckTag(key, value)
	}
	return key, value, err
}

// reserved keys would give the disk to another claim, cluster or driver, or change how it is attached.
func reserved(key string) bool {
	return slices.ContainsFunc([]string{arm.TagPrefix, createdFor, "k8s-azure-", acceleratorTag}, func(prefix string) bool {
		return strings.HasPrefix(strings.ToLower(key), prefix)
	})
}
