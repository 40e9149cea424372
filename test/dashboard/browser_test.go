//go:build realnodes

package dashboard_test

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"testing"

	"github.com/tropopause/tropopause/internal/process"
	"github.com/tropopause/tropopause/internal/programs"
)

// WebDriver's codes for keys.
const (
	keyTab   = "\ue004"
	keyEnter = "\ue007"
	keyErase = "\ue003"
)

type object = map[string]any

// browser is a headless Chromium, driven over the WebDriver protocol.
type browser struct {
	t          *testing.T
	session    string
	eventually func(string, func() error)
}

func (c *cluster) newBrowser() *browser {
	t := c.t
	paths := must(programs.System("chromium", "chromedriver"))(t)
	home := t.TempDir()
	port := serve(t, "/status", func(port int) process.Command {
		return process.Command{
			Name: "chromedriver", Path: paths["chromedriver"], Args: []string{"--port=" + strconv.Itoa(port)},
			Env: []string{"HOME=" + home}, Log: tempFile(t, "chromedriver.log"),
		}
	})
	b := &browser{t: t, session: fmt.Sprintf("http://127.0.0.1:%d/session", port), eventually: c.Eventually}
	var created struct{ SessionID string }
	b.call(http.MethodPost, "", object{"capabilities": object{"alwaysMatch": object{
		"acceptInsecureCerts": true,
		"goog:loggingPrefs":   object{"browser": "ALL", "performance": "ALL"},
		"goog:chromeOptions": object{"binary": paths["chromium"], "args": []string{
			// As root, it starts only with no sandbox.
			"--headless", "--no-sandbox", "--disable-gpu", "--disable-dev-shm-usage", "--disable-quic", "--no-first-run", "--hide-scrollbars",
			"--disable-background-networking", "--disable-component-update", "--disable-sync",
			"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE " + podAddress,
		}},
	}}}, &created)
	b.session += "/" + created.SessionID
	t.Cleanup(func() { b.call(http.MethodDelete, "", object{}, nil) })
	b.resize(1360, 900)
	return b
}

// serve runs a program that answers plain HTTP on loopback, until the test ends.
func serve(t *testing.T, readyPath string, command func(port int) process.Command) (port int) {
	child, port, err := process.Serve(t.Context(), process.Server{Command: command, Ready: func(_ context.Context, port int) error {
		response, err := http.Get(fmt.Sprintf("http://127.0.0.1:%d%s", port, readyPath))
		if err != nil {
			return err
		}
		return response.Body.Close()
	}})
	must(child, err)(t)
	t.Cleanup(func() { must(0, child.Stop())(t) })
	return port
}

func (b *browser) call(method, path string, arguments object, result any) {
	b.t.Helper()
	body := bytes.NewReader(must(json.Marshal(arguments))(b.t))
	response, err := http.DefaultClient.Do(must(http.NewRequest(method, b.session+path, body))(b.t))
	must(0, err)(b.t)
	defer response.Body.Close()
	var answer struct{ Value json.RawMessage }
	if must(0, json.NewDecoder(response.Body).Decode(&answer))(b.t); response.StatusCode != http.StatusOK {
		b.t.Fatalf("WebDriver %s: %s: %.500s", path, response.Status, answer.Value)
	}
	if result != nil {
		must(0, json.Unmarshal(answer.Value, result))(b.t)
	}
}

func (b *browser) devTools(command string, parameters object, result any) {
	b.t.Helper()
	b.call(http.MethodPost, "/goog/cdp/execute", object{"cmd": command, "params": parameters}, result)
}

func (b *browser) open(url string) {
	b.t.Helper()
	b.call(http.MethodPost, "/url", object{"url": url}, nil)
}

func (b *browser) reload() { b.call(http.MethodPost, "/refresh", object{}, nil) }

