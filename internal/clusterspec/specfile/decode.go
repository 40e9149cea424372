package specfile

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/tropopause/tropopause/internal/clusterspec"
	"github.com/tropopause/tropopause/internal/clusterspec/v1alpha1"
	"github.com/tropopause/tropopause/internal/clusterspec/v1alpha2"
	"github.com/tropopause/tropopause/internal/clusterspec/validation"
	"github.com/tropopause/tropopause/internal/configfile"
	"github.com/tropopause/tropopause/internal/suggest"
)

// File is the objects of a cluster file, in the internal version and with their
// defaults. Its mistakes are kept for Onto, which reports them with the rest.
type File struct {
	Name string
	// Cluster is nil if the file has only groups.
	Cluster *clusterspec.Cluster
	Groups  []clusterspec.InstanceGroup

	// dir is where relative paths start.
	dir      string
	places   map[object]place
	mistakes []mistake
	// partial says that an object could not be read, so that the others cannot be judged together.
	partial bool
	// upgraded says that the Cluster is of v1alpha1.
	upgraded bool
}

type object struct{ kind, name string }

type mistake struct {
	line int
	text string
}

// place is where an object and its fields are in the file.
type place struct {
	line   int
	fields map[string]int
	// inNodes says that the group comes from v1alpha1's spec.nodes.
	inNodes bool
}

// Read decodes a file, or standard input if the path is "-".
func Read(path string, stdin io.Reader) (*File, error) {
	if path == "-" {
		data, err := configfile.ReadFrom(stdin)
		if err != nil {
			return nil, fmt.Errorf("standard input: %w", err)
		}
		return Decode("standard input", data), nil
	}
	data, err := configfile.Read(path)
	if err != nil {
		return nil, err
	}
	f := Decode(path, data)
	// A pipe, as from a shell's <(...), is in no folder of the user's.
	if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() {
		f.dir = filepath.Dir(path)
	}
	return f, nil
}

// Decode reads the text of a file.
func Decode(name string, data []byte) *File {
	f := &File{Name: name, dir: ".", places: map[object]place{}}
	documents, err := configfile.Documents(data, 1+validation.MaxGroups)
	if err == nil && len(documents) == 0 {
		err = errors.New("the file holds no object: 'local-cluster config print-defaults' prints one to start from")
	}
	f.giveUp(err)
	for _, document := range documents {
		f.giveUp(f.decode(document))
	}
	return f
}

func (f *File) giveUp(err error) {
	f.partial = f.partial || err != nil
	f.note(err)
}

// secretAsField matches a key or a token that was written with no name before it.
var secretAsField = regexp.MustCompile(`^(spec\.encryption|spec\.bootstrapTokens\[\d+\])\.\S*: unknown field`)

// note takes mistakes that begin with their line, if they have one.
func (f *File) note(err error) {
	if err == nil {
		return
	}
	for text := range strings.SplitSeq(err.Error(), "\n") {
		var line int
		if _, err := fmt.Sscanf(text, "line %d:", &line); err == nil {
			_, text, _ = strings.Cut(text, ": ")
		}
		f.mistakes = append(f.mistakes, mistake{line, secretAsField.ReplaceAllString(text, "$1: unknown field")})
	}
}

func (f *File) decode(document configfile.Document) error {
	// The type comes first, since another kind has other fields.
	kind, err := kindOf(document)
	if err != nil {
		return err
	}
	versioned, err := scheme().New(kind)
	if err != nil {
		return err
	}
	fields, err := document.UnmarshalAll(versioned)
	if fields == nil {
		return err
	}
	f.note(err)
	versioned.GetObjectKind().SetGroupVersionKind(kind)
	scheme().Default(versioned)
	at := place{line: document.Line, fields: fields}
	if old, ok := versioned.(*v1alpha1.Cluster); ok {
		return f.upgrade(old, at)
	}
	internal, err := scheme().ConvertToVersion(versioned, runtime.InternalGroupVersioner)
	if err != nil {
		return err
	}
	return f.add(internal, at)
}

