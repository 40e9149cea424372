package main

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/tropopause/tropopause/test/armsim"
)

// seed is a file that has been read. Its resources have yet to be checked by the simulator.
type seed struct {
	path      string
	text      []byte
	options   armsim.Options
	behaviour json.RawMessage
	resources []armsim.Object
	// lines has the line on which each resource begins.
	lines []int
}

var guid = regexp.MustCompile(`^[[:xdigit:]]{8}(-[[:xdigit:]]{4}){3}-[[:xdigit:]]{12}$`)

func readSeed(path string) (*seed, error) {
	const largest = 16 << 20
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(file, largest+1))
	s := &seed{path: path, text: bytes.TrimPrefix(text, []byte("\uFEFF"))}
	switch {
	case err != nil:
		return nil, err
	case len(text) > largest:
		return nil, fmt.Errorf("%s: a seed can have 16 MiB", path)
	case !utf8.Valid(text), bytes.ContainsRune(text, 0):
		return nil, fmt.Errorf("%s: the encoding is not UTF-8; save the file as UTF-8", path)
	}
	var fields struct {
		TenantID, SubscriptionID string
		Regions                  map[string][]string
		Behaviour                json.RawMessage
		Resources                []armsim.Object
	}
	if syntax, ok := errors.AsType[*json.SyntaxError](json.Unmarshal(s.text, new(json.RawMessage))); ok {
		return nil, s.errorAt(s.line(syntax.Offset), "%v; a seed is one JSON object, with no comments and no trailing commas", syntax)
	}
	if err := decodeStrictly(s.text, &fields, "the keys are tenantId, subscriptionId, regions, behaviour and resources"); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	if err := s.scan(json.NewDecoder(bytes.NewReader(s.text)), ""); err != nil {
		return nil, err
	}
	for _, id := range [][2]string{{"tenantId", fields.TenantID}, {"subscriptionId", fields.SubscriptionID}} {
		if id[1] != "" && !guid.MatchString(id[1]) {
			return nil, fmt.Errorf("%s: %s is %q; give a GUID, or leave it out", path, id[0], id[1])
		}
	}
	s.options = armsim.Options{Tenant: fields.TenantID, Subscription: fields.SubscriptionID, Regions: fields.Regions}
	s.behaviour, s.resources = fields.Behaviour, fields.Resources
	return s, nil
}

func decodeStrictly(text []byte, into any, keys string) error {
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	decoder.DisallowUnknownFields()
	err := decoder.Decode(into)
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		wanted := map[reflect.Kind]string{reflect.String: "a string", reflect.Bool: "true or false", reflect.Int: "a whole number", reflect.Slice: "an array"}[wrong.Type.Kind()]
		return fmt.Errorf("%s has a JSON %s where it needs %s", cmp.Or(strings.TrimPrefix(wrong.Field, "Behaviour."), "it"), wrong.Value, cmp.Or(wanted, "an object"))
	}
	if err != nil {
		return fmt.Errorf("%s; %s", strings.TrimPrefix(err.Error(), "json: "), keys)
	}
	return nil
}

func (s *seed) line(offset int64) int { return 1 + bytes.Count(s.text[:offset], []byte("\n")) }

func (s *seed) errorAt(line int, format string, args ...any) error {
	return fmt.Errorf("%s:%d: %s", s.path, line, fmt.Sprintf(format, args...))
}

// scan reads one value of valid JSON. It notes where the resources begin, and refuses a key
// that is there twice, of which a decoder would silently take the last.
func (s *seed) scan(decoder *json.Decoder, path string) error {
	opening, _ := decoder.Token()
	if path == ".resources[]" {
		s.lines = append(s.lines, s.line(decoder.InputOffset()))
	}
	if _, nested := opening.(json.Delim); !nested {
		return nil
	}
	for seen := map[string]bool{}; decoder.More(); {
		step := "[]"
		if opening == json.Delim('{') {
			key, _ := decoder.Token()
			if step = "." + strings.ToLower(key.(string)); seen[step] {
				return s.errorAt(s.line(decoder.InputOffset()), "the key %q is there twice; remove one", key)
			}
			seen[step] = true
		}
		if err := s.scan(decoder, path+step); err != nil {
			return err
		}
	}
	_, err := decoder.Token()
	return err
}

