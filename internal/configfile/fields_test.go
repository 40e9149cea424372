package configfile_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/tropopause/tropopause/internal/configfile"
	"github.com/tropopause/tropopause/internal/proptest"
)

func TestFieldsKeepRepeatsAndFollowMerges(t *testing.T) {
	fields, err := configfile.Fields(strings.NewReader("base: &base {a: 1, c: 2}\n<<: *base\na: 3\nA: ''\n"))
	var got []string
	for _, field := range fields[1:] {
		var text string
		if err := field.Decode(&text); err != nil {
			t.Fatal(err)
		}
		got = append(got, fmt.Sprintf("%d:%s=%s,%t", field.Line, field.Name, text, field.Empty()))
	}
	if want := "3:a=3,false 4:A=,true 1:c=2,false"; err != nil || strings.Join(got, " ") != want {
		t.Errorf("got %q, %v; want %s", got, err, want)
	}
}

func TestFieldsRefuseWhatIsNoMapping(t *testing.T) {
	for text, want := range map[string]string{
		"[Global]":                     "line 1: expected fields",
		"{\n// old: 1,\n\"new\": 2\n}": "line 2: a comment must start with #",
		"&loop {<<: *loop}":            "nested more than 64 levels deep",
		"[a]: b":                       "expected a name before the colon",
	} {
		if _, err := configfile.Fields(strings.NewReader(text)); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%q gives %v, want %s", text, err, want)
		}
	}
}

func TestEveryJSONStringIsReadAsJSONMeansIt(t *testing.T) {
	proptest.Check(t, func(t *rapid.T) {
		quoted := `"` + strings.Join(rapid.SliceOf(rapid.SampledFrom([]string{
			"a", " ", "#", ": ", `\/`, `\\`, `\"`, `\t`, `\u0000`, `\ud83d\ude00`, "\u0085", "\u2028", "\u007f", "\u00a0", "é",
		})).Draw(t, "parts"), "") + `"`
		var got, want string
		if err := json.Unmarshal([]byte(quoted), &want); err != nil {
			t.Fatal(err)
		}
		fields, err := configfile.Fields(strings.NewReader("\t{\n\t\"key\":\t" + quoted + "\n}"))
		if err != nil || fields[0].Decode(&got) != nil || got != want {
			t.Fatalf("got %q, %v; want %q", got, err, want)
		}
	})
}
