package annotation

import (
	"cmp"
	"fmt"
	"strings"
)

// Reference is the page that lists every annotation, in Markdown.
func Reference() string {
	var page strings.Builder
	fmt.Fprintf(&page, "# AWS load balancer annotations\n\nEach key begins with `%s`. [Load balancers](../aws/balancers.md) explains the\n"+
		"defaults, and what happens to a wrong key or value.\n\n| Key | Kind | Value | Default | Meaning |\n|---|---|---|---|---|\n", Prefix)
	for _, d := range declarations(&Settings{}) {
		fmt.Fprintf(&page, "| `%s` | %s | %s | %s | %s |\n", d.name, cmp.Or(d.only, "both"), d.value.Syntax, d.fallback, d.meaning)
	}
	fmt.Fprintf(&page, "\nOne more has its own prefix: `%s: \"true\"` lets an\n[adopted balancer](../aws/balancers.md#adopted-balancers) take the settings that the official provider ignored.\n", ApplyAll)
	return page.String()
}
