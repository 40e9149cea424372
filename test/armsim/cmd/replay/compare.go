package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

var (
	linkHeaders = []string{"Azure-AsyncOperation", "Location"}
	guids       = regexp.MustCompile(`[[:xdigit:]]{8}(-[[:xdigit:]]{4}){3}-[[:xdigit:]]{12}`)
	// Of these, the text is prose or is the cloud's free choice. Only that they are there is compared.
	freeFields = regexp.MustCompile(`\.(message|description|displayStatus|time|timeCreated|startTime|endTime|ipAddress|macAddress|internalDomainNameSuffix)$`)
)

// kinds reduces a URL to the collections in its path.
func kinds(address string) string {
	parsed, err := url.Parse(address)
	if err != nil || address == "" {
		return address
	}
	var kept []string
	for i, segment := range strings.Split(parsed.Path, "/") {
		if i%2 == 1 && i > 1 || strings.HasPrefix(segment, "Microsoft.") {
			kept = append(kept, segment)
		}
	}
	if parsed.Query().Has("monitor") {
		kept = append(kept, "monitor")
	}
	return strings.Join(kept, "/")
}

// headerForms has the headers that a client acts on. The recorder removes Retry-After.
func headerForms(m message) map[string]string {
	forms := map[string]string{"ETag": guids.ReplaceAllString(m.Headers.Get("ETag"), "GUID"), "Content-Type": m.Headers.Get("Content-Type")}
	for _, name := range linkHeaders {
		forms[name] = kinds(m.Headers.Get(name))
	}
	return forms
}

func fieldsOf(body string) map[string]string {
	fields := map[string]string{}
	var tree any
	if json.Unmarshal([]byte(body), &tree) == nil {
		flatten("", tree, fields)
	} else if body != "" {
		fields["."] = body
	}
	return fields
}

func flatten(path string, value any, fields map[string]string) {
	before := len(fields)
	switch value := value.(type) {
	case map[string]any:
		for key, inner := range value {
			flatten(path+"."+key, inner, fields)
		}
	case []any:
		for i, element := range value {
			flatten(path+"."+strconv.Itoa(i), element, fields)
		}
	}
	if len(fields) > before {
		return
	}
	text, _ := json.Marshal(value)
	if fields[path] = guids.ReplaceAllString(string(text), "GUID"); freeFields.MatchString(path) {
		fields[path] = "present"
	}
}

func differing(what string, recorded, got map[string]string) (lines []string) {
	all := maps.Clone(recorded)
	maps.Copy(all, got)
	for _, key := range slices.Sorted(maps.Keys(all)) {
		if recorded[key] != got[key] {
			lines = append(lines, fmt.Sprintf("%s %s: recorded %s, simulated %s", what, key, cmp.Or(recorded[key], "nothing"), cmp.Or(got[key], "nothing")))
		}
	}
	return lines
}

func compare(recorded, got message, sum *tally) []string {
	status := differing("status", map[string]string{"code": strconv.Itoa(recorded.Code)}, map[string]string{"code": strconv.Itoa(got.Code)})
	headers := differing("header", headerForms(recorded), headerForms(got))
	wanted, fields := fieldsOf(recorded.Body), fieldsOf(got.Body)
	body := differing("field", wanted, fields)
	sum.exchanges++
	sum.statuses += 1 - len(status)
	sum.headers += 1 - min(len(headers), 1)
	sum.bodies += 1 - min(len(body), 1)
	sum.fields += len(wanted)
	for path, value := range fields {
		switch wanted[path] {
		case value:
			sum.fieldsMatched++
		case "":
			sum.fieldsAdded++
		}
	}
	return slices.Concat(status, headers, body)
}
