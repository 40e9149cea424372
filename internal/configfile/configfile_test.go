package configfile_test

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"golang.org/x/text/encoding/unicode"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"pgregory.net/rapid"

	"github.com/tropopause/tropopause/internal/configfile"
	"github.com/tropopause/tropopause/internal/proptest"
)

type group struct {
	Zone  string `json:"zone,omitempty"`
	Count *int32 `json:"count,omitempty"`
}

type file struct {
	metav1.TypeMeta `json:",inline"`
	ClusterID       string            `json:"clusterID,omitempty"`
	Enabled         bool              `json:"enabled,omitempty"`
	Port            uint16            `json:"port,omitempty"`
	Ratio           float64           `json:"ratio,omitempty"`
	Period          *metav1.Duration  `json:"period,omitempty"`
	Key             []byte            `json:"key,omitempty"`
	Labels          map[string]string `json:"labels,omitempty"`
	Groups          []group           `json:"groups,omitempty"`
	Extra           any               `json:"extra,omitempty"`
	Hidden          string            `json:"-"`
}

func utf16(t *testing.T, order unicode.Endianness, mark unicode.BOMPolicy, text string) string {
	encoded, err := unicode.UTF16(order, mark).NewEncoder().String(text)
	if err != nil {
		t.Fatal(err)
	}
	return encoded
}

func TestAFileAsPeopleSaveItReadsLikeACleanOne(t *testing.T) {
	const clean = "kind: Cluster\nclusterID: café\nlabels:\n  Team: a\ngroups:\n- zone: z\n  count: 3\n"
	const want = `{"clusterID":"café","groups":[{"count":3,"zone":"z"}],"kind":"Cluster","labels":{"Team":"a"}}`
	crlf := strings.ReplaceAll(clean, "\n", "\r\n")
	for name, text := range map[string]string{
		"clean":                 clean,
		"mark and CRLF":         "\ufeff" + crlf,
		"CR":                    strings.ReplaceAll(clean, "\n", "\r"),
		"UTF-16 little-endian":  utf16(t, unicode.LittleEndian, unicode.UseBOM, crlf),
		"UTF-16 big-endian":     utf16(t, unicode.BigEndian, unicode.UseBOM, clean),
		"UTF-16 with no mark":   utf16(t, unicode.LittleEndian, unicode.IgnoreBOM, clean),
		"other letter case":     strings.NewReplacer("kind", "KIND", "clusterID", "clusterId", "zone", "Zone").Replace(clean),
		"blank lines with tabs": "\n\t\n" + strings.ReplaceAll(clean, "\n", "\n \t\n"),
		"no-break spaces":       strings.ReplaceAll(clean, " ", "\u00a0"),
		"empty documents":       "---\n# nothing\n---\n" + clean + "---\n\n---\n",
		"JSON with tabs":        strings.ReplaceAll(want, ",", ",\n\t"),
		"a quoted number":       strings.Replace(clean, "3", `"3"`, 1),
	} {
		got, err := configfile.ToJSON([]byte(text), &file{})
		if err != nil || string(got) != want {
			t.Errorf("%s: got %s, %v", name, got, err)
		}
	}
}

func TestValuesAreReadAsTheirFieldsType(t *testing.T) {
	for text, want := range map[string]string{
		"":                            `{}`,
		"clusterID: 1.30":             `{"clusterID":"1.30"}`,
		"labels: {gpu: true, 1: 007}": `{"labels":{"1":"007","gpu":"true"}}`,
		"clusterID:\u00a0a:\u00a0b":   "{\"clusterID\":\"a:\u00a0b\"}",
		"enabled: Yes":                `{"enabled":true}`,
		"port: 0o644":                 `{"port":420}`,
		"ratio: 1.5":                  `{"ratio":1.5}`,
		"period: 90s":                 `{"period":"90s"}`,
		"groups:":                     `{"groups":null}`,
		"extra: {A: [1, true, no]}":   `{"extra":{"A":[1,true,"no"]}}`,
		"groups: [&g {zone: a, count: 1}, {<<: *g, ZONE: b}]": `{"groups":[{"count":1,"zone":"a"},{"count":1,"zone":"b"}]}`,
	} {
		got, err := configfile.ToJSON([]byte(text), file{})
		if err != nil || string(got) != want {
			t.Errorf("%q: got %s, %v; want %s", text, got, err, want)
		}
	}
}

