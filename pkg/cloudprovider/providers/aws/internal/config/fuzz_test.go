package config

import (
	"fmt"
	"os"
	"reflect"
	"strings"
	"testing"
	"unicode/utf8"
)

func FuzzAFileReadsTheSameHoweverSaved(f *testing.F) {
	for _, name := range []string{"numbered.conf", "other-account.conf", "by-hand.conf", "installer.conf"} {
		text, err := os.ReadFile("testdata/" + name)
		if err != nil {
			f.Fatal(err)
		}
		f.Add(string(text))
	}
	f.Add("[Global]\nZone = \"a\\n\" \\\nb ; c\nNodeIPFamilies\n[x \"y\"")
	f.Fuzz(func(t *testing.T, text string) {
		if !utf8.ValidString(text) || strings.ContainsAny(text, "\x00\r") || len(text) > 1<<16 {
			return
		}
		settings, report, err := Parse(strings.NewReader(text))
		if err != nil && (len(report.Settings) > 0 || !reflect.DeepEqual(settings, Settings{})) {
			t.Fatalf("%v comes with the settings %+v", err, settings)
		}
		for _, saved := range []string{"\ufeff" + text, strings.ReplaceAll(text, "\n", "\r\n")} {
			again, reportAgain, errAgain := Parse(strings.NewReader(saved))
			if !reflect.DeepEqual([]any{settings, report, fmt.Sprint(err)}, []any{again, reportAgain, fmt.Sprint(errAgain)}) {
				t.Fatalf("%q gives %+v, %v; and %q gives %+v, %v", text, report, err, saved, reportAgain, errAgain)
			}
		}
	})
}

func FuzzNoPasswordInAnEndpointIsRepeated(f *testing.F) {
	const secret = "hunter2hunter2"
	for _, around := range [][2]string{{"", ""}, {"1/", ""}, {"/", "?"}, {"1/", "#"}, {"@", "%zz"}} {
		f.Add(around[0], around[1])
	}
	escape := strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`, "\r", `\n`)
	f.Fuzz(func(t *testing.T, before, after string) {
		text := overrideText("a", "EC2", "r", `"https://user:`+escape.Replace(before+secret+after)+`@host"`)
		if said := fmt.Sprint(Parse(strings.NewReader(text))); strings.Contains(said, secret) {
			t.Fatalf("%q gives %s", text, said)
		}
	})
}
