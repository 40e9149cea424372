package main

import (
	"fmt"
	"strings"

	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/config"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/iam"
)

func configPage() string {
	var page strings.Builder
	page.WriteString("# AWS: cloud.conf keys\n\n[Configuration](../aws/configuration.md) describes the syntax, discovery and credentials.\n")
	for _, section := range config.Sections() {
		header := section.Name
		if section.Repeated {
			header += ` "name"`
		}
		fmt.Fprintf(&page, "\n## `[%s]`\n\n%s\n\n| Key | Type | Default | Meaning |\n|---|---|---|---|\n", header, section.Meaning)
		for _, key := range section.Keys {
			writeRow(&page, code(key.Name), string(key.Kind), code(key.Default), key.Meaning)
		}
	}
	return page.String()
}

func iamPage() string {
	var page strings.Builder
	page.WriteString("# AWS: IAM policies\n\nEach policy has what one loop calls, extras included. [IAM](../aws/iam.md) says how to use them.\n")
	for _, loop := range iam.Loops() {
		fmt.Fprintf(&page, "\n## The %s loop\n", loop)
		writePolicy(&page, iam.Actions(loop))
		writeNotes(&page, iam.Needs(loop))
	}
	page.WriteString("\n## All loops\n")
	writePolicy(&page, iam.Actions(iam.Loops()...))
	return page.String()
}

const policyFormat = `{
  "Version": "2012-10-17",
  "Statement": [{
    "Effect": "Allow",
    "Resource": "*",
    "Action": [
      "%s"
    ]
  }]
}`

func writePolicy(page *strings.Builder, actions []string) {
	fmt.Fprintf(page, "\n```json\n"+policyFormat+"\n```\n", strings.Join(actions, "\",\n      \""))
}

func writeNotes(page *strings.Builder, needs []iam.Need) {
	var extras strings.Builder
	for _, need := range needs {
		if need.Implicit != "" {
			fmt.Fprintf(page, "\nAWS checks %s %s.\n", code(need.Action), need.Implicit)
		}
		if need.Without != "" {
			writeRow(&extras, code(need.Action), map[bool]string{true: "yes", false: "no"}[need.Official()], need.Without)
		}
	}
	if extras.Len() > 0 {
		page.WriteString("\n| Extra | In the official policy | Without it |\n|---|---|---|\n" + extras.String())
	}
}

func writeRow(page *strings.Builder, cells ...string) {
	for _, cell := range cells {
		page.WriteString("| " + strings.ReplaceAll(cell, "|", `\|`) + " ")
	}
	page.WriteString("|\n")
}

func code(text string) string {
	if text == "" {
		return ""
	}
	return "`" + text + "`"
}
