package cloudapi

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/tropopause/tropopause/internal/configfile"
)

// Endpoint says where a cloud is and how to prove oneself to it.
type Endpoint struct {
	Socket    string `json:"socket"`
	TokenFile string `json:"tokenFile"`
}

// Client calls one cloud. It never retries, and is safe for concurrent use.
type Client struct {
	endpoint Endpoint
	http     *http.Client
}

// NewClient touches nothing: the cloud need not be up yet, and the token is read
// for each call.
func NewClient(endpoint Endpoint) *Client {
	return &Client{endpoint: endpoint, http: &http.Client{Transport: &http.Transport{
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return Dial(ctx, endpoint.Socket)
		},
		MaxIdleConnsPerHost: 256,
		IdleConnTimeout:     time.Minute,
	}}}
}

// Close drops idle connections. The client can still be used.
func (c *Client) Close() { c.http.CloseIdleConnections() }

// Reply is the body of every answer. Exactly one field is set, so that an empty
// or foreign answer cannot pass for a result.
type Reply[T any] struct {
	Result *T     `json:"result,omitempty"`
	Error  *Error `json:"error,omitempty"`
}

func call[T any](ctx context.Context, c *Client, operation Operation, request any) (T, error) {
	var none T
	body, err := c.post(ctx, operation, request)
	if err != nil {
		return none, err
	}
	var reply Reply[T]
	if err := json.Unmarshal(body, &reply); err != nil {
		return none, fmt.Errorf("the local cloud's answer to %s is unreadable: %w", operation, err)
	}
	switch {
	case reply.Error != nil:
		return none, reply.Error
	case reply.Result == nil:
		return none, fmt.Errorf("the local cloud's answer to %s is empty", operation)
	}
	return *reply.Result, nil
}

// do makes a call that has no result.
func (c *Client) do(ctx context.Context, operation Operation, request any) error {
	_, err := call[struct{}](ctx, c, operation, request)
	return err
}

func (c *Client) post(ctx context.Context, operation Operation, request any) ([]byte, error) {
	token, err := configfile.Read(c.endpoint.TokenFile)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrNoToken, err)
	}
	body, err := json.Marshal(request)
	if err != nil {
		return nil, fmt.Errorf("encoding %s: %w", operation, err)
	}
	// The host is a placeholder: the transport dials nothing but the socket.
	post, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://localhost/v1/"+string(operation), bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	post.Header.Set("Authorization", "Bearer "+strings.TrimSpace(string(token)))
	post.Header.Set("Content-Type", "application/json")
	response, err := c.http.Do(post)
	if err != nil {
		if urlErr, ok := errors.AsType[*url.Error](err); ok {
			err = urlErr.Err
		}
		return nil, fmt.Errorf("no answer to %s from the local cloud at %s: %w", operation, c.endpoint.Socket, err)
	}
	defer response.Body.Close()
	if body, err = io.ReadAll(response.Body); err != nil {
		return nil, fmt.Errorf("reading the local cloud's answer to %s: %w", operation, err)
	}
	return body, nil
}

// list returns every page or an error, never a part.
func list[T any](ctx context.Context, c *Client, operation Operation) ([]T, error) {
	items := []T{}
	for after := ""; ; {
		page, err := call[Page[T]](ctx, c, operation, PageRequest{After: after})
		if err != nil {
			return nil, err
		}
		if page.Items == nil || page.Next != "" && page.Next <= after {
			return nil, fmt.Errorf("the local cloud's answer to %s is not a page of the list", operation)
		}
		items = append(items, page.Items...)
		if after = page.Next; after == "" {
			return items, nil
		}
	}
}
