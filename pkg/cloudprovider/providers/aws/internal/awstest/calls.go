package awstest

import (
	"net/url"
	"slices"
	"strings"
)

// Call is one request of the product's.
type Call struct {
	// Action is such as "ec2:CreateRoute". Classic balancers have the prefix "elb", and
	// network balancers "elbv2".
	Action string
	Params url.Values
	// AccessKey is the ID of the key that signed it.
	AccessKey string
}

func (c Call) service() string {
	service, _, _ := strings.Cut(c.Action, ":")
	return service
}

func (c Call) operation() string {
	_, operation, _ := strings.Cut(c.Action, ":")
	return operation
}

func (c Call) iamAction() string {
	if strings.HasPrefix(c.Action, "elb") {
		return "elasticloadbalancing:" + c.operation()
	}
	return c.Action
}

// Mutates reports whether the call asks for a change.
func (c Call) Mutates() bool {
	return c.service() != "sts" && !strings.HasPrefix(c.operation(), "Describe") && !strings.HasPrefix(c.operation(), "Get")
}

// Actions returns the action of each call.
func Actions(calls []Call) []string {
	var actions []string
	for _, call := range calls {
		actions = append(actions, call.Action)
	}
	return actions
}

// Writes returns the action of each call that mutates.
func Writes(calls []Call) []string {
	return Actions(slices.DeleteFunc(slices.Clone(calls), func(c Call) bool { return !c.Mutates() }))
}

// Calls returns the calls since the last TakeCalls, failed ones included.
func (c *Cloud) Calls() []Call {
	c.proxy.mu.Lock()
	defer c.proxy.mu.Unlock()
	return slices.Clone(c.proxy.calls)
}

// TakeCalls is Calls, and starts the count again.
func (c *Cloud) TakeCalls() []Call {
	c.proxy.mu.Lock()
	defer c.proxy.mu.Unlock()
	calls := c.proxy.calls
	c.proxy.calls = nil
	return calls
}

// Fault is what a call gets in place of its answer.
type Fault struct {
	// Code is the API's error code. With none, it is an internal error.
	Code string
	// Status defaults to 400, or to 500 if there is no Code.
	Status int
	// After carries the call out first.
	After bool
	// Empty answers 200, with no content in the result.
	Empty bool
	// NoItems answers a paged describe with a list that has nothing in it.
	NoItems bool
	// Hang gives no answer until the caller or the test gives up.
	Hang bool
}

// Inject has choose pick a fault, or nil, for each call. It replaces the last such function,
// and nil clears it. The function runs under a lock, so it may count, and it may use the
// Cloud and the admin's clients.
func (c *Cloud) Inject(choose func(Call) *Fault) {
	c.proxy.mu.Lock()
	defer c.proxy.mu.Unlock()
	c.proxy.choose = choose
}

// AllowOnly denies every call whose IAM action is not listed. Nil allows all.
func (c *Cloud) AllowOnly(actions []string) {
	c.proxy.mu.Lock()
	defer c.proxy.mu.Unlock()
	c.proxy.allowed = slices.Clone(actions)
}
