package spec

import (
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	kjson "k8s.io/apimachinery/pkg/runtime/serializer/json"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/tropopause/tropopause/internal/configfile"
)

// Load reads, defaults and validates a cluster file. An error is one line that
// names the file and every field with a wrong value. Overrides, which stand for
// flags, apply before validation.
func Load(path string, overrides ...func(*Cluster)) (*Cluster, error) {
	data, err := configfile.Read(path)
	if err != nil {
		return nil, err
	}
	c, err := decode(data, overrides...)
	if err == nil {
		err = findImages(c.Spec.Nodes.Images, filepath.Dir(path))
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return c, nil
}

func decode(data []byte, overrides ...func(*Cluster)) (*Cluster, error) {
	// The type comes first, since another kind of file has other fields.
	if err := checkType(data); err != nil {
		return nil, err
	}
	clean, err := configfile.ToJSON(data, Cluster{})
	if err != nil {
		return nil, err
	}
	scheme := newScheme()
	serializer := kjson.NewSerializerWithOptions(checkedType{}, scheme, scheme, kjson.SerializerOptions{Strict: true})
	object, _, err := serializer.Decode(clean, nil, nil)
	if err != nil {
		return nil, err
	}
	scheme.Default(object)
	c := object.(*Cluster)
	for _, override := range overrides {
		override(c)
	}
	return c, oneLine(validate(c))
}

// checkedType tells the serializer what checkType has found, in the letter case
// that the scheme knows.
type checkedType struct{}

func (checkedType) Interpret([]byte) (*schema.GroupVersionKind, error) {
	return new(groupVersion().WithKind(kind)), nil
}

func checkType(data []byte) error {
	var top map[string]any
	if err := configfile.Unmarshal(data, &top); err != nil {
		return err
	}
	var got metav1.TypeMeta
	for key, value := range top {
		switch fold(key) {
		case "apiversion":
			got.APIVersion, _ = value.(string)
		case "kind":
			got.Kind, _ = value.(string)
		}
	}
	var problems field.ErrorList
	check := func(name, got, want string) {
		switch {
		case got == "":
			problems = append(problems, field.Required(field.NewPath(name), fmt.Sprintf(`add the line "%s: %s"`, name, want)))
		case fold(got) != fold(want):
			problems = append(problems, field.NotSupported(field.NewPath(name), shown(got), []string{want}))
		}
	}
	check("apiVersion", got.APIVersion, groupVersion().String())
	check("kind", got.Kind, kind)
	return oneLine(problems)
}

func oneLine(problems field.ErrorList) error {
	if len(problems) == 0 {
		return nil
	}
	messages := make([]string, len(problems))
	for i, problem := range problems {
		messages[i] = problem.Error()
	}
	return errors.New(strings.Join(messages, "; "))
}

// shown keeps a huge value from swamping its error.
func shown(value string) string {
	const most = 80
	if len(value) > most {
		return strings.ToValidUTF8(value[:most], "") + "..."
	}
	return value
}
