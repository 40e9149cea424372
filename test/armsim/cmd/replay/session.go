package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"sigs.k8s.io/yaml"

	"github.com/tropopause/tropopause/test/armsim"
)

type message struct {
	Method, URL, Body string
	Code              int
	Headers           http.Header
}

type exchange struct{ Request, Response message }

// session replays one recording on a simulator of its own.
type session struct {
	server *armsim.Server
	client *http.Client
	token  string
	// links and etags map what was recorded to what the simulator last gave in its place.
	links, etags map[string]string
}

var locationField = regexp.MustCompile(`"location": ?"([a-z0-9]+)"`)

func replayFile(path string, sum *tally, out io.Writer) error {
	text, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	var cassette struct{ Interactions []exchange }
	if err := yaml.Unmarshal(text, &cassette); err != nil {
		return err
	}
	if len(cassette.Interactions) == 0 {
		return errors.New("it has no interactions, so it is no go-vcr cassette")
	}
	regions := map[string][]string{}
	for _, e := range cassette.Interactions {
		for _, match := range locationField.FindAllStringSubmatch(e.Request.Body, -1) {
			regions[match[1]] = []string{"1", "2", "3"}
		}
	}
	server, err := armsim.Start(armsim.Options{Regions: regions})
	if err != nil {
		return err
	}
	defer server.Close()
	// An operation ends at its first poll, as in the recordings, and never by the clock.
	server.Tune(func(b *armsim.Behaviour) { b.ExactCase, b.Unattended = true, time.Hour })
	s := session{server, server.Client(), server.IssueToken("replay"), map[string]string{}, map[string]string{}}
	for i, e := range cassette.Interactions {
		got, err := s.send(e)
		if err != nil {
			return fmt.Errorf("exchange %d: %w", i, err)
		}
		if differences := compare(e.Response, got, sum); len(differences) > 0 {
			address, _, _ := strings.Cut(e.Request.URL, "?")
			fmt.Fprintf(out, "%s %d: %s %s\n\t%s\n", filepath.Base(path), i, e.Request.Method, kinds(address), strings.Join(differences, "\n\t"))
		}
	}
	return nil
}

func (s session) send(e exchange) (message, error) {
	recorded, err := url.Parse(e.Request.URL)
	if err != nil {
		return message{}, err
	}
	address := cmp.Or(s.links[linkKey(e.Request.URL)], s.server.URL+recorded.RequestURI())
	request, err := http.NewRequest(e.Request.Method, address, strings.NewReader(e.Request.Body))
	if err != nil {
		return message{}, err
	}
	resource := strings.ToLower(recorded.Path)
	request.Header.Set("Authorization", "Bearer "+s.token)
	for _, name := range []string{"If-Match", "If-None-Match"} {
		if etag := e.Request.Headers.Get(name); etag != "" {
			request.Header.Set(name, cmp.Or(s.etags[resource+etag], etag))
		}
	}
	response, err := s.client.Do(request)
	if err != nil {
		return message{}, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	for _, name := range linkHeaders {
		if link := e.Response.Headers.Get(name); link != "" {
			s.links[linkKey(link)] = response.Header.Get(name)
		}
	}
	if etag := e.Response.Headers.Get("ETag"); etag != "" {
		s.etags[resource+etag] = response.Header.Get("ETag")
	}
	return message{Code: response.StatusCode, Headers: response.Header, Body: string(body)}, err
}

// linkKey leaves out the signature in the query, which the recorder rewrites.
func linkKey(link string) string {
	path, query, _ := strings.Cut(link, "?")
	if strings.Contains(query, "monitor=true") {
		return path + "?monitor"
	}
	return path
}
