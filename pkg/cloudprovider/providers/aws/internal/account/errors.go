package account

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws/retry"
	"github.com/aws/aws-sdk-go-v2/credentials/processcreds"
	"github.com/aws/smithy-go"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"github.com/tropopause/tropopause/pkg/cloudprovider"
)

// Is reports whether the API answered with one of the error codes.
func Is(err error, codes ...string) bool {
	answer, ok := errors.AsType[smithy.APIError](err)
	return ok && slices.Contains(codes, answer.ErrorCode())
}

// Denied reports whether IAM forbids the call. Bad or missing credentials are no denial.
func Denied(err error) bool {
	return Is(err, "UnauthorizedOperation", "AccessDenied", "AccessDeniedException")
}

// Invalid makes an error that only a user's edit can mend. The format may use %w.
func Invalid(format string, args ...any) error {
	return fmt.Errorf("%w: %w", cloudprovider.ErrInvalidRequest, fmt.Errorf(format, args...))
}

// kind is what a failure says about making the call again.
type kind int

const (
	other kind = iota
	throttled
	exhausted
	denied
	unauthenticated
	// unimplemented means that the endpoint says it lacks the action.
	unimplemented
	// crashed is a status 500 with no error code. Emulators answer so for an action that they
	// lack, but so may a proxy in passing trouble.
	crashed
)

// failure is the SDK's error in words that are the same each time for the same cause, so
// that events merge and conditions rest.
type failure struct {
	kind kind
	// action is the one that IAM checked.
	action string
	text   string
	cause  error
}

func (f *failure) Error() string { return f.text }
func (f *failure) Unwrap() error { return f.cause }

func (f *failure) Is(target error) bool {
	return f.kind == exhausted && target == cloudprovider.ErrExhausted || f.kind == unauthenticated && target == cloudprovider.ErrCredentials
}

var (
	deniedAction = regexp.MustCompile(`not authorized to perform:? ([a-z0-9-]+:[A-Za-z0-9]+)`)
	deniedBy     = regexp.MustCompile(`(with an explicit deny in|because no) [a-zA-Z -]+?(policy|boundary)( allows)?`)
	requestID    = regexp.MustCompile(`(?i)[,;]? ?\(?request ?id: [\w-]*\)?`)
)

// translate gives the error that the loops understand for a failed call of an action.
func translate(err error, action string) error {
	f := explain(err, action)
	if f.kind == throttled {
		return &cloudprovider.ThrottledError{RetryAfter: retryAfter(err), Err: f}
	}
	return f
}

func explain(err error, action string) *failure {
	f := &failure{kind: kindOf(err), action: action, cause: err}
	code, message := answerOf(err)
	switch {
	case f.kind == denied:
		// One call can need a second action, as to tag what it creates. The rest of the
		// message differs from call to call.
		if match := deniedAction.FindStringSubmatch(message); match != nil {
			f.action = match[1]
		}
		reason := strings.TrimSpace(code + " " + deniedBy.FindString(message))
		if strings.HasSuffix(reason, " allows") {
			reason += " it"
		}
		f.text = fmt.Sprintf("the IAM action %s is not allowed (%s); grant it to the manager's role", f.action, reason)
	case f.kind == unauthenticated:
		// The message can repeat the signed request, session token and all.
		f.text = fmt.Sprintf("AWS did not accept the manager's credentials (%s); check them, and the machine's clock", code)
	case code != "" && message != "":
		f.text = code + ": " + requestID.ReplaceAllString(message, "")
	case code != "":
		f.text = code
	case statusOf(err) != 0 && statusOf(err) != http.StatusOK:
		f.text = fmt.Sprintf("the endpoint answered with HTTP status %d and no error code", statusOf(err))
	default:
		f.text = transportText(err)
	}
	return f
}

func kindOf(err error) kind {
	code, _ := answerOf(err)
	_, sdkThrottle := retry.DefaultThrottleErrorCodes[code]
	switch status := statusOf(err); {
	case sdkThrottle, status == http.StatusTooManyRequests, Is(err, "DependencyThrottle", "RequestResourceCountExceeded"):
		return throttled
	case Denied(err):
		return denied
	case Is(err, "AuthFailure", "ExpiredToken", "ExpiredTokenException", "IncompleteSignature", "InvalidAccessKeyId", "InvalidClientTokenId",
		"InvalidSignatureException", "MissingAuthenticationToken", "RequestExpired", "SignatureDoesNotMatch", "UnrecognizedClientException"):
		return unauthenticated
	case isQuota(code):
		return exhausted
	case status == http.StatusNotImplemented, Is(err, "InvalidAction", "NotImplemented", "UnknownOperationException"):
		return unimplemented
	case status == http.StatusInternalServerError && code == "":
		return crashed
	}
	return other
}

// isQuota goes by the patterns of the two APIs, which add such codes often.
func isQuota(code string) bool {
	return strings.HasSuffix(code, "LimitExceeded") && code != "FilterLimitExceeded" ||
		strings.HasPrefix(code, "TooMany") ||
		strings.HasPrefix(code, "Insufficient") && (strings.HasSuffix(code, "Capacity") || strings.HasSuffix(code, "InSubnet"))
}

// answerOf returns what the API said, without the SDK's filler for what it did not.
func answerOf(err error) (code, message string) {
	const filler = "UnknownError"
	answer, ok := errors.AsType[smithy.APIError](err)
	if !ok || answer.ErrorCode() == filler {
		return "", ""
	}
	if answer.ErrorMessage() == filler {
		return answer.ErrorCode(), ""
	}
	return answer.ErrorCode(), answer.ErrorMessage()
}

func responseOf(err error) *smithyhttp.Response {
	if reply, ok := errors.AsType[*smithyhttp.ResponseError](err); ok && reply.Response != nil && reply.Response.Response != nil {
		return reply.Response
	}
	return nil
}

// statusOf is zero if no reply came.
func statusOf(err error) int {
	if response := responseOf(err); response != nil {
		return response.StatusCode
	}
	return 0
}

func retryAfter(err error) time.Duration {
	if response := responseOf(err); response != nil {
		if seconds, err := strconv.ParseUint(response.Header.Get("Retry-After"), 10, 16); err == nil {
			return time.Duration(seconds) * time.Second
		}
	}
	return 0
}

// transportText leaves out the count of attempts, the request's ID and the local port.
func transportText(err error) string {
	if missing, ok := errors.AsType[*credentialsError](err); ok {
		return missing.text
	}
	if _, ok := errors.AsType[*processcreds.ProviderError](err); ok {
		// Its text can hold all that the program printed.
		return "the credential_process failed, or printed something other than credentials: run it by hand"
	}
	if reply, ok := errors.AsType[*smithyhttp.ResponseError](err); ok && reply.Err != nil {
		err = reply.Err
	}
	text := err.Error()
	if lookup, ok := errors.AsType[*net.DNSError](err); ok {
		reason := lookup.Err[strings.LastIndex(lookup.Err, ": ")+1:]
		return fmt.Sprintf("looking up %s: %s", lookup.Name, strings.TrimSpace(reason))
	}
	if op, ok := errors.AsType[*net.OpError](err); ok && op.Err != nil {
		text = strings.Replace(text, op.Error(), op.Op+": "+op.Err.Error(), 1)
	}
	return requestID.ReplaceAllString(text, "")
}
