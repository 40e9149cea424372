package disks

import (
	"fmt"
	"strings"
)

// Reference is the page that lists every StorageClass parameter, in Markdown. It belongs in docs/reference.
func Reference() string {
	var page strings.Builder
	fmt.Fprintf(&page, "# Azure StorageClass parameters\n\nThese are for the provisioner `%s`. Keys and choices ignore letter case, and an empty value counts as\n"+
		"not given. [Managed disks](../azure/volumes.md) explains the rest.\n\n| Parameter | Value | Default | Meaning |\n|---|---|---|---|\n", Driver)
	for _, p := range new(class).parameters() {
		fmt.Fprintf(&page, "| `%s` | %s | %s | %s |\n", p.Name, p.Value.Syntax, p.Default, p.Meaning)
	}
	fmt.Fprintf(&page, "\nThe placeholders are `%s`, `%s` and `%s`.\n\n| Refused | Fix |\n|---|---|\n", claimNamePlaceholder, claimNamespacePlaceholder, volumeNamePlaceholder)
	for _, u := range unsupported {
		fmt.Fprintf(&page, "| `%s` | %s |\n", u.Name, u.Fix)
	}
	return page.String()
}