func TestAMistakeIsOneLineThatNamesItsPlaceAndNoValue(t *testing.T) {
	bomb := "extra:\n- &a0 [x, x, x, x, x, x, x, x]\n"
	for i := range 20 {
		bomb += fmt.Sprintf("- &a%d [%s]\n", i+1, strings.Repeat(fmt.Sprintf("*a%d, ", i), 8))
	}
	for text, want := range map[string]string{
		"groups:\n- zone: a\n- zome: hunter2":    `line 3: groups[1].zome: unknown field; did you mean "zone"?`,
		"groups: [{hidden: hunter2}]":            "unknown field; use one of: count, zone",
		"{clusterID:hunter2}":                    `line 1: clusterID...: unknown field`,
		"clusterID: a\n\nclusterid: hunter2":     "line 3: clusterID: already set on line 1",
		"labels: {a: b, a: hunter2}":             "labels[a]: already set",
		"port: hunter2":                          "line 1: port: expected a whole number from 0 to 65535",
		"port: 65536":                            "from 0 to 65535",
		"port: 010":                              "no leading zero",
		"enabled: hunter2":                       "enabled: expected true or false",
		"ratio: NaN":                             "ratio: expected a number",
		"period: hunter2":                        "period: expected a duration",
		"period: 30":                             "period: expected a duration",
		"key: hunter2":                           "key: expected base64",
		"clusterID: [hunter2]":                   "clusterID: expected text",
		"groups: hunter2":                        "groups: expected a list",
		"groups:\n-\n- zone: a":                  "groups[0]: the item is empty",
		"hunter2":                                "line 1: expected fields",
		"clusterID: *hunter2":                    "put it in quotes",
		"labels:\n\ta: hunter2":                  "indent with spaces",
		"kind: a\nclusterID: \"hunter2":          "not valid YAML or JSON: line 2",
		"kind: a\n---\nkind: hunter2":            "line 3: a second document",
		"kind: a\nclusterID: hunter2\xe9":        "line 2: not UTF-8",
		"```yaml\nkind: a\n```":                  "line 1: remove the Markdown code fence",
		"// hunter2\n{\n\"kind\": \"a\"}":        "line 1: a comment must start with #",
		"extra: &loop [*loop]":                   "nested more than 64 levels",
		"labels: &loop {<<: *loop}":              "nested more than 64 levels",
		bomb:                                     "aliases make the document too large",
		"# " + strings.Repeat("hunter2 ", 1<<17): "limit of 1 MiB",
	} {
		err := configfile.Unmarshal([]byte(text), &file{})
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") || strings.Contains(err.Error(), "\n") {
			t.Errorf("%.50q: got %v; want %q", text, err, want)
		}
	}
}

func TestEndlessInputIsRefused(t *testing.T) {
	if _, err := configfile.ReadFrom(rand.Reader); err == nil || !strings.Contains(err.Error(), "1 MiB") {
		t.Errorf("got %v", err)
	}
}

func TestReadNamesTheFileOnce(t *testing.T) {
	path := filepath.Join(t.TempDir(), "missing.yaml")
	if _, err := configfile.Read(path); !errors.Is(err, fs.ErrNotExist) || strings.Count(err.Error(), path) != 1 {
		t.Errorf("got %v", err)
	}
}

func TestJSONSurvivesARoundTrip(t *testing.T) {
	text := rapid.StringMatching(`[ -~é日\n\t]{0,12}`)
	proptest.Check(t, func(t *rapid.T) {
		want := file{
			ClusterID: text.Draw(t, "id"),
			Port:      rapid.Uint16().Draw(t, "port"),
			Ratio:     rapid.Float64().Draw(t, "ratio"),
			Key:       rapid.SliceOf(rapid.Byte()).Draw(t, "key"),
			Labels:    rapid.MapOf(text, text).Draw(t, "labels"),
			Groups:    []group{{Count: new(rapid.Int32().Draw(t, "count"))}},
		}
		encoded, err := json.MarshalIndent(want, "", "\t")
		if err != nil {
			t.Fatal(err)
		}
		var got file
		if err := configfile.Unmarshal(encoded, &got); err != nil {
			t.Fatal(err)
		}
		if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
			t.Fatal(diff)
		}
	})
}

func TestWhateverIsAcceptedFitsTheShape(t *testing.T) {
	piece := rapid.SampledFrom([]string{
		"port: ", "groups: ", "extra: ", "labels: ", "key: ", "period: ", "count: ", "<<: ", "- ", "\n", "\n  ", "---\n",
		"[", "]", "{", "}", ", ", "&a ", "*a", "1", "-1", "1e999", "x", "~", `""`, "!!int ", "!!binary ", "? ",
	})
	proptest.Check(t, func(t *rapid.T) {
		for _, pieces := range rapid.SliceOfN(rapid.SliceOfN(piece, 1, 6), 50, 50).Draw(t, "texts") {
			text := []byte(strings.Join(pieces, ""))
			converted, err := configfile.ToJSON(text, file{})
			// Going on past a mistake must neither lose it nor invent one.
			_, all := configfile.UnmarshalAll(text, &file{})
			if first, _, _ := strings.Cut(fmt.Sprint(all), "\n"); first != fmt.Sprint(err) {
				t.Fatalf("%q has the first mistake %v, but all are: %v", pieces, err, all)
			}
			if err != nil {
				continue
			}
			if err := json.Unmarshal(converted, &file{}); err != nil {
				t.Fatalf("%q became %s: %v", pieces, converted, err)
			}
		}
	})
}
