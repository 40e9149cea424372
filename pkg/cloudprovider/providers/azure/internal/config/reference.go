package config

import (
	"fmt"
	"strings"
)

// Reference returns the page that lists every key, as Markdown for docs/reference.
func Reference() string {
	var page strings.Builder
	page.WriteString("# Azure: azure.json keys\n\n[Configuration](../azure/configuration.md) describes the syntax, credentials and reloading.\n")
	for _, section := range sections {
		fmt.Fprintf(&page, "\n## %s\n\n| Key | Type | Default | Meaning |\n|---|---|---|---|\n", section.title)
		for _, k := range section.keys {
			kind, fallback, meaning := string(k.kind), code(k.defaultText()), k.meaning
			if k.oneOf != nil {
				kind = code(k.oneOf...)
			}
			if k.required {
				fallback = "required"
			} else if k.like != "" {
				fallback = "as " + code(k.like)
			}
			if k.env != "" {
				meaning += fmt.Sprintf(" %s wins over it.", code(k.env))
			}
			fmt.Fprintf(&page, "| %s | %s | %s | %s |\n", code(k.name), kind, fallback, meaning)
		}
	}
	page.WriteString("\n## Keys that are accepted and have no effect\n\n| Keys | Why |\n|---|---|\n")
	for _, group := range inertGroups {
		fmt.Fprintf(&page, "| %s | %s |\n", code(group.names...), group.reason)
	}
	return page.String()
}

func code(words ...string) string {
	if joined := strings.Join(words, "`, `"); joined != "" {
		return "`" + joined + "`"
	}
	return ""
}
