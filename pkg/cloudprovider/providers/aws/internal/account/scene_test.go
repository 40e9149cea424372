package account_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"k8s.io/klog/v2"
	"k8s.io/klog/v2/ktesting"

	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/account"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/config"
)

const (
	apiHost      = "127.0.0.1:1"
	metadataHost = "127.0.0.1:2"
	// complete is a file that leaves nothing to discover.
	complete = "Region = eu-west-1\nVPC = vpc-file\nKubernetesClusterID = file\n"
)

// scene is an AWS of mock handlers, on a fake clock. The SDK's requests reach no socket.
type scene struct {
	*testing.T
	ctx context.Context
	log ktesting.Buffer

	mu       sync.Mutex
	requests []request
	// answer, if set, may reply to an API request before the mock does.
	answer func(request) *reply
	// tags are those of the manager's instance.
	tags        map[string]string
	metadataOff bool
}

type request struct {
	host, path string
	header     http.Header
	form       url.Values
}

func (r request) action() string { return r.form.Get("Action") }

// signature returns the access key, region and service that signed the request.
func (r request) signature() (key, region, service string) {
	_, scope, _ := strings.Cut(r.header.Get("Authorization"), "Credential=")
	if parts := strings.Split(scope, "/"); len(parts) > 3 {
		return parts[0], parts[2], parts[3]
	}
	return "", "", ""
}

type reply struct {
	status     int
	body       string
	retryAfter string
	// err is a failure of the network.
	err error
}

// refusal is an error in the form of the request's API, with a request ID of its own.
func refusal(r request, status int, code, message string) *reply {
	format := "<ErrorResponse><Error><Code>%s</Code><Message>%s</Message></Error><RequestId>%s</RequestId></ErrorResponse>"
	if r.form.Get("Version") == "2016-11-15" {
		format = "<Response><Errors><Error><Code>%s</Code><Message>%s</Message></Error></Errors><RequestID>%s</RequestID></Response>"
	}
	return &reply{status: status, body: fmt.Sprintf(format, code, message, r.header.Get("Amz-Sdk-Invocation-Id"))}
}

func play(t *testing.T, test func(*scene)) {
	t.Helper()
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "AWS_") {
			unsetenv(t, name)
		}
	}
	t.Setenv("AWS_ACCESS_KEY_ID", "ENVKEY")
	t.Setenv("AWS_SECRET_ACCESS_KEY", "env-secret")
	t.Setenv("AWS_ENDPOINT_URL", "http://"+apiHost)
	t.Setenv("AWS_EC2_METADATA_SERVICE_ENDPOINT", "http://"+metadataHost)
	t.Setenv("AWS_SHARED_CREDENTIALS_FILE", filepath.Join(t.TempDir(), "credentials"))
	t.Setenv("AWS_CONFIG_FILE", filepath.Join(t.TempDir(), "config"))
	synctest.Test(t, func(t *testing.T) {
		logger := ktesting.NewLogger(t, ktesting.NewConfig(ktesting.BufferLogs(true)))
		test(&scene{
			T: t, ctx: klog.NewContext(t.Context(), logger), log: logger.GetSink().(ktesting.Underlier).GetBuffer(),
			tags: map[string]string{"kubernetes.io/cluster/tagged": "owned"},
		})
	})
}

func unsetenv(t *testing.T, name string) {
	t.Setenv(name, "")
	if err := os.Unsetenv(name); err != nil {
		t.Fatal(err)
	}
}

func (s *scene) tryConnect(lines string) (*account.Account, error) {
	s.Helper()
	settings, _, err := config.Parse(strings.NewReader("[Global]\n" + lines))
	if err != nil {
		s.Fatal(err)
	}
	return account.Connect(s.ctx, settings, account.Options{HTTPClient: s})
}

func (s *scene) connect(lines string) *account.Account {
	s.Helper()
	a, err := s.tryConnect(lines)
	if err != nil {
		s.Fatal(err)
	}
	return a
}

func describe(ctx context.Context, a *account.Account) error {
	_, err := a.EC2.DescribeInstances(ctx, &ec2.DescribeInstancesInput{})
	return err
}

// take returns the requests since the last call.
func (s *scene) take() []request {
	s.mu.Lock()
	defer s.mu.Unlock()
	taken := s.requests
	s.requests = nil
	return taken
}

// call makes a call that must succeed, and returns the requests that it took.
func (s *scene) call(a *account.Account) []request {
	s.Helper()
	s.take()
	if err := describe(s.ctx, a); err != nil {
		s.Fatal(err)
	}
	return s.take()
}

func (s *scene) Do(r *http.Request) (*http.Response, error) {
	if r.URL.Hostname() != "127.0.0.1" {
		s.Errorf("a request went to %s", r.URL.Host)
		return nil, os.ErrPermission
	}
	got := request{host: r.URL.Host, path: r.URL.Path, header: r.Header}
	if r.Body != nil {
		body, _ := io.ReadAll(r.Body)
		got.form, _ = url.ParseQuery(string(body))
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.requests = append(s.requests, got)

	answer := s.reply(got)
	if answer.err != nil {
		return nil, answer.err
	}
	w := httptest.NewRecorder()
	w.Header().Set("Retry-After", answer.retryAfter)
	w.Header().Set("X-Aws-Ec2-Metadata-Token-Ttl-Seconds", "300")
	w.WriteHeader(answer.status)
	_, _ = w.WriteString(answer.body) // A recorder takes everything.
	return w.Result(), nil
}

func (s *scene) reply(r request) *reply {
	if strings.HasPrefix(r.path, "/latest/") {
		body, ok := map[string]string{
			"/latest/api/token":                          "token",
			"/latest/meta-data/instance-id":              "i-self",
			"/latest/dynamic/instance-identity/document": `{"region": "ap-south-1"}`,
		}[r.path]
		if !ok || s.metadataOff {
			return &reply{status: http.StatusNotFound}
		}
		return &reply{status: http.StatusOK, body: body}
	}
	if s.answer != nil {
		if answer := s.answer(r); answer != nil {
			return answer
		}
	}
	content := "<" + r.action() + "Result/>"
	switch r.action() {
	case "AssumeRole", "AssumeRoleWithWebIdentity":
		key, _, _ := r.signature()
		content = fmt.Sprintf("<%sResult><Credentials><AccessKeyId>ROLE-%s</AccessKeyId><SecretAccessKey>s</SecretAccessKey>"+
			"<SessionToken>t</SessionToken><Expiration>%s</Expiration></Credentials></%[1]sResult>",
			r.action(), key, time.Now().Add(15*time.Minute).UTC().Format(time.RFC3339))
	case "DescribeInstances":
		var tags strings.Builder
		for key, value := range s.tags {
			fmt.Fprintf(&tags, "<item><key>%s</key><value>%s</value></item>", key, value)
		}
		content = "<reservationSet><item><instancesSet><item><instanceId>i-self</instanceId><vpcId>vpc-self</vpcId>" +
			"<subnetId>subnet-self</subnetId><tagSet>" + tags.String() + "</tagSet></item></instancesSet></item></reservationSet>"
	}
	return &reply{status: http.StatusOK, body: fmt.Sprintf("<%sResponse>%s</%[1]sResponse>", r.action(), content)}
}

func (s *scene) wantError(err error, parts ...string) {
	s.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			s.Errorf("got %v, want an error with %q", err, part)
		}
	}
}
