package command

import (
	"crypto/tls"
	"fmt"
	"io"
	"net/http"
	"os"
	"time"
)

// asProbe, as the first argument, makes the test binary an HTTP client, for use inside a sandbox.
const asProbe = "probe"

// probe asks for a URL until standard input ends, and prints each new outcome. After
// the URL may come the path of a certificate and its key, without their suffixes.
func probe(args []string) {
	// Who answers is not in question, but whom they let in.
	config := &tls.Config{InsecureSkipVerify: true}
	if len(args) > 1 {
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
			pair, err := tls.LoadX509KeyPair(args[1]+".crt", args[1]+".key")
			return &pair, err
		}
	}
	client := &http.Client{Transport: &http.Transport{TLSClientConfig: config, DisableKeepAlives: true}, Timeout: time.Minute}
	ended := make(chan struct{})
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		close(ended)
	}()
	for seen := map[string]bool{}; ; {
		response, err := client.Get(args[0])
		outcome := fmt.Sprint(err)
		if err == nil {
			body, err := io.ReadAll(io.LimitReader(response.Body, 20))
			outcome = fmt.Sprintf("%d %q %v", response.StatusCode, body, err)
			response.Body.Close()
		}
		if !seen[outcome] {
			seen[outcome] = true
			fmt.Println(outcome)
		}
		select {
		case <-ended:
			return
		case <-time.After(50 * time.Millisecond):
		}
	}
}
