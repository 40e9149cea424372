package instances

import (
	"errors"
	"net/http"
	"net/url"
	"slices"
	"testing"

	upstream "k8s.io/cloud-provider"

	"github.com/tropopause/tropopause/internal/looptest"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/account"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/awstest"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/iam"
)

func TestTaggingIsMergedAndOneUnknownIDFailsNoOther(t *testing.T) {
	s := newScene(t, iam.Tagging)
	n := s.connect(nil)
	var ids []string
	for _, instance := range s.Launch(8) {
		ids = append(ids, instance.ID)
	}
	// moto tags an instance that does not exist.
	refuseUnknown := func(_ *http.Request, params url.Values) string {
		if slices.Contains(values(params, "ResourceId"), unknownID) {
			return errorCode("InvalidInstanceID.NotFound")
		}
		return forward
	}
	tagAll := func(ids []string, value func(i int) string) []error {
		return together(s, &n.tagging, "CreateTags", refuseUnknown, len(ids), func(i int) error {
			return n.TagInstance(t.Context(), node("a", ids[i]), map[string]string{"team": value(i)})
		})
	}
	expectTags := func(value func(i int) string) {
		found := looptest.Must(n.directory.Get(t.Context(), retention, ids...))(t)
		for i, id := range ids {
			same(t, "the tag of "+id, found[id].Tags["team"], value(i))
		}
	}
	alternating := func(i int) string { return []string{"a", "b"}[i%2] }
	check(t, errors.Join(tagAll(ids, alternating)...))
	s.expectCalls("CreateTags", 3)
	expectTags(alternating)

	constant := func(int) string { return "c" }
	errs := tagAll(append(ids, unknownID), constant)
	check(t, errors.Join(errs[:len(ids)]...))
	same(t, "whether the unknown one is not found", errors.Is(errs[len(ids)], upstream.InstanceNotFound), true)
	// One alone, then eight, and two for each halving.
	s.expectCalls("CreateTags", 3+1+1+2*3)
	expectTags(constant)

	s.Inject(func(awstest.Call) *awstest.Fault {
		return &awstest.Fault{Code: "RequestLimitExceeded", Status: http.StatusServiceUnavailable}
	})
	for _, err := range tagAll(ids, alternating) {
		same(t, "throttled", throttled(err), true)
	}
	s.expectCalls("CreateTags", 11+2)
}

func TestUntaggingRemovesOnlyWhatStillMatches(t *testing.T) {
	s := newScene(t, iam.Tagging)
	instance, n := s.Launch(1, withTags(account.Tags{"a": "1", "b": "edited", "c": "3"}))[0], s.connect(nil)
	check(t, n.UntagInstance(t.Context(), instance.Node(), map[string]string{"a": "1", "b": "2"}))
	same(t, "tags", looptest.Must(n.directory.Get(t.Context(), 0, instance.ID))(t)[instance.ID].Tags, account.Tags{"b": "edited", "c": "3"})

	tags, fargate := map[string]string{"c": "3"}, node("a", "aws:///a/fargate-10.0.0.5")
	skipped := func(err error) {
		t.Helper()
		if !errors.Is(err, upstream.NotImplemented) {
			t.Errorf("the error is %v, want NotImplemented", err)
		}
	}
	skipped(n.TagInstance(t.Context(), fargate, tags))
	skipped(n.UntagInstance(t.Context(), fargate, tags))
	skipped(n.UntagInstance(t.Context(), node(instance.ID, ""), tags))
	check(t, n.UntagInstance(t.Context(), instance.Node(), nil))
	s.expectCalls("DeleteTags", 1)

	s.answer("DeleteTags", always(errorCode("InvalidInstanceID.NotFound")))
	check(t, n.UntagInstance(t.Context(), node("gone", unknownID), tags))
	s.answer("DeleteTags", nil)
	s.AllowOnly(iam.Official())
	for range 2 {
		skipped(n.UntagInstance(t.Context(), instance.Node(), tags))
	}
	s.expectCalls("DeleteTags", 3)
	check(t, n.TagInstance(t.Context(), instance.Node(), tags))
}
