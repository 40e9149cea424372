package config

import (
	"fmt"
	"os"
	"reflect"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"
)

func FuzzAFileReadsTheSameHoweverSaved(f *testing.F) {
	for _, name := range []string{"installer.json", "everything.yaml"} {
		text, err := os.ReadFile("testdata/" + name)
		if err != nil {
			f.Fatal(err)
		}
		f.Add(string(text))
	}
	f.Add(least + "tagsMap: {a/b: c, A: d}\nvmtype: [x]\ncloud: 'Azure\n  Cloud'")
	f.Fuzz(func(t *testing.T, text string) {
		if !utf8.ValidString(text) || strings.ContainsAny(text, "\x00\r") || len(text) > 1<<16 {
			return
		}
		settings, report, err := bare.parse(text)
		if err != nil && (len(report.Settings) > 0 || !reflect.DeepEqual(settings, Settings{})) {
			t.Fatalf("%v comes with the settings %+v", err, settings)
		}
		for _, saved := range []string{"\ufeff" + text, strings.ReplaceAll(text, "\n", "\r\n")} {
			again, reportAgain, errAgain := bare.parse(saved)
			if !reflect.DeepEqual([]any{settings, report, fmt.Sprint(err)}, []any{again, reportAgain, fmt.Sprint(errAgain)}) {
				t.Fatalf("%q gives %+v, %v; and %q gives %+v, %v", text, report, err, saved, reportAgain, errAgain)
			}
		}
	})
}

func FuzzNoPunctuationAroundASecretPrintsIt(f *testing.F) {
	for _, around := range [][2]string{{"", ""}, {`"`, ""}, {"*", ""}, {"\n", ": -"}, {"{", "}"}, {"!", "\n  "}, {`"\`, `"`}} {
		f.Add(around[0], around[1])
	}
	f.Fuzz(func(t *testing.T, before, after string) {
		// With letters, the secret could become the value of a key that is rightly shown.
		if strings.ContainsFunc(before+after, unicode.IsLetter) {
			return
		}
		text := place + "aadClientSecret: " + before + "Zq8~hunter2" + after
		if said := fmt.Sprint(bare.parse(text)); strings.Contains(said, "hunt") {
			t.Fatalf("%q gives %s", text, said)
		}
	})
}
