package connect

import (
	"bytes"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"k8s.io/component-base/metrics/legacyregistry"
	"k8s.io/klog/v2"
	"k8s.io/klog/v2/ktesting"

	"github.com/tropopause/tropopause/pkg/cloudprovider"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/arm"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/azuretest"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/config"
	"github.com/tropopause/tropopause/test/armsim"
)

const otherClient = "44444444-4444-4444-4444-444444444444"

type keys = map[string]any

// scene is a simulator, and a transport that reaches nothing else.
type scene struct {
	*azuretest.Cloud
	t         *testing.T
	transport *http.Client
	log       klog.Logger
	// answer, if it returns a reply, stands in for the simulator.
	answer func(*http.Request) *http.Response
}

func newScene(t *testing.T) *scene {
	s := &scene{Cloud: azuretest.Start(t), t: t, log: ktesting.NewLogger(t, ktesting.NewConfig(ktesting.BufferLogs(true)))}
	s.transport = s.HTTPClient()
	for _, entry := range os.Environ() {
		name, _, _ := strings.Cut(entry, "=")
		if prefix, _, _ := strings.Cut(name, "_"); prefix == "AZURE" || prefix == "IDENTITY" || prefix == "MSAL" {
			t.Setenv(name, "")
		}
	}
	for _, entry := range s.ManagedIdentityEnv() {
		name, value, _ := strings.Cut(entry, "=")
		t.Setenv(name, value)
	}
	return s
}

func (s *scene) Do(req *http.Request) (*http.Response, error) {
	if "https://"+req.URL.Host != s.URL {
		s.t.Errorf("a request is aimed at %s", req.URL.Host)
		return nil, tokenError("not the simulator")
	}
	if s.answer != nil {
		if reply := s.answer(req); reply != nil {
			reply.Request = req
			return reply, nil
		}
	}
	return s.transport.Do(req)
}

// answerWith replies to each request whose path ends so.
func (s *scene) answerWith(suffix string, status int, body string) {
	s.answer = func(req *http.Request) *http.Response {
		if !strings.HasSuffix(req.URL.Path, suffix) {
			return nil
		}
		return &http.Response{StatusCode: status, Header: http.Header{"Content-Type": {"application/json"}}, Body: io.NopCloser(strings.NewReader(body))}
	}
}

func (s *scene) open(changes ...keys) (*Connection, error) {
	s.t.Helper()
	settings, _, err := config.Parse(bytes.NewReader(s.Config(changes...)))
	s.must(err)
	return Open(klog.NewContext(s.t.Context(), s.log), settings, Options{Transport: s})
}

func (s *scene) mustOpen(changes ...keys) (*Connection, *arm.Client) {
	s.t.Helper()
	c, err := s.open(changes...)
	s.must(err)
	client, _ := c.Current()
	return c, client
}

func (s *scene) reload(c *Connection, changes ...keys) (rebuild bool, err error) {
	return c.Reload(cloudprovider.ConfigChange{Config: bytes.NewReader(s.Config(changes...))})
}

func (s *scene) read(client *arm.Client) error {
	_, err := arm.Get[struct{}](s.t.Context(), client, s.SecurityGroup)
	return err
}

func (s *scene) lastCall() armsim.Call {
	calls := s.Calls()
	return calls[len(calls)-1]
}

func (s *scene) logs() string { return s.log.GetSink().(ktesting.Underlier).GetBuffer().String() }

func (s *scene) file(content string) string {
	path := filepath.Join(s.t.TempDir(), "file")
	s.write(path, content)
	return path
}

func (s *scene) write(path, content string) { s.must(os.WriteFile(path, []byte(content), 0o600)) }

// newCertificate revokes the client's earlier credentials, and returns the new ones as PEM.
func (s *scene) newCertificate() string {
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	s.must(err)
	template := &x509.Certificate{NotAfter: time.Now().Add(time.Hour)}
	signed, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	s.must(err)
	certificate, err := x509.ParseCertificate(signed)
	s.must(err)
	s.SetIdentity(armsim.Identity{ClientID: azuretest.ClientID, Certificate: certificate})
	s.RevokeTokens(azuretest.ClientID)
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: signed})) +
		string(pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(key)}))
}

// stopClock has the signer's time pass only by the function that it returns, which skips to its next check.
func stopClock(c *Connection) (skip func()) {
	now := time.Now()
	c.signer.now = func() time.Time { return now }
	return func() { now = now.Add(checkPeriod) }
}

// metric sums the series of a counter, or the counts of a histogram, that have these label values.
func (s *scene) metric(name string, labels ...string) (sum int) {
	families, err := legacyregistry.DefaultGatherer.Gather()
	s.must(err)
	for _, family := range families {
		for _, series := range family.GetMetric() {
			matches := 0
			for _, label := range series.GetLabel() {
				if slices.Contains(labels, label.GetName()+"="+label.GetValue()) {
					matches++
				}
			}
			if family.GetName() == name && matches == len(labels) {
				sum += int(series.GetCounter().GetValue()) + int(series.GetHistogram().GetSampleCount())
			}
		}
	}
	return sum
}

func (s *scene) must(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, phrases ...string) {
	t.Helper()
	for _, phrase := range phrases {
		if !strings.Contains(fmt.Sprint(err), phrase) {
			t.Errorf("got %v, want an error with %q", err, phrase)
		}
	}
}

func wantSame[T any](t *testing.T, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmp.AllowUnexported(endpoints{})); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}
