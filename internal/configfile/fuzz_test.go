package configfile_test

import (
	"bytes"
	"encoding/json"
	"reflect"
	"strings"
	"testing"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"

	"github.com/tropopause/tropopause/internal/configfile"
)

func FuzzReadFrom(f *testing.F) {
	for _, seed := range []string{"a: 1\n", "\ufeffa: 1\r\n\ufeffb: é\r", "\xff\xfea\x00", "\x00a\x00"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		text, err := configfile.ReadFrom(bytes.NewReader(data))
		if err != nil {
			return
		}
		if !utf8.Valid(text) || bytes.ContainsAny(text, "\r\x00") {
			t.Fatalf("%q is not clean text", text)
		}
		windows := strings.ReplaceAll(string(text), "\n", "\r\n")
		for _, saved := range []string{string(text), "\ufeff" + windows, utf16(t, unicode.LittleEndian, unicode.UseBOM, windows)} {
			if again, err := configfile.ReadFrom(strings.NewReader(saved)); len(saved) < 1<<20 && (err != nil || !bytes.Equal(again, text)) {
				t.Fatalf("%q reads as %q (%v), want %q", saved, again, err, text)
			}
		}
	})
}

type fuzzed struct {
	Name   string            `json:"name"`
	Count  *int8             `json:"count"`
	Size   uint16            `json:"size"`
	Ratio  float32           `json:"ratio"`
	On     bool              `json:"on"`
	Key    []byte            `json:"key"`
	Labels map[string]string `json:"labels"`
	Items  []fuzzed          `json:"items"`
}

func FuzzUnmarshal(f *testing.F) {
	for _, seed := range []string{
		"Name: 1.30\ncount: -3\nsize: 0x10\nratio: 1e3\non: yes\nkey: YQ==\n",
		"labels: &l {a: b}\nitems:\n- labels: {<<: *l, c: d}\n- {name: \"\\u0085\"}\n",
		`{"name": "\/\ud83d\ude00", "items": [{"on": true}]}`,
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		converted, err := configfile.ToJSON(data, &fuzzed{})
		if err != nil {
			if strings.Contains(err.Error(), "\n") {
				t.Fatalf("the error is not one line: %q", err)
			}
			return
		}
		var first, second fuzzed
		if err := json.Unmarshal(converted, &first); err != nil {
			t.Fatalf("%s was accepted, and does not fit: %v", converted, err)
		}
		if err := configfile.Unmarshal(converted, &second); len(converted) < 1<<20 && (err != nil || !reflect.DeepEqual(first, second)) {
			t.Fatalf("%s reads as %+v (%v), want %+v", converted, second, err, first)
		}
	})
}