func (s *seed) tune(behaviour *armsim.Behaviour) error {
	if s.behaviour == nil {
		return nil
	}
	fields := struct {
		*armsim.Behaviour
		Unattended, PollAfter, TokenLife string
	}{Behaviour: behaviour}
	if err := decodeStrictly(s.behaviour, &fields, `"go doc ./test/armsim Behaviour" lists the keys`); err != nil {
		return err
	}
	for into, text := range map[*time.Duration]string{&behaviour.Unattended: fields.Unattended, &behaviour.PollAfter: fields.PollAfter, &behaviour.TokenLife: fields.TokenLife} {
		if duration, err := time.ParseDuration(text); err == nil && duration >= 0 {
			*into = duration
		} else if text != "" {
			return fmt.Errorf(`%q is no duration, such as "2s"`, text)
		}
	}
	if behaviour.PageSize < 1 || behaviour.Polls < 0 {
		return errors.New("pageSize must be at least 1, and polls at least 0")
	}
	return nil
}

// plant takes the resources in any order: one that fails is tried again after the others.
func (s *seed) plant(server *armsim.Server) (err error) {
	if server.Tune(func(b *armsim.Behaviour) { err = s.tune(b) }); err != nil {
		return fmt.Errorf("%s: behaviour: %w", s.path, err)
	}
	subscription := "/subscriptions/" + server.Subscription
	var waiting []int
	firstLines := map[string]int{}
	for i, resource := range s.resources {
		complete(resource, subscription)
		id := strings.ToLower(armsim.Text(resource, "id"))
		switch {
		case !strings.HasPrefix(id, "/subscriptions/"):
			return s.errorAt(s.lines[i], `a resource needs an "id" that begins with /resourceGroups/ or /subscriptions/`)
		case firstLines[id] != 0:
			return s.errorAt(s.lines[i], "line %d has the same id; remove one", firstLines[id])
		}
		firstLines[id], waiting = s.lines[i], append(waiting, i)
	}
	for len(waiting) > 0 {
		var causes, consequences []error
		tried := len(waiting)
		waiting = slices.DeleteFunc(waiting, func(i int) bool {
			id := armsim.Text(s.resources[i], "id")
			err := server.Put(id, s.resources[i])
			if err == nil {
				return true
			}
			text := strings.ReplaceAll(fmt.Sprint(id, ": ", err), subscription, "")
			if code, _, _ := strings.Cut(err.Error(), ":"); strings.HasSuffix(code, "NotFound") || code == "InvalidResourceReference" {
				consequences = append(consequences, s.errorAt(s.lines[i], "%s", text))
			} else {
				causes = append(causes, s.errorAt(s.lines[i], "%s", text))
			}
			return false
		})
		if len(waiting) == tried {
			all := slices.Concat(causes, consequences)
			return errors.Join(all[:min(len(all), 10)]...)
		}
	}
	if len(server.List(subscription+"/resourceGroups")) == 0 {
		return fmt.Errorf(`%s: resources needs a resource group of subscription %s, such as {"id": "/resourceGroups/sim-rg", "location": "eastus2"}`, s.path, server.Subscription)
	}
	return nil
}

// complete puts the subscription before each id that lacks it, and spells the keys of a
// resource's envelope as ARM does.
func complete(value any, subscription string) {
	switch value := value.(type) {
	case []any:
		for _, element := range value {
			complete(element, subscription)
		}
	case armsim.Object:
		for _, key := range slices.Collect(maps.Keys(value)) {
			inner, lower := value[key], strings.ToLower(key)
			if slices.Contains([]string{"id", "name", "location", "properties", "sku", "zones", "tags"}, lower) {
				delete(value, key)
				key, value[lower] = lower, inner
			}
			if id, _ := inner.(string); key == "id" && strings.HasPrefix(strings.ToLower(id), "/resourcegroups/") {
				value[key] = subscription + id
			}
			if key != "tags" {
				complete(inner, subscription)
			}
		}
	}
}
