package ebs

import (
	"errors"
	"strings"
	"testing"

	"github.com/tropopause/tropopause/pkg/cloudprovider"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/account"
)

func FuzzAClassGivesAMarkedDiskOrOneLine(f *testing.F) {
	for _, p := range new(class).parameters() {
		f.Add(p.Name, p.Default, "a={{ .PVCName }}")
		f.Add(p.Name, "3000\n1", "TROPOPAUSE.dev/retained=x")
	}
	f.Fuzz(func(t *testing.T, key, text, tag string) {
		request := claim("a")
		request.Parameters = map[string]string{tagParameter: tag, key: text}
		input, err := planDisk(demo(), request)
		if err != nil {
			if !errors.Is(err, cloudprovider.ErrInvalidRequest) || strings.Contains(err.Error(), "\n") {
				t.Fatalf("%q", err)
			}
			return
		}
		tags := account.TagsOf(input.TagSpecifications[0].Tags)
		if checkMade(demo(), &disk{tags: tags}) != nil || tags[nameTag] != request.Name || tags[retainedTag] != "" || *input.Size != 10 {
			t.Fatalf("%d GiB, with the tags %q", *input.Size, tags)
		}
	})
}
