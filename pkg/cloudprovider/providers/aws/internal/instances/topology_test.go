package instances

import (
	"errors"
	"net/http"
	"net/url"
	"slices"
	"testing"
	"time"

	"golang.org/x/time/rate"

	"github.com/tropopause/tropopause/internal/looptest"
)

const requiredType, optionalType = "p5.48xlarge", "m5.large"

// placed answers as EC2 does for types that have a topology.
func placed(_ *http.Request, params url.Values) string {
	ids := values(params, "InstanceId")
	if len(ids) > 100 || params.Has("MaxResults") {
		return errorCode("InvalidParameterCombination")
	}
	if slices.Contains(ids, unknownID) {
		return errorCode("InvalidInstanceID.NotFound")
	}
	content := "<instanceSet>"
	for _, id := range ids {
		content += "<item><instanceId>" + id + "</instanceId><networkNodeSet><item>nn-top</item><item>nn-" + id + "</item></networkNodeSet></item>"
	}
	return content + "</instanceSet>"
}

func unpaced(s *scene) *topology {
	t := s.connect(nil).topology
	t.pace.SetLimit(rate.Inf)
	return t
}

func running(id, instanceType string) *Instance {
	return &Instance{ID: id, Type: instanceType, State: "running"}
}

func TestTheTopologyIsReadInBatchesAndOnceForEachBoot(t *testing.T) {
	s := newScene(t)
	top, ids := unpaced(s), numbered(151)
	check(t, errors.Join(together(s, &top.reads, describeTopology, placed, len(ids), func(i int) error {
		return top.learn(t.Context(), running(ids[i], requiredType))
	})...))
	last := running(ids[150], requiredType)
	check(t, top.learn(t.Context(), last))
	s.expectCalls("", 3)
	labels, _ := top.known(last)
	same(t, "labels", labels, map[string]string{
		"topology.k8s.aws/network-node-layer-1": "nn-top", "topology.k8s.aws/network-node-layer-2": "nn-" + last.ID,
	})
	last.Launched = time.Now()
	check(t, top.learn(t.Context(), last))
	s.expectCalls("", 4)
}

func TestAnInstanceUnknownToTheTopologyHoldsBackNoOther(t *testing.T) {
	s := newScene(t)
	top, ids := unpaced(s), append(numbered(3), unknownID)
	for i, err := range together(s, &top.reads, describeTopology, placed, len(ids), func(i int) error {
		return top.learn(t.Context(), running(ids[i], requiredType))
	}) {
		same(t, "whether "+ids[i]+" failed", err != nil, ids[i] == unknownID)
	}
}

func TestTopologyFailuresHoldBackOnlyTheTypesThatRequireIt(t *testing.T) {
	for _, test := range []struct {
		name, reply string
		// Each is after two Nodes of the type.
		optionalCalls, requiredCalls int
		holds                        bool
	}{
		{"an empty list", "<instanceSet/>", 1, 2, false},
		{"denied", errorCode("UnauthorizedOperation"), 1, 0, false},
		{"unsupported", errorCode("UnsupportedOperation"), 1, 0, false},
		{"throttled", errorCode("RequestLimitExceeded"), 1, 2, true},
		{"failing", errorCode("InternalError"), 1, 2, true},
		{"no content", "", 1, 2, true},
	} {
		t.Run(test.name, func(t *testing.T) {
			s := newScene(t)
			top, ids := unpaced(s), numbered(4)
			s.answer(describeTopology, always(test.reply))
			for _, id := range ids[:2] {
				check(t, top.learn(t.Context(), running(id, optionalType)))
			}
			s.expectCalls("", test.optionalCalls)
			for _, id := range ids[2:] {
				err := top.learn(t.Context(), running(id, requiredType))
				_, settled := top.known(running(id, requiredType))
				if (err != nil) != test.holds || settled == test.holds || throttled(err) {
					t.Errorf("settled is %v, and the error %v", settled, err)
				}
			}
			s.expectCalls("", test.optionalCalls+test.requiredCalls)
		})
	}
}

func TestListsServeTheTopologyAndNeverAskForIt(t *testing.T) {
	s := newScene(t)
	instance, n := s.Launch(1, ofType(requiredType))[0], s.connect(nil)
	s.answer(describeTopology, placed)
	same(t, "incomplete at first", looptest.Must(n.ListInstances(t.Context()))(t)[0].Incomplete, true)
	want := looptest.Must(n.InstanceMetadata(t.Context(), waiting(instance.Node())))(t).AdditionalLabels
	same(t, "how many labels", len(want), 3)
	s.expectCalls(describeInstances, 1)
	later := waiting(node(instance.PrivateDNSName, ""))
	later.CreationTimestamp.Time = time.Now()
	looptest.Must(n.InstanceMetadata(t.Context(), later))(t)
	// That list may have shown an earlier instance of the name.
	s.expectCalls(describeInstances, 2)
	entry := looptest.Must(n.ListInstances(t.Context()))(t)[0]
	same(t, "the entry", []any{entry.AdditionalLabels, entry.Incomplete}, []any{want, false})
	s.expectCalls(describeTopology, 1)
}
