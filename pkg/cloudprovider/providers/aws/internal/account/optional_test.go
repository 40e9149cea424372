package account_test

import (
	"context"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/account"
)

const extra = "ec2:DescribeInstances"

func (s *scene) optional(a *account.Account, action string) error {
	return a.Optional(s.ctx, action, func(ctx context.Context) error { return describe(ctx, a) })
}

func TestAnExtraIsOffForAWhileAndComesBack(t *testing.T) {
	coded := func(status int, code string) func(request) *reply {
		return func(r request) *reply { return refusal(r, status, code, "") }
	}
	crash := func(request) *reply { return &reply{status: http.StatusInternalServerError, body: crashPage} }
	for name, c := range map[string]struct {
		answer func(request) *reply
		text   string
		// requests are those of an hour, with a call every 10 s.
		requests int
	}{
		"denied":            {coded(403, "UnauthorizedOperation"), "the IAM action " + extra + " is not allowed", 12},
		"unknown":           {coded(400, "InvalidAction"), "the IAM action " + extra + " is not available", 12},
		"not in the region": {coded(400, "UnsupportedOperation"), "the IAM action " + extra + " is not available", 12},
		"crashing":          {crash, "the IAM action " + extra + " is not available", 15},
	} {
		t.Run(name, func(t *testing.T) {
			play(t, func(s *scene) {
				a := s.connect(complete)
				s.answer = c.answer
				for range 360 {
					if err := s.optional(a, extra); !account.Off(err) || err.Error() != c.text {
						s.Fatalf("got %v, want %q", err, c.text)
					}
					time.Sleep(10 * time.Second)
				}
				if requests, logged := len(s.take()), strings.Count(s.log.String(), "Doing without"); requests != c.requests || logged != 1 {
					s.Errorf("%d requests and %d log lines, want %d and 1", requests, logged, c.requests)
				}
				s.answer = nil
				time.Sleep(5 * time.Minute)
				if err := s.optional(a, extra); err != nil {
					s.Errorf("still off: %v", err)
				}
			})
		})
	}
}

func TestPassingTroubleCostsAnExtraLittle(t *testing.T) {
	play(t, func(s *scene) {
		a := s.connect(complete)
		for code, status := range map[string]int{"InternalError": 500, "Unavailable": 503, "RequestLimitExceeded": 503, "AuthFailure": 401} {
			s.answer = func(r request) *reply { return refusal(r, status, code, "") }
			if err := s.optional(a, extra); account.Off(err) || !account.Is(err, code) || len(s.take()) != 1 {
				s.Errorf("%s gave %v, or was retried", code, err)
			}
		}

		// A success in between starts the pauses afresh.
		for range 3 {
			s.answer = func(request) *reply { return &reply{status: http.StatusInternalServerError} }
			if err := s.optional(a, extra); !account.Off(err) || account.Denied(err) {
				s.Errorf("a bare 500 gave %v", err)
			}
			s.answer = nil
			if err := s.optional(a, "ec2:Another"); err != nil {
				s.Errorf("another extra is off too: %v", err)
			}
			time.Sleep(20 * time.Second)
			if err := s.optional(a, extra); err != nil {
				s.Errorf("still off: %v", err)
			}
		}
	})
}

func TestOneUnsupportedResourceTurnsNoWriteOff(t *testing.T) {
	play(t, func(s *scene) {
		s.answer = func(r request) *reply { return refusal(r, http.StatusBadRequest, "UnsupportedOperation", "") }
		if err := s.optional(s.connect(complete), "ec2:ModifyNetworkInterfaceAttribute"); err == nil || account.Off(err) {
			s.Errorf("got %v", err)
		}
	})
}
