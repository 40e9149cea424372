package arm

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/cloud"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
)

// These tests script replies that the simulator never gives, and need a fake clock, so
// their server is a handler that is called without a socket.
const endpoint = "https://127.0.0.1:1"

var tableID = Group("s", "g").Network("tables", "t")

type inProcess http.HandlerFunc

func (h inProcess) Do(req *http.Request) (*http.Response, error) {
	recorder := httptest.NewRecorder()
	h(recorder, req)
	reply := recorder.Result()
	reply.Request = req
	return reply, nil
}

func (inProcess) GetToken(context.Context, policy.TokenRequestOptions) (azcore.AccessToken, error) {
	return azcore.AccessToken{Token: "token", ExpiresOn: time.Now().Add(time.Hour)}, nil
}

func clientOf(handler http.HandlerFunc) *Client {
	return must(NewClient(inProcess(handler), policy.ClientOptions{
		Transport: inProcess(handler),
		Cloud:     cloud.Configuration{Services: map[cloud.ServiceName]cloud.ServiceConfiguration{cloud.ResourceManager: {Endpoint: endpoint, Audience: endpoint}}},
	}))
}

// script gives its replies in turn. Each is a status, then perhaps a header=value, then a body.
func script(t *testing.T, replies ...string) *Client {
	t.Cleanup(func() {
		if len(replies) > 0 {
			t.Errorf("replies are left: %q", replies)
		}
	})
	return clientOf(func(w http.ResponseWriter, r *http.Request) {
		if len(replies) == 0 {
			t.Errorf("a request too many: %s %s", r.Method, r.URL)
			return
		}
		status, body, _ := strings.Cut(replies[0], " ")
		replies = replies[1:]
		if header, rest, _ := strings.Cut(body, " "); !strings.HasPrefix(header, "{") && strings.Contains(header, "=") {
			key, value, _ := strings.Cut(header, "=")
			w.Header().Set(key, value)
			body = rest
		}
		w.WriteHeader(must(strconv.Atoi(status)))
		fmt.Fprint(w, body)
	})
}

func failure(status int, code string) string {
	return fmt.Sprintf(`%d {"error":{"code":%q,"message":"no"}}`, status, code)
}

// Ports that the one-table server objects to.
const refusedPort, latePort = 400, 500

// oneTable serves one resource with an ETag.
type oneTable struct {
	mu           sync.Mutex
	table        table
	version      int
	state        string
	writes       int
	beforeWrite  func(*oneTable)
	updatingTill time.Time
}

func (s *oneTable) serve(w http.ResponseWriter, r *http.Request) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if r.URL.Path == "/operation" {
		fmt.Fprintf(w, `{"status":%q,"error":{"code":"Broken"}}`, s.state)
		return
	}
	state := s.state
	if time.Now().Before(s.updatingTill) {
		state = "Updating"
	}
	if r.Method == http.MethodPut {
		s.writes++
		if before := s.beforeWrite; before != nil {
			s.beforeWrite = nil
			before(s)
		}
		var sent table
		has := func(port int) bool {
			return slices.ContainsFunc(sent.Properties.Entries, func(e entry) bool { return e.Port == port })
		}
		switch err := json.NewDecoder(r.Body).Decode(&sent); {
		case r.Header.Get("If-Match") != strconv.Itoa(s.version):
			w.WriteHeader(http.StatusPreconditionFailed)
			return
		case err != nil, has(refusedPort), state == "Updating":
			w.WriteHeader(http.StatusBadRequest)
			return
		}
		s.table, s.version, s.state, state = sent, s.version+1, "Succeeded", "Updating"
		if has(latePort) {
			s.state = "Failed"
		}
		w.Header().Set("Azure-AsyncOperation", endpoint+"/operation")
	}
	fmt.Fprintf(w, `{"id":%q,"etag":"%d","properties":{"provisioningState":%q,"entries":%s}}`,
		tableID, s.version, state, must(json.Marshal(s.table.Properties.Entries)))
}

func (s *oneTable) names() (names []string) {
	for _, e := range s.table.Properties.Entries {
		names = append(names, e.Name)
	}
	slices.Sort(names)
	return names
}
