// Package api is the client of Nimbus, a made-up cloud. It stands for your cloud's SDK.
package api

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
)

// Account is what a token gives access to.
type Account struct {
	Project string `json:"project"`
	Region  string `json:"region"`
}

// Server is a virtual machine. Nimbus forgets one as soon as it is deleted.
type Server struct {
	ID      string `json:"id"`
	Name    string `json:"name"`
	Type    string `json:"type"`
	Region  string `json:"region"`
	Zone    string `json:"zone"`
	Address string `json:"address"`
	Stopped bool   `json:"stopped"`
	// Maintenance says that the server's host is soon to be restarted.
	Maintenance bool `json:"maintenance"`
}

// Balancer forwards TCP ports to servers.
type Balancer struct {
	Name   string            `json:"name"`
	Labels map[string]string `json:"labels"`
	// Address is chosen by the cloud, and never changes.
	Address string `json:"address"`
	// Ports maps each port of the balancer to a port of the servers.
	Ports   map[int32]int32 `json:"ports"`
	Servers []string        `json:"servers"`
}

// Error is the body of a refusal.
type Error struct {
	// Code is empty if the answer was not the cloud's own, such as a proxy's 404.
	Code    string `json:"code"`
	Message string `json:"message"`
}

// The codes that callers act on.
const (
	NotFound     = "not_found"
	Unauthorized = "unauthorized"
	RateLimited  = "rate_limited"
	OverQuota    = "over_quota"
)

func (e *Error) Error() string { return e.Message }

// Client makes one request for each call, and never retries.
type Client struct{ Endpoint, Token string }

// Account describes the token's account.
func (c *Client) Account(ctx context.Context) (*Account, error) {
	return call[*Account](ctx, c, http.MethodGet, "account", nil)
}

// Server reads one server.
func (c *Client) Server(ctx context.Context, id string) (*Server, error) {
	return call[*Server](ctx, c, http.MethodGet, "servers/"+url.PathEscape(id), nil)
}

// ServersNamed may find several, since names are not unique.
func (c *Client) ServersNamed(ctx context.Context, name string) ([]Server, error) {
	return call[[]Server](ctx, c, http.MethodGet, "servers?name="+url.QueryEscape(name), nil)
}

// Balancers lists all of the project's.
func (c *Client) Balancers(ctx context.Context) ([]Balancer, error) {
	return call[[]Balancer](ctx, c, http.MethodGet, "balancers", nil)
}

// Balancer reads one balancer.
func (c *Client) Balancer(ctx context.Context, name string) (*Balancer, error) {
	return call[*Balancer](ctx, c, http.MethodGet, "balancers/"+url.PathEscape(name), nil)
}

// PutBalancer creates or replaces the balancer of that name.
func (c *Client) PutBalancer(ctx context.Context, balancer *Balancer) (*Balancer, error) {
	return call[*Balancer](ctx, c, http.MethodPut, "balancers/"+url.PathEscape(balancer.Name), balancer)
}

// DeleteBalancer returns once it is gone.
func (c *Client) DeleteBalancer(ctx context.Context, name string) error {
	_, err := call[*Balancer](ctx, c, http.MethodDelete, "balancers/"+url.PathEscape(name), nil)
	return err
}

func call[T any](ctx context.Context, c *Client, method, path string, body any) (answer T, err error) {
	var text []byte
	if body != nil {
		if text, err = json.Marshal(body); err != nil {
			return answer, err
		}
	}
	request, err := http.NewRequestWithContext(ctx, method, strings.TrimSuffix(c.Endpoint, "/")+"/v1/"+path, bytes.NewReader(text))
	if err != nil {
		return answer, err
	}
	request.Header.Set("Authorization", "Bearer "+c.Token)
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return answer, err
	}
	defer response.Body.Close()
	if text, err = io.ReadAll(response.Body); err != nil {
		return answer, fmt.Errorf("%s %s: %w", method, path, err)
	}
	if response.StatusCode != http.StatusOK {
		refusal := &Error{Message: response.Status}
		_ = json.Unmarshal(text, refusal) // Without a body, the status is all that is known.
		return answer, fmt.Errorf("%s %s: %w", method, path, refusal)
	}
	if json.Unmarshal(text, &answer) != nil || string(bytes.TrimSpace(text)) == "null" {
		return answer, fmt.Errorf("%s %s: the answer is not one of the Nimbus API", method, path)
	}
	return answer, nil
}
