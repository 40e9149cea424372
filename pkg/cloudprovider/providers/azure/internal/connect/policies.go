package connect

import (
	"fmt"
	"net/http"
	"strconv"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
)

type policyFunc func(*policy.Request) (*http.Response, error)

func (f policyFunc) Do(req *policy.Request) (*http.Response, error) { return f(req) }

// userAgent goes ahead of the SDK's own, whose option for this is cut at 24 bytes.
type userAgent string

func (u userAgent) Do(req *policy.Request) (*http.Response, error) {
	req.Raw().Header.Set("User-Agent", string(u)+" "+req.Raw().UserAgent())
	return req.Next()
}

// leastRetryAfter raises a shorter delay that a reply asks for.
type leastRetryAfter time.Duration

func (l leastRetryAfter) Do(req *policy.Request) (*http.Response, error) {
	reply, err := req.Next()
	if err != nil {
		return reply, err
	}
	least := int(time.Duration(l).Seconds())
	if seconds, err := strconv.Atoi(reply.Header.Get("Retry-After")); err == nil && seconds < least {
		reply.Header.Set("Retry-After", strconv.Itoa(least))
	}
	return reply, nil
}

// lastFailure is what went wrong in a call's latest try.
type lastFailure struct{ text string }

// explainDeadline keeps the cause of the retries, which the SDK drops if time runs out between two.
func explainDeadline(req *policy.Request) (*http.Response, error) {
	last := &lastFailure{}
	req.SetOperationValue(last)
	reply, err := req.Next()
	if err != nil && req.Raw().Context().Err() != nil && last.text != "" {
		return nil, fmt.Errorf("%w, after %s", err, last.text)
	}
	return reply, err
}

func noteFailure(req *policy.Request, text string) {
	var last *lastFailure
	if req.OperationValue(&last) {
		last.text = text
	}
}
