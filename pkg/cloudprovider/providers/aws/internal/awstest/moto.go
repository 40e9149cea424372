package awstest

import (
	"context"
	"crypto/rand"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/tropopause/tropopause/internal/process"
	"github.com/tropopause/tropopause/internal/programs"
)

const (
	startTimeout = 3 * time.Minute
	firstAccount = 123456789012
)

//go:embed sitecustomize.py
var siteCustomize []byte

// shared is the test binary's one moto. Each Cloud is an account in it, which costs less
// than a reset and lets two Clouds exist at once.
var shared struct {
	sync.Mutex
	server   *moto
	err      error
	accounts int
}

// Main is a TestMain. The first test that needs moto starts it.
func Main(m *testing.M) {
	defer Stop()
	m.Run()
}

// Stop ends moto, for a TestMain that cannot call Main. On Linux it also dies with the test binary.
func Stop() {
	shared.Lock()
	defer shared.Unlock()
	if shared.server == nil {
		return
	}
	if err := shared.server.process.Stop(); err != nil {
		fmt.Fprintln(os.Stderr, "stop moto:", err)
	}
	shared.server = nil
}

func newAccount() (server *moto, id string, err error) {
	shared.Lock()
	defer shared.Unlock()
	if shared.server == nil && shared.err == nil {
		shared.server, shared.err = startMoto(context.Background())
	}
	id = strconv.Itoa(firstAccount + shared.accounts)
	shared.accounts++
	return shared.server, id, shared.err
}

type moto struct {
	process *process.Process
	url     string
	client  *http.Client
}

func startMoto(ctx context.Context) (*moto, error) {
	path, err := programs.Find(ctx, "moto_server", os.Stderr)
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp("", "moto")
	if err != nil {
		return nil, err
	}
	m := &moto{client: loopbackClient()}
	if err := m.serve(ctx, path, dir); err != nil {
		return nil, err
	}
	// Only a failed start needs the log, and a test binary may exit without calling Stop.
	return m, os.RemoveAll(dir)
}

func (m *moto) serve(ctx context.Context, path, dir string) (err error) {
	if err := os.WriteFile(filepath.Join(dir, "sitecustomize.py"), siteCustomize, 0o600); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	name := rand.Text()
	m.process, _, err = process.Serve(ctx, process.Server{
		Command: func(port int) process.Command {
			return process.Command{
				Name: "moto_server",
				Path: path,
				Args: []string{"--host", "127.0.0.1", "--port", strconv.Itoa(port)},
				Env: []string{
					"PYTHONPATH=" + dir, "AWSTEST_SERVER=" + name,
					"MOTO_EC2_LOAD_DEFAULT_AMIS=false", "MOTO_DISABLE_GLOBAL_CORS=true",
				},
				Log: filepath.Join(dir, "log"),
				// It has nothing to save, and Python is slow to tidy up.
				Grace: time.Millisecond,
			}
		},
		Ready: func(ctx context.Context, port int) error {
			m.url = "http://127.0.0.1:" + strconv.Itoa(port)
			_, header, err := m.post(ctx, strconv.Itoa(firstAccount), (&request{region: region}).another("ec2:DescribeVpcs"))
			if err == nil && !slices.Contains(header.Values("Server"), name) {
				return errors.New("another server answers")
			}
			return err
		},
	})
	return err
}

// post sends a call. moto checks no signature, but finds the service and region in it.
func (m *moto) post(ctx context.Context, account string, r *request) (reply, http.Header, error) {
	out, err := http.NewRequestWithContext(ctx, http.MethodPost, m.url, strings.NewReader(r.Params.Encode()))
	if err != nil {
		return reply{}, nil, err
	}
	service, _, _ := strings.Cut(r.iamAction(), ":")
	out.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	out.Header.Set("Authorization", fmt.Sprintf("AWS4-HMAC-SHA256 Credential=proxy/20250101/%s/%s/aws4_request, Signature=0", r.region, service))
	out.Header.Set("X-Moto-Account-Id", account)
	response, err := m.client.Do(out)
	if err != nil {
		return reply{}, nil, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	return reply{status: response.StatusCode, raw: body}, response.Header, err
}
