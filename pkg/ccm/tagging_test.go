package ccm_test

import (
	"context"
	"errors"
	"maps"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/client-go/informers"
	upstream "k8s.io/cloud-provider"

	clt "github.com/tropopause/tropopause/internal/cloudlooptest"
	"github.com/tropopause/tropopause/internal/looptest"
	"github.com/tropopause/tropopause/pkg/ccm"
)

// The tagging loop's tests are here to share this package's API server.

const (
	markerLabel = "example.com/tagged"
	// prodMarker is what the official AWS manager writes for the tags of taggingArgs.
	prodMarker = "981a1efd09b0732c5085e6df56d38e94"
)

func taggingArgs() []string { return []string{"--tags=team=a,env=prod", "--resources=instance"} }

// tagger counts calls such as "tag a", and fails those that it is told to.
type tagger struct {
	mu     sync.Mutex
	calls  map[string]int
	faults map[string]error
}

func newTagger() *tagger { return &tagger{calls: map[string]int{}, faults: map[string]error{}} }

func (f *tagger) wrap(p clt.Provider) upstream.Interface {
	return struct {
		clt.Provider
		*tagger
	}{p, f}
}

func (f *tagger) TaggedLabel() string { return markerLabel }

func (f *tagger) TagInstance(_ context.Context, node *v1.Node, tags map[string]string) error {
	return f.call("tag "+node.Name, tags)
}

func (f *tagger) UntagInstance(_ context.Context, node *v1.Node, tags map[string]string) error {
	return f.call("untag "+node.Name, tags)
}

// SetInformers makes the Node called old an hour old, which the API server would not.
func (f *tagger) SetInformers(factory informers.SharedInformerFactory) {
	_ = factory.Core().V1().Nodes().Informer().SetTransform(func(object any) (any, error) { // It has not started.
		if node := object.(*v1.Node); node.Name == "old" {
			node.CreationTimestamp.Time = time.Now().Add(-time.Hour)
		}
		return object, nil
	})
}

func (f *tagger) call(call string, tags map[string]string) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.calls[call]++
	return errors.Join(f.faults[call], clt.Same(tags, map[string]string{"env": "prod", "team": "a"}))
}

func (f *tagger) fail(call string, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.faults[call] = err
}

func (f *tagger) made() map[string]int {
	f.mu.Lock()
	defer f.mu.Unlock()
	return maps.Clone(f.calls)
}

func (f *tagger) madeAtLeast(call string, count int) func() error {
	return func() error { return clt.Same(min(f.made()[call], count), count) }
}

func hasMarker(s *clt.Scene, name, want string) func() error {
	return func() error { return clt.Same(s.Node(name).Labels[markerLabel], want) }
}

func taggingScene(t *testing.T) (*clt.Scene, *tagger) {
	s, f := clt.New(t), newTagger()
	s.Wrap = f.wrap
	return s, f
}

func TestInstancesAreTaggedOnceAndUntaggedOnlyIfMarked(t *testing.T) {
	s, f := taggingScene(t)
	f.fail("tag serverless", upstream.NotImplemented)
	s.AddNode("serverless")
	s.AddNode("adopted", clt.WithLabel(markerLabel, prodMarker))
	s.AddNode("outdated", clt.WithLabel(markerLabel, "other-tags"))
	s.Register("foreign", clt.WithProviderID("gce://project/zone/foreign"), clt.WithLabel(markerLabel, prodMarker))
	s.Register("foreign-unmarked", clt.WithProviderID("gce://project/zone/foreign-unmarked"))
	s.AddNode("new", clt.Uninitialized)
	p := s.Run("cloud-node,tagging", taggingArgs()...)
	for _, name := range []string{"outdated", "new"} {
		s.Eventually(name+" is marked", hasMarker(s, name, prodMarker))
	}
	s.Check(errors.Join(hasMarker(s, "serverless", "")(), clt.Same(f.made(), map[string]int{"tag serverless": 1, "tag outdated": 1, "tag new": 1})))

	p = p.AssertAtRest(0)
	for _, name := range []string{"serverless", "foreign", "adopted"} {
		s.DeleteNode(name)
	}
	s.Eventually("the marked Node's instance is untagged", f.madeAtLeast("untag adopted", 1))
	p.Settle()
	s.Check(clt.Same(f.made(), map[string]int{"tag serverless": 2, "tag outdated": 1, "tag new": 1, "untag adopted": 1}))
}

func TestTaggingThatWasNotRecordedIsRepeatedAfterARestart(t *testing.T) {
	s, f := taggingScene(t)
	s.AddNode("a")
	p := s.Launch(s.Command, func(r looptest.Request) int {
		if r.Verb == "patch" {
			return http.StatusBadGateway
		}
		return 0
	}, s.Args("tagging", taggingArgs()...)...)
	s.AssertEvent("a", "TagInstanceFailed", "setting the label")
	p.Stop()
	calls := f.made()["tag a"]
	s.Run("tagging", taggingArgs()...)
	s.Eventually("it is marked", hasMarker(s, "a", prodMarker))
	s.Check(clt.Same(f.made()["tag a"], calls+1))
}

