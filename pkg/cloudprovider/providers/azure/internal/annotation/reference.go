package annotation

import (
	"fmt"
	"strings"

	"github.com/tropopause/tropopause/internal/setting"
)

// Reference is the page that lists every annotation, in Markdown.
func Reference() string {
	var page strings.Builder
	table := func(introduction string, declared []declaration) {
		page.WriteString(introduction + "\n\n| Key | Value | Default | Meaning |\n|---|---|---|---|\n")
		for _, d := range declared {
			fmt.Fprintf(&page, "| `%s` | %s | %s | %s |\n", d.name, d.value.Syntax, d.fallback, d.meaning)
		}
	}
	table("# Azure load balancer annotations\n\n[Load balancers](../azure/balancers.md) says what happens to a wrong key or value.\n\n"+
		"## For the Service\n\nEach key begins with `"+Prefix+"`.", declarations(&Reading{}))
	table("\n## For one port\n\nEach key begins with `"+Prefix+"port_<N>_`, where N is the Service's port.", portDeclarations(&Port{}, nil))
	table("\n## Tropopause's own", []declaration{
		{setting.ApplyAll, setting.Boolean(nil), "false", "Lets an [adopted balancer](../azure/balancers.md#adopted-balancers) take the settings that the official provider read differently."},
		{AllowAddressChange, setting.Boolean(nil), "false", "Lets an edit that names no address [change the public one](../azure/balancers.md#public-addresses)."},
	})
	return page.String()
}
