package instances

import (
	"errors"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"testing"
	"time"

	"github.com/tropopause/tropopause/internal/looptest"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/account"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/awstest"
)

func TestOneUnknownIDDoesNotFailALookupOfManyPages(t *testing.T) {
	s := newScene(t)
	var ids []string
	for range 3 {
		ids = append(ids, s.Launch(1)[0].ID)
	}
	s.PageSize(1)
	d := s.connect(nil).directory
	found := looptest.Must(d.Get(t.Context(), 0, append([]string{unknownID, ids[0]}, ids...)...))(t)
	same(t, "ids", slices.Sorted(maps.Keys(found)), distinct(ids))
	s.expectCalls(describeInstances, 3)
	got := found[ids[0]]
	same(t, "the instance", []any{got.Zone, got.State, got.Groups, got.SourceDestCheck, len(got.Interfaces), got.VPC},
		[]any{s.Zones[0], "running", []string{s.NodeGroup}, true, 1, s.VPC})

	// A part of the answer would pass for the whole.
	s.answer(describeInstances, func(_ *http.Request, params url.Values) string {
		if params.Has("NextToken") {
			return ""
		}
		return forward
	})
	if found, err := d.Get(t.Context(), 0, ids...); !errors.Is(err, account.ErrEmptyReply) || found != nil {
		t.Errorf("with an empty second page, got %v, %v", found, err)
	}
}

func TestNothingIsAskedWithoutAUsableID(t *testing.T) {
	s := newScene(t)
	d := s.connect(nil).directory
	for _, ids := range [][]string{nil, {""}, {"*", "i-*", "i-0?"}} {
		same(t, "found", looptest.Must(d.Get(t.Context(), 0, ids...))(t), nil)
	}
	s.expectCalls("", 0)
}

func TestPresenceIsCachedForMaxAgeAndAbsenceNever(t *testing.T) {
	s := newScene(t)
	d := s.connect(nil).directory
	s.Lag(true)
	id := s.Launch(1)[0].ID
	state := func(maxAge time.Duration) string {
		if instance := looptest.Must(d.Get(t.Context(), maxAge, id))(t)[id]; instance != nil {
			return instance.State
		}
		return "absent"
	}
	same(t, "while reads lag", state(time.Hour), "absent")
	s.Lag(false)
	same(t, "once they have caught up", state(time.Hour), "running")
	s.stop(id)
	same(t, "from the cache", state(time.Hour), "running")
	s.expectCalls("", 2)
	same(t, "read afresh", state(0), "stopped")
	s.terminate(id)
	d.Forget(id)
	same(t, "once forgotten", state(time.Hour), "terminated")
	s.answer(describeInstances, always("<reservationSet/>"))
	same(t, "once EC2 has dropped it", []string{state(0), state(time.Hour)}, []string{"absent", "absent"})
}

func TestAReadThatBeganBeforeForgetIsNotReused(t *testing.T) {
	s := newScene(t)
	d := s.connect(nil).directory
	s.answer(describeInstances, func(request *http.Request, params url.Values) string {
		d.Forget(unknownID)
		return everyIDExists(request, params)
	})
	for range 2 {
		same(t, "found", len(looptest.Must(d.Get(t.Context(), time.Hour, unknownID))(t)), 1)
	}
	s.expectCalls("", 2)
}

func TestOldEntriesLeaveTheCache(t *testing.T) {
	d := NewDirectory(nil)
	d.remember(time.Now().Add(-2*retention), []string{"i-1"}, []*Instance{{ID: "i-2"}})
	d.swept = time.Time{}
	d.remember(time.Now(), nil, []*Instance{{ID: "i-3"}})
	same(t, "the cache", slices.Sorted(maps.Keys(d.cache)), []string{"i-3"})
}

func TestManyLookupsOfManyInstancesShareFewCalls(t *testing.T) {
	ids := numbered(1000)
	for maxAge, want := range map[time.Duration]int{time.Minute: 5, 0: 10} {
		t.Run(maxAge.String(), func(t *testing.T) {
			s := newScene(t)
			d := s.connect(nil).directory
			check(t, errors.Join(together(s, &d.byID, describeInstances, everyIDExists, 200, func(i int) error {
				found, err := d.Get(t.Context(), maxAge, ids[i:]...)
				same(t, "found", len(found), len(ids)-i)
				return err
			})...))
			s.expectCalls("", want)
		})
	}
}

func TestAFailureDoesNotFanOut(t *testing.T) {
	for _, code := range []string{"RequestLimitExceeded", "InternalError"} {
		t.Run(code, func(t *testing.T) {
			s := newScene(t)
			d, ids := s.connect(nil).directory, numbered(500)
			s.Inject(func(awstest.Call) *awstest.Fault {
				return &awstest.Fault{Code: code, Status: http.StatusServiceUnavailable}
			})
			for _, err := range together(s, &d.byID, describeInstances, always(forward), len(ids), func(i int) error {
				_, err := d.Get(t.Context(), 0, ids[i])
				return err
			}) {
				if err == nil || throttled(err) != (code == "RequestLimitExceeded") {
					t.Fatalf("the error is %v", err)
				}
			}
			s.expectCalls("", 2)
		})
	}
}
