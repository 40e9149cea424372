package armsim

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"strconv"
	"strings"
)

// Object is a JSON object. Those from the Server hold their numbers as json.Number.
type Object = map[string]any

// At returns what lies at a dotted path, such as "properties.routes.0.name", or nil.
func At(value any, path string) any {
	for key := range strings.SplitSeq(path, ".") {
		switch inner := value.(type) {
		case Object:
			value = inner[key]
		case []any:
			i, err := strconv.Atoi(key)
			if err != nil || i < 0 || i >= len(inner) {
				return nil
			}
			value = inner[i]
		default:
			return nil
		}
	}
	return value
}

// Text returns the string at a path, or "".
func Text(o Object, path string) string {
	text, _ := At(o, path).(string)
	return text
}

// Objects returns the objects of the array at a path.
func Objects(o Object, path string) (objects []Object) {
	for _, element := range array(o, path) {
		if object, ok := element.(Object); ok {
			objects = append(objects, object)
		}
	}
	return objects
}

// Set puts a value at a dotted path of keys, and makes the objects on the way. Nil removes.
func Set(o Object, path string, value any) {
	key, rest, deeper := strings.Cut(path, ".")
	switch inner, present := o[key].(Object); {
	case !deeper && value == nil:
		delete(o, key)
	case !deeper:
		o[key] = value
	case present:
		Set(inner, rest, value)
	case value != nil:
		inner = Object{}
		o[key] = inner
		Set(inner, rest, value)
	}
}

func array(o Object, path string) []any {
	elements, _ := At(o, path).([]any)
	return elements
}

func object(o Object, path string) Object {
	inner, _ := At(o, path).(Object)
	return inner
}

func texts(o Object, path string) (all []string) {
	for _, element := range array(o, path) {
		text, _ := element.(string)
		all = append(all, text)
	}
	return all
}

func whole(o Object, path string) int {
	digits, _ := At(o, path).(json.Number)
	n, _ := strconv.Atoi(string(digits))
	return n
}

func number(n int) json.Number { return json.Number(strconv.Itoa(n)) }

func isTrue(o Object, path string) bool { return At(o, path) == true }

// says compares as ARM compares enumerations and ids.
func says(o Object, path, text string) bool { return strings.EqualFold(Text(o, path), text) }

func link(id string) Object { return Object{"id": id} }

func push(o Object, path string, element any) { Set(o, path, append(array(o, path), element)) }

// parse drops nulls, which ARM takes as absent.
func parse(text []byte) (o Object, err error) {
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	if err := decoder.Decode(&o); err != nil {
		return nil, err
	}
	if _, err := decoder.Token(); o == nil || !errors.Is(err, io.EOF) {
		return nil, errors.New("it is not one JSON object")
	}
	return clone(o), nil
}

func literal(text string) Object {
	o, err := parse([]byte(text))
	if err != nil {
		panic(err)
	}
	return o
}

func clone(o Object) Object {
	copied := make(Object, len(o))
	for key, value := range o {
		if value != nil {
			copied[key] = cloneValue(value)
		}
	}
	return copied
}

func cloneValue(value any) any {
	switch value := value.(type) {
	case Object:
		return clone(value)
	case []any:
		copied := make([]any, len(value))
		for i, element := range value {
			copied[i] = cloneValue(element)
		}
		return copied
	}
	return value
}

// fill gives o all of the defaults that it lacks. An array is never merged.
func fill(o, defaults Object) {
	for key, value := range defaults {
		have, isObject := o[key].(Object)
		if inner, ok := value.(Object); ok && isObject {
			fill(have, inner)
		} else if o[key] == nil && value != nil {
			o[key] = cloneValue(value)
		}
	}
}

// visit calls back for each object at or below value, with the key that it lies under.
func visit(key string, value any, each func(key string, o Object)) {
	switch value := value.(type) {
	case Object:
		each(key, value)
		for key, inner := range value {
			visit(key, inner, each)
		}
	case []any:
		for _, element := range value {
			visit(key, element, each)
		}
	}
}
