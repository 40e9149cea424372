package baselinetest

import (
	"cmp"
	"encoding/json"
	"fmt"
	"reflect"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// Setting is the line of a key that users write. Its default is part of the promise.
func Setting(name, kind, fallback string) string {
	line := strings.TrimSpace(name + " " + kind)
	if fallback != "" {
		line += " = " + fallback
	}
	return line
}

// Commands lists a command and those below it, with their aliases and flags.
func Commands(cmd *cobra.Command) []string {
	return commands(cmd.Name(), cmd)
}

func commands(path string, cmd *cobra.Command) []string {
	lines := append(Flags(path, cmd.NonInheritedFlags()), path)
	for _, alias := range cmd.Aliases {
		lines = append(lines, path+" is also "+alias)
	}
	for _, below := range cmd.Commands() {
		lines = append(lines, commands(path+" "+below.Name(), below)...)
	}
	return lines
}

// Flags lists a command's flags. A hidden one is only promised to be accepted.
func Flags(command string, flags *pflag.FlagSet) (lines []string) {
	flags.VisitAll(func(f *pflag.Flag) {
		name := command + " --" + f.Name
		lines = append(lines, name)
		if f.Shorthand != "" {
			lines = append(lines, name+" is also -"+f.Shorthand)
		}
		if !f.Hidden {
			lines = append(lines, Setting(name, f.Value.Type(), strings.TrimPrefix(f.DefValue, "[]")))
		}
	})
	return lines
}

// Fields lists the JSON fields of T by their paths, each with the kind of its value.
func Fields[T any](name string) []string { return fields(name, reflect.TypeFor[T]()) }

func fields(path string, t reflect.Type) (lines []string) {
	switch kind := t.Kind(); {
	case kind == reflect.Pointer:
		return fields(path, t.Elem())
	case reflect.PointerTo(t).Implements(reflect.TypeFor[json.Marshaler]()):
		return []string{path + " " + t.Name()}
	case kind == reflect.Slice:
		return fields(path+"[]", t.Elem())
	case kind == reflect.Map:
		return fields(path+".*", t.Elem())
	case kind != reflect.Struct:
		return []string{fmt.Sprint(path, " ", kind)}
	}
	for field := range t.Fields() {
		switch name, _, _ := strings.Cut(field.Tag.Get("json"), ","); {
		case name == "" && field.Anonymous:
			lines = append(lines, fields(path, field.Type)...)
		case name != "-" && field.IsExported():
			lines = append(lines, fields(path+"."+cmp.Or(name, field.Name), field.Type)...)
		}
	}
	return lines
}
