package config

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/tropopause/tropopause/internal/configfile"
	"github.com/tropopause/tropopause/internal/suggest"
	"github.com/tropopause/tropopause/pkg/cloudprovider"
)

// Parse reads azure.json, and the environment variables that win over it. It makes no
// request and opens no file. The error joins every mistake, and comes with the report's
// warnings but no settings.
func Parse(r io.Reader) (Settings, cloudprovider.ConfigReport, error) { return parse(r, os.Getenv) }

func parse(file io.Reader, getenv func(string) string) (Settings, cloudprovider.ConfigReport, error) {
	if file == nil {
		return Settings{}, cloudprovider.ConfigReport{}, errors.New("no configuration was given; set --cloud-config to an azure.json, or --cloud-config-secret-name to a Secret that holds one")
	}
	fields, err := configfile.Fields(file)
	if err != nil {
		return Settings{}, cloudprovider.ConfigReport{}, err
	}
	r := &reader{getenv: getenv, written: map[string]configfile.Field{}, values: map[string]*value{}, tagNames: map[string]string{}}
	known := knownNames()
	for _, field := range fields {
		r.collect(field, known)
	}
	for _, section := range sections {
		for _, key := range section.keys {
			r.apply(key)
		}
	}
	r.checkIdentity()

	report := cloudprovider.ConfigReport{Warnings: r.Warnings()}
	if err := r.Err(); err != nil {
		return Settings{}, report, err
	}
	report.Settings = r.effective()
	return r.Settings, report, nil
}

// reader turns a file's fields into settings.
type reader struct {
	Settings
	configfile.Findings
	getenv func(string) string
	// Both maps go by a key's declared name.
	written map[string]configfile.Field
	values  map[string]*value
	// tagNames gives the spelling of each wanted tag by its lower case.
	tagNames map[string]string
	// signIn is the value that chose the identity's method.
	signIn *value
}

func knownNames() (names []string) {
	for _, section := range sections {
		for _, key := range section.keys {
			names = append(names, key.name)
		}
	}
	for _, group := range inertGroups {
		names = append(names, group.names...)
	}
	return names
}

func (r *reader) collect(field configfile.Field, known []string) {
	i := slices.IndexFunc(known, func(name string) bool { return strings.EqualFold(name, field.Name) })
	if i < 0 {
		r.Warn(field.Line, "%v", unknownKey{field, known})
		return
	}
	if loser, repeated := r.written[known[i]]; repeated {
		// The official manager sorts the spellings of a key, and takes the last.
		if field.Name < loser.Name {
			field, loser = loser, field
		}
		r.Warn(loser.Line, "%s is ignored here, since line %d sets it too; remove one of the two", known[i], field.Line)
	}
	r.written[known[i]] = field
}

// unknownKey is a Stringer, so that no search is made for one past configfile.MaxFindings.
type unknownKey struct {
	configfile.Field
	known []string
}

func (u unknownKey) String() string {
	shown := u.Shown()
	if nearest, ok := suggest.Nearest(strings.TrimSuffix(shown, "..."), u.known); ok {
		// Only as much is shown as the known name has: with the colon missing, the rest is the value.
		if len(shown) > len(nearest)+1 {
			shown = strings.ToValidUTF8(shown[:len(nearest)], "") + "..."
		}
		return fmt.Sprintf("unknown key %s is ignored; did you mean %q?", shown, nearest)
	}
	// A secret that has strayed from its key reads as a key without a value.
	if u.Empty() {
		return "an unknown key without a value is ignored; remove it"
	}
	return fmt.Sprintf("unknown key %s is ignored; remove it, unless another program reads it", shown)
}

func (r *reader) apply(k key) {
	v := &value{key: k}
	r.values[k.name] = v
	var err error
	field, written := r.written[k.name]
	switch fromEnv := strings.TrimSpace(r.getenv(k.env)); {
	case fromEnv != "":
		v.text, v.source = fromEnv, k.env
	case written && !field.Empty():
		v.line = field.Line
		err = v.decode(field)
	}
	switch err = cmp.Or(err, v.normalize()); {
	case err != nil:
		r.fail(v, "%v", err)
		// The default keeps one mistake from causing others.
		*v = value{key: k, wrong: true}
	case v.text == "" && k.required:
		r.Fail(field.Line, "%s: is required; add it", k.name)
	}
	if like := r.values[k.like]; v.text == "" && like != nil {
		v.text, v.source = like.text, k.like
	} else if v.text == "" {
		v.useDefault()
	}
	if k.apply != nil {
		k.apply(r, v)
	}
}

func (r *reader) fail(v *value, format string, args ...any) {
	r.Fail(v.line, "%s: "+format, append([]any{v.label()}, args...)...)
}

func (r *reader) warn(v *value, format string, args ...any) {
	r.Warn(v.line, "%s: "+format, append([]any{v.label()}, args...)...)
}

// effective has every key that has an effect, and then those of the file that have none.
func (r *reader) effective() (settings []cloudprovider.Setting) {
	for _, section := range sections {
		for _, key := range section.keys {
			settings = append(settings, r.values[key.name].setting())
		}
	}
	if r.signIn != nil {
		settings = append(settings, cloudprovider.Setting{Name: "(signs in with)", Value: string(r.Auth.Identity.Method), Source: r.signIn.label()})
	}
	for _, group := range inertGroups {
		for _, name := range group.names {
			if field, ok := r.written[name]; ok {
				settings = append(settings, cloudprovider.Setting{Name: name, Value: "(no effect)", Source: fmt.Sprintf("line %d", field.Line)})
			}
		}
	}
	return settings
}

const keepOfficial = "keep the official manager"

// refuseIf stops the manager over a feature that we lack.
func (r *reader) refuseIf(asked bool, v *value, feature, remedy string) {
	if asked {
		r.fail(v, "%s is not supported; %s", feature, remedy)
	}
}