// upgrade checks what only v1alpha1 has, and leaves the rest to be checked once it is converted.
func (f *File) upgrade(old *v1alpha1.Cluster, at place) error {
	nodes, path := &old.Spec.Nodes, field.NewPath("spec", "nodes")
	refuse := func(name string, value *int32, lowest, highest int32, detail string) {
		if *value < lowest || *value > highest {
			wrong := field.Invalid(path.Child(name), *value, fmt.Sprintf("must be from %d to %s%d", lowest, detail, highest))
			f.mistakes = append(f.mistakes, mistake{at.lineOf(wrong.Field), wrong.Error()})
			*value = lowest
		}
	}
	refuse("count", nodes.Count, 1, validation.MaxInstances, "")
	refuse("controlPlane", &nodes.ControlPlane, 0, *nodes.Count, "the count of nodes, ")
	f.upgraded = true
	var spec clusterspec.Spec
	if err := scheme().Convert(old, &spec, nil); err != nil {
		return err
	}
	for i, internal := range Objects(&spec) {
		at.inNodes = i > 0
		if err := withDefaults(internal); err != nil {
			return err
		}
		if err := f.add(internal, at); err != nil {
			return err
		}
	}
	return nil
}

func (f *File) add(internal runtime.Object, at place) error {
	internal.GetObjectKind().SetGroupVersionKind(schema.GroupVersionKind{})
	switch o := internal.(type) {
	case *clusterspec.Cluster:
		if f.Cluster != nil {
			return fmt.Errorf("line %d: a file describes one cluster, and has a Cluster on line %d: remove one", at.line, f.places[object{clusterspec.KindCluster, f.Cluster.Name}].line)
		}
		f.Cluster, f.places[object{clusterspec.KindCluster, o.Name}] = o, at
	case *clusterspec.InstanceGroup:
		key := object{clusterspec.KindInstanceGroup, o.Name}
		if earlier, taken := f.places[key]; taken {
			return fmt.Errorf("line %d: the group on line %d is also named %q: rename one", at.line, earlier.line, validation.Shown(o.Name))
		}
		f.Groups, f.places[key] = append(f.Groups, *o), at
	}
	return nil
}

// kindOf reads a document's type in any letter case.
func kindOf(document configfile.Document) (kind schema.GroupVersionKind, err error) {
	fields, err := document.Fields()
	if err != nil {
		return kind, err
	}
	choose := func(name string, known ...string) (string, error) {
		i := slices.IndexFunc(fields, func(f configfile.Field) bool { return strings.EqualFold(f.Name, name) && !f.Empty() })
		if i < 0 {
			return "", fmt.Errorf(`line %d: %s is missing: add the line "%s: %s"`, document.Line, name, name, known[0])
		}
		var typed string
		if err := fields[i].Decode(&typed); err != nil {
			return "", fmt.Errorf("line %d: %s: %w", fields[i].Line, name, err)
		}
		typed = strings.TrimSpace(typed)
		if j := slices.IndexFunc(known, func(k string) bool { return strings.EqualFold(k, typed) }); j >= 0 {
			return known[j], nil
		}
		return "", fmt.Errorf("line %d: %s: %q is unknown; %s", fields[i].Line, name, validation.Shown(typed), suggest.Hint(typed, known))
	}
	version, versionErr := choose("apiVersion", v1alpha2.GroupVersion().String(), v1alpha1.GroupVersion().String())
	name, kindErr := choose("kind", slices.Sorted(maps.Keys(scheme().KnownTypes(v1alpha2.GroupVersion())))...)
	if kind = schema.FromAPIVersionAndKind(version, name); versionErr == nil && kindErr == nil && !scheme().Recognizes(kind) {
		return kind, fmt.Errorf("line %d: apiVersion: %s has no %s; use %s", document.Line, kind.Version, name, v1alpha2.GroupVersion())
	}
	return kind, errors.Join(versionErr, kindErr)
}

// lineOf falls back on the nearest field that holds the one at path.
func (p place) lineOf(path string) int {
	for ; path != ""; path = path[:max(strings.LastIndexAny(path, ".["), 0)] {
		if line := p.fields[path]; line > 0 {
			return line
		}
	}
	return p.line
}
