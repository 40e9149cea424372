package configfile

import (
	"encoding/json"
	"fmt"
	"math"
	"reflect"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

// scalar reads a node as the target type. If it cannot, the value is nil and
// expected says what would do.
func scalar(node *yaml.Node, target reflect.Type) (value any, expected string) {
	text := strings.TrimSpace(node.Value)
	switch zero := reflect.Zero(target); {
	case target.Kind() == reflect.Interface:
		return untyped(node), ""
	case target.Kind() == reflect.Bool:
		return boolean(text), "true or false"
	case zero.CanInt(), zero.CanUint():
		return integer(text, zero)
	case zero.CanFloat():
		number, err := strconv.ParseFloat(text, target.Bits())
		if err != nil || math.IsInf(number, 0) || math.IsNaN(number) {
			return nil, "a number, such as 1.5"
		}
		return number, ""
	case target.Kind() == reflect.String && node.Kind == yaml.ScalarNode:
		return node.Value, ""
	}
	return nil, "text; put it in quotes if it starts with [ or {"
}

func boolean(text string) any {
	switch strings.ToLower(text) {
	case "true", "yes", "on":
		return true
	case "false", "no", "off":
		return false
	}
	return nil
}

func integer(text string, zero reflect.Value) (value any, expected string) {
	// YAML 1.1 reads 010 as eight, and YAML 1.2 as ten.
	if digits := strings.TrimLeft(text, "+-"); len(digits) > 1 && digits[0] == '0' && strings.ContainsAny(digits[1:2], "0123456789_") {
		return nil, "a whole number with no leading zero (octal starts with 0o)"
	}
	bits := zero.Type().Bits()
	if zero.CanUint() {
		if number, err := strconv.ParseUint(strings.TrimPrefix(text, "+"), 0, bits); err == nil {
			return number, ""
		}
		return nil, fmt.Sprintf("a whole number from 0 to %d", uint64(math.MaxUint64)>>(64-bits))
	}
	if number, err := strconv.ParseInt(text, 0, bits); err == nil {
		return number, ""
	}
	return nil, fmt.Sprintf("a whole number that fits in %d bits", bits)
}

// untyped reads a scalar that has no Go type to go by. What JSON cannot spell
// the same way stays text.
func untyped(node *yaml.Node) any {
	switch node.ShortTag() {
	case "!!bool":
		if value := boolean(node.Value); value != nil {
			return value
		}
	case "!!int", "!!float":
		if _, err := json.Marshal(json.Number(node.Value)); err == nil {
			return json.Number(node.Value)
		}
	}
	return node.Value
}

func describeCustom(target reflect.Type) string {
	switch {
	case target.Name() == "Duration":
		return "a duration with a unit, such as 30s or 5m"
	case target.Kind() == reflect.Slice && target.Name() == "":
		return "base64 text"
	}
	return "a valid " + target.Name()
}
