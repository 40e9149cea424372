// Package baseline_test compares the surfaces that span packages with the api folder.
package baseline_test

import (
	"fmt"
	"go/importer"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/tropopause/tropopause/internal/baselinetest"
)

const module = "github.com/tropopause/tropopause/"

func TestBaselineOfTheGoAPI(t *testing.T) {
	var lines []string
	for _, p := range importablePackages(t) {
		for _, name := range p.Scope().Names() {
			if object := p.Scope().Lookup(name); object.Exported() {
				lines = append(lines, features(object)...)
			}
		}
	}
	for _, line := range lines {
		if strings.Contains(line, "internal/") {
			t.Errorf("a vendor cannot name a type in: %s", line)
		}
	}
	baselinetest.Check(t, "go", lines)
}

// importablePackages reads the compiler's account of all that another module can import.
func importablePackages(t *testing.T) (packages []*types.Package) {
	list := func(args ...string) []string {
		cmd := exec.CommandContext(t.Context(), "go", append([]string{"list"}, args...)...)
		cmd.Stderr = t.Output()
		out, err := cmd.Output()
		if err != nil {
			t.Fatal(err)
		}
		return strings.FieldsFunc(string(out), func(r rune) bool { return r == '\n' })
	}
	paths := slices.DeleteFunc(list("-f", `{{if and .GoFiles (ne .Name "main")}}{{.ImportPath}}{{end}}`, module+"..."), func(path string) bool {
		return strings.Contains(path, "/internal/") || strings.HasPrefix(path, module+"test/")
	})
	compiled := list(append([]string{"-export", "-f", "{{.Export}}"}, paths...)...)
	reader := importer.ForCompiler(token.NewFileSet(), "gc", func(path string) (io.ReadCloser, error) {
		return os.Open(compiled[slices.Index(paths, path)])
	})
	for _, path := range paths {
		p, err := reader.Import(path)
		if err != nil {
			t.Fatal(err)
		}
		packages = append(packages, p)
	}
	return packages
}

// features has a line for each part of a declaration that can be added without a break.
func features(object types.Object) []string {
	name := shortPath(object.Pkg()) + "." + object.Name()
	switch o := object.(type) {
	case *types.Const:
		return []string{fmt.Sprintf("%s const %s = %s", name, spell(o.Type()), o.Val().ExactString())}
	case *types.Func:
		return []string{name + " " + spell(o.Type())}
	case *types.TypeName:
		if named, ok := o.Type().(*types.Named); ok {
			return typeFeatures(named)
		}
		return []string{name + " type = " + spell(types.Unalias(o.Type()))}
	default:
		return []string{name + " var " + spell(o.Type())}
	}
}

func typeFeatures(t *types.Named) (lines []string) {
	name := spell(t)
	switch underlying := t.Underlying().(type) {
	case *types.Struct:
		lines = append(lines, name+" struct")
		if types.Comparable(t) {
			lines = append(lines, name+" is comparable")
		}
		for field := range underlying.Fields() {
			if field.Exported() {
				lines = append(lines, name+"."+field.Name()+" "+spell(field.Type()))
			}
			if field.Embedded() {
				lines = append(lines, name+" embeds "+spell(field.Type()))
			}
		}
	case *types.Interface:
		// Vendors implement these, so one more method is a break too.
		var methods []string
		for method := range underlying.Methods() {
			methods = append(methods, method.Name())
			lines = append(lines, name+"."+method.Name()+" "+spell(method.Type()))
		}
		return append(lines, name+" interface { "+strings.Join(methods, ", ")+" }")
	default:
		lines = append(lines, name+" "+spell(underlying))
	}
	for method := range types.NewMethodSet(types.NewPointer(t)).Methods() {
		if m := method.Obj(); m.Exported() {
			lines = append(lines, name+"."+m.Name()+" method "+spell(m.Type()))
			if types.NewMethodSet(t).Lookup(m.Pkg(), m.Name()) != nil {
				lines = append(lines, name+"."+m.Name()+" needs no pointer")
			}
		}
	}
	return lines
}

// spell leaves out the names of a function's parameters, which callers do not depend on.
func spell(t types.Type) string {
	signature, ok := t.(*types.Signature)
	if !ok {
		return types.TypeString(t, shortPath)
	}
	list := func(tuple *types.Tuple) string {
		var spelt []string
		for v := range tuple.Variables() {
			spelt = append(spelt, spell(v.Type()))
		}
		if last := len(spelt) - 1; tuple == signature.Params() && signature.Variadic() {
			spelt[last] = "..." + strings.TrimPrefix(spelt[last], "[]")
		}
		return "(" + strings.Join(spelt, ", ") + ")"
	}
	text := "func"
	for parameter := range signature.TypeParams().TypeParams() {
		text += "[" + spell(parameter) + " " + spell(parameter.Constraint()) + "]"
	}
	return text + list(signature.Params()) + strings.TrimSuffix(" "+list(signature.Results()), " ()")
}

func shortPath(p *types.Package) string { return strings.TrimPrefix(p.Path(), module) }
