package arm

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore/runtime"

	"github.com/tropopause/tropopause/pkg/cloudprovider"
)

// Error is ARM's refusal of a request, or the failure of an operation that it had accepted.
type Error struct {
	Method string
	ID     ID
	// Status is that of the reply, and zero for a Late failure.
	Status int
	// Codes are the error's own and then those of its details.
	Codes   []string
	Message string
	// Late says that the request was accepted. The resource may hold what was sent.
	Late bool
}

func (e *Error) Error() string {
	verb := map[string]string{http.MethodGet: "reading", http.MethodDelete: "deleting"}[e.Method]
	text := fmt.Sprintf("%s %s: %s", cmp.Or(verb, "writing"), e.ID.short(), cmp.Or(strings.Join(e.Codes, ", "), fmt.Sprintf("HTTP %d", e.Status)))
	if e.Message != "" {
		text += ": " + e.Message
	}
	switch {
	case e.Status == http.StatusUnauthorized:
		text += " (Azure rejects the credentials: check tenantId and the identity in the cloud config)"
	case e.has("AuthorizationFailed"):
		text += fmt.Sprintf(" (give the manager's identity a role with %s)", actionFor(e.Method, e.ID))
	case e.has("ResourceGroupNotFound", "SubscriptionNotFound"):
		text += " (check the subscription and the name of the resource group)"
	}
	return text
}

// Is has a token that ARM rejects count as cloudprovider.ErrCredentials.
func (e *Error) Is(target error) bool {
	return e.Status == http.StatusUnauthorized && target == cloudprovider.ErrCredentials
}

// actionFor is what a role must allow for a request.
func actionFor(method string, id ID) string {
	verb := map[string]string{http.MethodGet: "read", http.MethodDelete: "delete"}[method]
	return id.Type() + "/" + cmp.Or(verb, "write")
}

func (e *Error) has(codes ...string) bool {
	return slices.ContainsFunc(e.Codes, func(code string) bool {
		return slices.ContainsFunc(codes, func(wanted string) bool { return strings.EqualFold(code, wanted) })
	})
}

// Is reports whether ARM gave one of the codes, for the error or for a detail.
func Is(err error, codes ...string) bool {
	e, ok := errors.AsType[*Error](err)
	return ok && e.has(codes...)
}

func hasStatus(err error, statuses ...int) bool {
	e, ok := errors.AsType[*Error](err)
	return ok && slices.Contains(statuses, e.Status)
}

// NotFound reports whether ARM itself says that the resource, or its parent, does not exist.
// A missing group or subscription does not count, since a wrong setting looks the same.
func NotFound(err error) bool {
	return hasStatus(err, http.StatusNotFound) && Is(err, "ResourceNotFound", "NotFound", "ParentResourceNotFound")
}

// GroupNotFound reports whether ARM says that the resource group does not exist.
func GroupNotFound(err error) bool {
	return hasStatus(err, http.StatusNotFound) && Is(err, "ResourceGroupNotFound")
}

// NoInstance reports whether ARM says that a scale set has no such instance, which it does with
// the status and the code of any bad value.
func NoInstance(err error) bool {
	e, ok := errors.AsType[*Error](err)
	return ok && (e.Status == http.StatusBadRequest || e.has("InvalidParameter")) &&
		strings.Contains(strings.ToLower(e.Message), "not an active virtual machine scale set vm")
}

// Denied reports whether the identity's role lacks an action.
func Denied(err error) bool { return hasStatus(err, http.StatusForbidden) }

// ErrOvertaken is for a caller that has itself found that what it read is out of date.
var ErrOvertaken = errors.New("the resource has changed since it was read")

// Overtaken reports whether a write met another. The remedy is to read and decide again.
func Overtaken(err error) bool {
	return errors.Is(err, ErrOvertaken) || hasStatus(err, http.StatusPreconditionFailed) || Is(err, busyCodes...)
}

var busyCodes = []string{
	"RetryableError", "RetryableErrorDueToAnotherOperation", "AnotherOperationInProgress",
	"Canceled", "CanceledAndSupersededDueToAnotherOperation", "OperationPreempted",
}

// Refused reports whether ARM turned a write down for what it holds, and changed nothing.
func Refused(err error) bool {
	return !Overtaken(err) && (hasStatus(err, http.StatusBadRequest, http.StatusConflict) ||
		Is(err, "LinkedAuthorizationFailed", "RequestDisallowedByPolicy"))
}

// FailedLate reports whether ARM accepted a write, and then said that it had failed.
func FailedLate(err error) bool {
	e, ok := errors.AsType[*Error](err)
	return ok && e.Late && !Overtaken(err)
}

type errorBody struct {
	Code, Message string
	Details       []errorBody
}

// fleeting matches what would make one cause read differently each time, and so be logged each time.
var fleeting = regexp.MustCompile(`(?i)\b(?:operation|request|correlation|tracking|trace)[ _-]?id[:= ]+['"(]?[0-9a-f-]{36}['")]?|\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d[.\d]*(?:Z|[+-]\d\d:\d\d)?`)

func newError(method string, id ID, reply *http.Response) *Error {
	const longest = 1000
	var body struct {
		Status string
		Error  errorBody
	}
	if payload, err := runtime.Payload(reply); err == nil {
		_ = json.Unmarshal(payload, &body) // A proxy's page has no code.
	}
	e := &Error{Method: method, ID: id, Status: reply.StatusCode}
	var messages []string
	for _, part := range append([]errorBody{body.Error}, body.Error.Details...) {
		if part.Code != "" && !slices.Contains(e.Codes, part.Code) {
			e.Codes = append(e.Codes, part.Code)
		}
		if !slices.Contains(messages, part.Message) {
			messages = append(messages, part.Message)
		}
	}
	if len(e.Codes) == 0 && body.Status != "" {
		e.Codes = []string{body.Status}
	}
	e.Message = strings.Join(strings.Fields(fleeting.ReplaceAllString(strings.Join(messages, " "), "...")), " ")
	if runes := []rune(e.Message); len(runes) > longest {
		e.Message = string(runes[:longest]) + "..."
	}
	return e
}