func TestANodeThatGoesJustBeforeItIsMarkedIsUntagged(t *testing.T) {
	s, f := taggingScene(t)
	s.AddNode("a")
	deleted := make(chan struct{})
	s.Launch(s.Command, func(r looptest.Request) int {
		if r.Verb == "patch" {
			select {
			case <-deleted:
			case <-t.Context().Done():
			}
		}
		return 0
	}, s.Args("tagging", taggingArgs()...)...)
	s.Eventually("the instance is tagged", f.madeAtLeast("tag a", 1))
	s.DeleteNode("a")
	close(deleted)
	s.Eventually("the instance is untagged", f.madeAtLeast("untag a", 1))
}

func TestOnlyANewNodeWaitsForAnUnknownInstance(t *testing.T) {
	s, f := taggingScene(t)
	p := s.Run("tagging", append(taggingArgs(), "--cloud-sweep-period=10ms")...)
	for _, name := range []string{"old", "young"} {
		f.fail("tag "+name, upstream.InstanceNotFound)
		s.AddNode(name)
	}
	s.AssertEvent("old", "TagInstanceFailed", "left untagged")
	s.Eventually("the new Node is tried", f.madeAtLeast("tag young", 1))
	f.fail("tag young", nil)
	s.Eventually("the new Node is marked", hasMarker(s, "young", prodMarker))
	p.Settle()
	s.Check(errors.Join(hasMarker(s, "old", "")(), clt.Same(f.made()["tag old"], 1), clt.Same(s.Events("young"), nil)))
}

func TestTaggingOutlastsFailuresAndUntaggingGivesUp(t *testing.T) {
	s, f := taggingScene(t)
	f.fail("tag a", errors.New("denied"))
	f.fail("untag a", errors.New("denied"))
	instance := s.AddNode("a")
	p := s.Run("tagging", append(taggingArgs(), "--cloud-sweep-period=10ms")...)
	s.Eventually("it goes on trying", f.madeAtLeast("tag a", 12))
	s.AssertEvent("a", "TagInstanceFailed", "denied")
	s.Check(hasMarker(s, "a", "")())
	f.fail("tag a", nil)
	s.Eventually("it is marked", hasMarker(s, "a", prodMarker))

	s.DeleteNode("a")
	s.AssertEvent("a", "UntagInstanceFailed", "by hand", "denied")
	p.Settle()
	const metric = "cloudprovider_aws_tagging_controller_work_item_errors_total"
	s.Check(errors.Join(clt.Same(f.made()["untag a"], 10),
		clt.Same(s.Metric(p, metric+`{error_type="errors_after_retries_exhausted",instance_id="`+instance.ID+`"}`), 2)))
}

func TestANodeThatComesBackKeepsItsTags(t *testing.T) {
	s, f := taggingScene(t)
	f.fail("untag a", errors.New("no answer"))
	instance := s.AddNode("a", clt.WithLabel(markerLabel, prodMarker))
	p := s.Run("tagging", taggingArgs()...)
	s.DeleteNode("a")
	s.Eventually("the untagging has begun", f.madeAtLeast("untag a", 1))
	s.Register("a", clt.WithProviderID(clt.ProviderID(instance)), clt.WithLabel(markerLabel, prodMarker))
	s.Eventually("the tags are set again", f.madeAtLeast("tag a", 1))
	s.Eventually("no retry is left", func() error { return clt.Same(looptest.Must(p.Loops())(t)[0].Workers[0].Unsettled, nil) })
}

func TestTheRateLimitHoldsTaggingBackAfterItsBurst(t *testing.T) {
	s, f := taggingScene(t)
	for _, name := range []string{"a", "b", "c"} {
		s.AddNode(name)
	}
	p := s.Run("tagging", append(taggingArgs(), "--tagging-controller-rate-limit=0.001", "--tagging-controller-burst-limit=1", "--tagging-controller-enable-batching")...)
	s.Eventually("one is done and two wait", func() error {
		worker := looptest.Must(p.Loops())(t)[0].Workers[0]
		return clt.Same([]int{worker.Finished, len(worker.InFlight), len(f.made())}, []int{1, 2, 1})
	})
}

func TestTaggingIsSkippedForAProviderWithoutTags(t *testing.T) {
	s := clt.New(t)
	s.Check(clt.Same(loopStates(t, s.Run("tagging", taggingArgs()...)), []string{"tagging-controller skipped"}))
}

func TestBadTaggingFlagsNameTheFlagAndTheFix(t *testing.T) {
	for args, want := range map[string]string{
		"--resources=instance":               "--tags is required by the tagging controller: give it as --tags=env=prod,team=a",
		"--tags=env":                         `"--tags" flag: env must be formatted as key=value`,
		"--tags=a=b,=c":                      `--tags has the value "c" with no key: write each tag as KEY=VALUE`,
		"--tags=a=b":                         "--resources is required by the tagging controller: give --resources=instance",
		"--resources=volume":                 `--resources "volume" cannot be tagged: give --resources=instance`,
		"--tagging-controller-rate-limit=-1": "--tagging-controller-rate-limit is -1: give a positive number",
	} {
		if got := checkConfig(t, ccm.Provider{Name: "aws"}, "", "--controllers=tagging", args); got.Code != 1 || !strings.Contains(got.Err, want) {
			t.Errorf("%s gives %+v, want %q", args, got, want)
		}
	}
}
