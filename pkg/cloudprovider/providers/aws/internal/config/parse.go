package config

import (
	"fmt"
	"io"
	"strconv"
	"strings"

	"github.com/tropopause/tropopause/internal/configfile"
	"github.com/tropopause/tropopause/pkg/cloudprovider"
)

// Parse reads cloud.conf, or gives the defaults if r is nil. It makes no request. The error
// joins every mistake, and comes with the report's warnings but no settings.
func Parse(r io.Reader) (Settings, cloudprovider.ConfigReport, error) {
	var text []byte
	if r != nil {
		var err error
		if text, err = configfile.ReadFrom(r); err != nil {
			return Settings{}, cloudprovider.ConfigReport{}, err
		}
	}

	file := reader{byName: map[blockName]*block{}}
	for _, s := range scan(string(text), &file.Findings) {
		file.collect(s)
	}
	file.apply(globalSection)
	file.apply(ownSection)
	file.applyOverrides()

	report := cloudprovider.ConfigReport{Warnings: file.Warnings()}
	if err := file.Err(); err != nil {
		return Settings{}, report, err
	}
	report.Settings = file.effective
	return file.settings, report, nil
}

// reader turns a file's sections into settings.
type reader struct {
	configfile.Findings
	byName map[blockName]*block
	// overrides are in the order of the file.
	overrides []*block

	settings  Settings
	effective []cloudprovider.Setting
}

type blockName struct{ section, sub string }

// block holds the values of all sections that have the same header.
type block struct {
	blockName
	line   int
	values map[string]*value
}

// value is what a file says about one key.
type value struct {
	key Key
	// line is zero for a default.
	line int
	text string
	// items are those of a List.
	items []entry
	// source, if set, says where the effective value comes from in place of the line.
	source string
}

func (r *reader) block(name blockName, line int) *block {
	b := r.byName[name]
	if b == nil {
		b = &block{blockName: name, line: line, values: map[string]*value{}}
		r.byName[name] = b
		if name.section == overrideSection {
			r.overrides = append(r.overrides, b)
		}
	}
	return b
}

func (r *reader) collect(s *section) {
	declared, ok := findSection(s.name)
	if !ok {
		r.Warn(s.line, "%v", unknownSection(s.name))
		return
	}
	if s.sub != "" && !declared.Repeated {
		r.Warn(s.line, "the section is ignored, since it has a name in quotes; write [%s]", declared.Name)
		return
	}
	b := r.block(blockName{declared.Name, s.sub}, s.line)
	for _, e := range s.entries {
		if key, ok := declared.find(e.key); ok {
			r.set(b, key, e)
		} else if !strings.EqualFold(e.key, obsoleteKey) {
			r.Warn(e.line, "%v", unknownKey{declared, e})
		}
	}
}

func (r *reader) set(b *block, key Key, e entry) {
	text, err := key.Kind.normalize(e)
	if err != nil {
		r.Fail(e.line, "%s: %v", key.Name, err)
		return
	}
	earlier, v := b.values[key.Name], &value{key: key, line: e.line, text: text}
	switch {
	case key.Kind == List && e.bare:
		// In this syntax a bare key empties the list.
		delete(b.values, key.Name)
		return
	case key.Kind == List && earlier != nil:
		earlier.items = append(earlier.items, e)
		return
	case key.Kind == List:
		v.items = []entry{e}
	case earlier != nil && earlier.text != text:
		r.Warn(earlier.line, "%s is ignored here, since line %d sets it again; remove one of the two", key.Name, e.line)
	}
	b.values[key.Name] = v
}

func (r *reader) apply(name string) {
	declared, _ := findSection(name)
	b := r.block(blockName{section: name}, 0)
	for _, key := range declared.Keys {
		v := b.values[key.Name]
		if v == nil || v.text == "" && key.Kind != List {
			v = &value{key: key}
			v.useDefault()
		}
		key.apply(r, v)
		r.show(name, v)
	}
}

func (v *value) useDefault() {
	v.line, v.text, v.items = 0, v.key.Default, []entry{{text: v.key.Default}}
}

// written returns a key of [Global] if the file gives it a value.
func (r *reader) written(name string) (*value, bool) {
	v := r.byName[blockName{section: globalSection}].values[name]
	return v, v != nil && v.text != ""
}

func (r *reader) show(section string, v *value) {
	setting := cloudprovider.Setting{Name: section + "." + v.key.Name, Value: v.text, Source: v.source}
	if strings.ContainsFunc(v.text, func(c rune) bool { return !strconv.IsPrint(c) }) || v.text != strings.TrimSpace(v.text) {
		setting.Value = strconv.Quote(v.text)
	}
	switch {
	case v.source != "":
	case v.line == 0:
		setting.Source = "default"
	default:
		setting.Source = fmt.Sprintf("line %d", v.line)
	}
	r.effective = append(r.effective, setting)
}
