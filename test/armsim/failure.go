package armsim

import (
	"errors"
	"fmt"
	"net/http"
	"time"
)

// failure is an error as ARM words it.
type failure struct {
	status                        int
	code, detail, target, message string
	retryAfter                    time.Duration
	// guessed says that the code is not confirmed.
	guessed bool
}

func (f *failure) Error() string { return f.code + ": " + f.message }

func fail(status int, code, format string, args ...any) *failure {
	return &failure{status: status, code: code, message: fmt.Sprintf(format, args...)}
}

func invalid(code, format string, args ...any) *failure {
	return fail(http.StatusBadRequest, code, format, args...)
}

func conflict(code, format string, args ...any) *failure {
	return fail(http.StatusConflict, code, format, args...)
}

func (f *failure) unconfirmed() *failure {
	f.guessed = true
	return f
}

func (f *failure) because(detail string) *failure {
	f.detail = detail
	return f
}

func (f *failure) about(target string) *failure {
	f.target = target
	return f
}

func asFailure(err error) *failure {
	if f, ok := errors.AsType[*failure](err); ok {
		return f
	}
	return fail(http.StatusInternalServerError, "InternalServerError", "%v", err)
}

func (s *Server) errorBody(f *failure) Object {
	body := Object{"code": f.code, "message": f.message}
	switch {
	case f.guessed && s.behaviour.OtherCodes:
		body["code"] = "SomeOtherCode"
	case f.detail != "":
		body["details"] = []any{Object{"code": f.detail, "message": f.message}}
	case f.code == "NotFound":
		body["details"] = []any{}
	}
	if f.target != "" {
		body["target"] = f.target
	}
	return body
}

// missing says why there is no such resource, or returns nil if there is one.
func (s *Server) missing(id string) error {
	if _, body := s.find(id); body != nil {
		return nil
	}
	if err := s.missingAbove(id); err != nil {
		return err
	}
	switch kind := kindOf(id); {
	case kind == groupKind:
		return fail(http.StatusNotFound, "ResourceGroupNotFound", "There is no resource group '%s'.", nameOf(id))
	case id == topOf(id):
		return fail(http.StatusNotFound, "ResourceNotFound", "Resource group '%s' has no '%s/%s'.", nameOf(groupOf(id)), typeOf(id), nameOf(id))
	case kind == instanceKind && !isDecimal(nameOf(id)):
		return invalid("InvalidParameter", "An instanceId must be a number.").about("instanceId")
	case kind == instanceKind && !s.behaviour.GoneInstanceIs404:
		return invalid("InvalidParameter", "%s is not an active Virtual Machine Scale Set VM instanceId.", nameOf(id)).about("instanceIds")
	}
	return fail(http.StatusNotFound, "NotFound", "There is no resource %s.", id)
}

// missingAbove is missing for all that a resource or a collection lies in.
func (s *Server) missingAbove(id string) error {
	group, top := groupOf(id), topOf(id)
	switch {
	case group != "" && group != id && s.resources[keyOf(group)] != nil:
	case !s.hasSubscription(subscriptionOf(id)):
		return fail(http.StatusNotFound, "SubscriptionNotFound", "There is no subscription '%s'.", nameOf(subscriptionOf(id)))
	case group != "" && group != id:
		return s.missing(group)
	default:
		return nil
	}
	if top != id && s.resources[keyOf(top)] == nil {
		return fail(http.StatusNotFound, "ParentResourceNotFound", "The parent resource '%s' does not exist.", nameOf(top))
	}
	return nil
}

func (s *Server) hasSubscription(id string) bool {
	return keyOf(nameOf(id)) == keyOf(s.Subscription) || len(s.under(id, groupKind)) > 0
}