func (b *browser) resize(width, height int) {
	b.devTools("Emulation.setDeviceMetricsOverride", object{"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false}, nil)
}

func (b *browser) prefer(scheme string) {
	b.devTools("Emulation.setEmulatedMedia", object{"features": []object{{"name": "prefers-color-scheme", "value": scheme}}}, nil)
}

// eval returns an expression's value as a string. In it, $ is querySelector.
func (b *browser) eval(expression string) (value string) {
	b.t.Helper()
	b.call(http.MethodPost, "/execute/sync", object{"script": "const $ = (s) => document.querySelector(s); return String(" + expression + ")", "args": []any{}}, &value)
	return value
}

func (b *browser) want(expression, want string) {
	b.t.Helper()
	if got := b.eval(expression); got != want {
		b.t.Errorf("%s is %q, want %q", expression, got, want)
	}
}

// shows waits until an element is visible, and its text has all the phrases. White space counts as one space.
func (b *browser) shows(selector string, phrases ...string) {
	b.t.Helper()
	b.eventually(selector+" shows its text", func() error {
		text := strings.Join(strings.Fields(b.eval(fmt.Sprintf("$(%q)?.checkVisibility() ? $(%[1]q).innerText : ''", selector))), " ")
		for _, phrase := range phrases {
			if !strings.Contains(text, phrase) {
				return fmt.Errorf("%q is not in %q", phrase, text)
			}
		}
		return nil
	})
}

func (b *browser) click(selector string) {
	b.t.Helper()
	var found map[string]string
	b.call(http.MethodPost, "/element", object{"using": "css selector", "value": selector}, &found)
	for _, id := range found {
		b.call(http.MethodPost, "/element/"+id+"/click", object{}, nil)
	}
}

// press sends keys to whatever has the focus.
func (b *browser) press(keys string) {
	b.t.Helper()
	var actions []object
	for _, key := range keys {
		actions = append(actions, object{"type": "keyDown", "value": string(key)}, object{"type": "keyUp", "value": string(key)})
	}
	b.call(http.MethodPost, "/actions", object{"actions": []object{{"type": "key", "id": "keyboard", "actions": actions}}}, nil)
}

func (b *browser) paste(text string) { b.devTools("Input.insertText", object{"text": text}, nil) }

type logEntry struct{ Source, Message string }

// log returns what is new in the "browser" or the "performance" log.
func (b *browser) log(kind string) (entries []logEntry) {
	b.call(http.MethodPost, "/se/log", object{"type": kind}, &entries)
	return entries
}

// requests returns the URLs, less any fragment, that pages have asked for since the last call.
func (b *browser) requests() (urls []string) {
	for _, entry := range b.log("performance") {
		var logged struct {
			Message struct {
				Method string
				Params struct{ Request struct{ URL string } }
			}
		}
		must(0, json.Unmarshal([]byte(entry.Message), &logged))(b.t)
		if url := logged.Message.Params.Request.URL; logged.Message.Method == "Network.requestWillBeSent" && url != "data:," {
			urls = append(urls, url)
		}
	}
	return urls
}

// wantNoScriptError also covers the content security policy. A refused request is no fault of the page.
func (b *browser) wantNoScriptError() {
	b.t.Helper()
	for _, entry := range b.log("browser") {
		if entry.Source != "network" {
			b.t.Errorf("the console has: %+v", entry)
		}
	}
}

// wantEveryControlNamed reads the tree that a screen reader gets.
func (b *browser) wantEveryControlNamed() {
	b.t.Helper()
	var tree struct {
		Nodes []struct {
			Ignored    bool
			Role, Name struct{ Value string }
		}
	}
	b.devTools("Accessibility.getFullAXTree", object{}, &tree)
	controls := 0
	for _, node := range tree.Nodes {
		switch node.Role.Value {
		case "button", "textbox", "searchbox", "table", "region", "image", "heading":
			if controls++; !node.Ignored && node.Name.Value == "" {
				b.t.Errorf("a %s has no name", node.Role.Value)
			}
		}
	}
	if controls == 0 {
		b.t.Error("a screen reader finds no control")
	}
}
