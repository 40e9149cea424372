package role

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// Reference returns the page docs/reference/azure-role.md.
func Reference(loops ...Loop) string {
	var page strings.Builder
	page.WriteString("# Azure: role actions\n\nWhat each loop calls. [The role](../azure/role.md) says how to grant it, and what \"official\" means.\n")
	for _, loop := range loops {
		fmt.Fprintf(&page, "\n## The %s loop\n\n| Action | Official | When | Without it |\n|---|---|---|---|\n", loop.Name)
		for _, action := range Actions(loop) {
			official := "no"
			if Official(action) {
				official = "yes"
			}
			for _, need := range usesOf(loop, action) {
				fmt.Fprintf(&page, "| `%s` | %s | %s | %s |\n", action, official, cell(when(need)), cell(cmp.Or(need.Without, "The call fails")))
			}
		}
	}
	fmt.Fprintf(&page, "\n## All loops\n\n```json\n%s```\n", Definition(loops...))
	return page.String()
}

// usesOf leaves out repeats, and every other use of an action that is always required.
func usesOf(loop Loop, action string) []Need {
	var uses []Need
	for _, need := range loop.Needs {
		if !strings.EqualFold(need.Action, action) {
			continue
		}
		if need.Action = action; need.When == "" && need.Without == "" {
			return []Need{need}
		}
		if !slices.Contains(uses, need) {
			uses = append(uses, need)
		}
	}
	return uses
}

func when(need Need) string {
	if need.When == "" {
		return "Always"
	}
	return "If " + need.When
}

// cell ends a sentence, and fits it in a table.
func cell(text string) string {
	return strings.ReplaceAll(strings.TrimSuffix(text, "."), "|", `\|`) + "."
}
