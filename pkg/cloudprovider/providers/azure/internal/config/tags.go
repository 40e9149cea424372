package config

import (
	"maps"
	"slices"
	"strings"

	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/arm"
)

func (r *reader) tags(v *value) {
	var kept []string
	for i, pair := range strings.Split(v.text, ",") {
		switch parts := strings.Split(pair, "="); {
		case strings.TrimSpace(pair) == "":
		case len(parts) != 2:
			r.warn(v, "item %d is ignored; write it as name=value, or use tagsMap for a value with , or =", i+1)
		case r.setTag(v, parts[0], parts[1]):
			kept = append(kept, strings.TrimSpace(pair))
		}
	}
	v.text = strings.Join(kept, ",")
}

func (r *reader) tagsMap(v *value) {
	for _, name := range slices.Sorted(maps.Keys(v.pairs)) {
		r.setTag(v, name, v.pairs[name])
	}
}

// setTag replaces a tag of that name in any letter case, as ARM would.
func (r *reader) setTag(v *value, name, text string) bool {
	name, text = strings.TrimSpace(name), strings.TrimSpace(text)
	if err := arm.CheckTag(name, text); err != nil {
		r.warn(v, "a tag is ignored, since it %v", err)
		return false
	}
	if r.Tags.Wanted == nil {
		r.Tags.Wanted = map[string]string{}
	}
	folded := strings.ToLower(name)
	delete(r.Tags.Wanted, r.tagNames[folded])
	r.Tags.Wanted[name], r.tagNames[folded] = text, name
	return true
}

func (r *reader) systemTags(v *value) {
	if v.text == "" {
		return
	}
	for prefix := range strings.SplitSeq(v.text, ",") {
		r.Tags.System = append(r.Tags.System, strings.TrimSpace(prefix))
	}
	if slices.Contains(r.Tags.System, "") {
		r.warn(v, "has an empty prefix, which every tag starts with, so no tag is removed; remove the spare comma")
		r.Tags.System = nil
	}
}
