// Command reference writes the AWS provider's reference pages from its declarations, or
// with -check fails if they are stale. It is here since only here can it import them.
package main

import (
	"github.com/tropopause/tropopause/internal/refpages"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/annotation"
)

func main() {
	refpages.Main(map[string]string{
		"aws-annotations.md": annotation.Reference(),
		"aws-config.md":      configPage(),
		"aws-iam.md":         iamPage(),
	})
}
