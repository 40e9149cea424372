package awstest

import (
	"bytes"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"strconv"
	"strings"
)

// apiVersions tell the services apart, which share one address here.
func apiVersions() map[string]string {
	return map[string]string{"ec2": "2016-11-15", "elb": "2012-06-01", "elbv2": "2015-12-01", "sts": "2011-06-15"}
}

// request is a call in the query protocol, which all these services speak.
type request struct {
	Call
	region string
}

func readRequest(in *http.Request) (r *request, ok bool) {
	r = &request{Call: Call{Params: in.Form}, region: region}
	_, credential, _ := strings.Cut(in.Header.Get("Authorization"), "Credential=")
	if scope := strings.Split(credential, "/"); len(scope) > 2 {
		r.AccessKey, r.region = scope[0], scope[2]
	}
	for service, version := range apiVersions() {
		if r.get("Version") == version {
			r.Action = service + ":" + r.get("Action")
		}
	}
	return r, r.Action != ""
}

func (r *request) byAdmin() bool { return r.AccessKey == adminKey }

func (r *request) get(name string) string { return r.Params.Get(name) }

func (r *request) clone() *request {
	clone := *r
	clone.Params = maps.Clone(r.Params)
	return &clone
}

// another makes a request for the same region from names and values in turn.
func (r *request) another(action string, pairs ...string) *request {
	other := &request{Call: Call{Action: action, Params: url.Values{}}, region: r.region}
	other.Params.Set("Action", other.operation())
	other.Params.Set("Version", apiVersions()[other.service()])
	for i := 0; i < len(pairs); i += 2 {
		other.Params.Set(pairs[i], pairs[i+1])
	}
	return other
}

// list returns the values of a parameter whose name has %d for the position.
func (r *request) list(pattern string) []string {
	var values []string
	for i := 1; r.Params.Has(fmt.Sprintf(pattern, i)); i++ {
		values = append(values, r.get(fmt.Sprintf(pattern, i)))
	}
	return values
}

func (r *request) setList(pattern string, values []string) {
	for i, value := range values {
		r.Params.Set(fmt.Sprintf(pattern, i+1), value)
	}
}

// number is zero if the parameter is absent.
func (r *request) number(name string) int {
	n, _ := strconv.Atoi(r.get(name))
	return n
}

// drop removes the parameters whose names have the prefix.
func (r *request) drop(prefix string) {
	maps.DeleteFunc(r.Params, func(name string, _ []string) bool { return strings.HasPrefix(name, prefix) })
}

// settings are what must be equal for a second create to be a repeat of the first.
func (r *request) settings() string {
	clone := r.clone()
	clone.drop("Tags.")
	return clone.Params.Encode()
}

func (r *request) succeed(content ...*element) reply {
	if r.service() != "ec2" {
		content = []*element{branch(r.operation()+"Result", content...)}
	}
	return reply{status: http.StatusOK, document: branch(r.operation()+"Response", content...)}
}

func (r *request) fail(code, format string, args ...any) reply {
	problem := branch("Error", leaf("Code", code), leaf("Message", fmt.Sprintf(format, args...)))
	document := branch("ErrorResponse", problem, leaf("RequestId", "request-id"))
	if r.service() == "ec2" {
		document = branch("Response", branch("Errors", problem), leaf("RequestID", "request-id"))
	}
	return reply{status: http.StatusBadRequest, document: document}
}

// reply has a document, or else bytes that have not been parsed.
type reply struct {
	status   int
	document *element
	raw      []byte
}

func (a reply) ok() bool { return a.status == http.StatusOK }

func (a reply) withStatus(status int) reply {
	a.status = status
	return a
}

// result holds the fields of a success, and is nil for a failure.
func (a reply) result() *element {
	if !a.ok() || a.document == nil {
		return nil
	}
	if wrapped := a.document.find(strings.TrimSuffix(a.document.name, "Response") + "Result"); wrapped != nil {
		return wrapped
	}
	return a.document
}

func (a reply) bytes() []byte {
	if a.document == nil {
		return a.raw
	}
	var out bytes.Buffer
	a.document.write(&out)
	return out.Bytes()
}
