package instances

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/cloud-provider/api"

	"github.com/tropopause/tropopause/internal/coalesce"
	"github.com/tropopause/tropopause/internal/looptest"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/account"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/awstest"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/config"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/iam"
)

const (
	unknownID = "i-0123456789abcdef0"

	describeInstances = "DescribeInstances"
	describeTopology  = "DescribeInstanceTopology"
)

// scene is an account, and a way to stand in for its replies where moto has none to give.
type scene struct {
	*awstest.Cloud
	t *testing.T

	mu     sync.Mutex
	sent   []url.Values
	stands map[string]standIn
}

// standIn may block. It returns the content of a reply, an errorCode, or forward.
type standIn func(request *http.Request, params url.Values) string

const forward = "forward"

func errorCode(code string) string {
	return "<Errors><Error><Code>" + code + "</Code><Message>refused</Message></Error></Errors>"
}

func newScene(t *testing.T, loops ...iam.Loop) *scene {
	return &scene{Cloud: awstest.New(t, append(loops, iam.Node)...), t: t}
}

func (s *scene) answer(action string, with standIn) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.stands == nil {
		s.stands = map[string]standIn{}
	}
	s.stands[action] = with
}

func always(content string) standIn { return func(*http.Request, url.Values) string { return content } }

// hold stops calls until release, and then answers them with next.
func (s *scene) hold(action string, next standIn) (release func()) {
	open := make(chan struct{})
	s.answer(action, func(request *http.Request, params url.Values) string {
		select {
		case <-open:
		case <-request.Context().Done():
		}
		return next(request, params)
	})
	return sync.OnceFunc(func() { close(open) })
}

// Do makes the scene the SDK's HTTP client.
func (s *scene) Do(request *http.Request) (*http.Response, error) {
	body, err := io.ReadAll(request.Body)
	if err != nil {
		return nil, err
	}
	request.Body = io.NopCloser(bytes.NewReader(body))
	params, err := url.ParseQuery(string(body))
	if err != nil {
		return nil, err
	}
	s.mu.Lock()
	s.sent = append(s.sent, params)
	stand := s.stands[params.Get("Action")]
	s.mu.Unlock()

	content := forward
	if stand != nil {
		content = stand(request, params)
	}
	if content == forward {
		return s.HTTPClient().Do(request)
	}
	status := http.StatusOK
	if strings.HasPrefix(content, "<Errors>") {
		status = http.StatusBadRequest
	}
	reply := io.NopCloser(strings.NewReader("<Response>" + content + "</Response>"))
	return &http.Response{StatusCode: status, Header: http.Header{}, Body: reply, ContentLength: -1, Request: request}, request.Context().Err()
}

// count is of the calls with this action, or of all for an empty one.
func (s *scene) count(action string) (n int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, params := range s.sent {
		if action == "" || params.Get("Action") == action {
			n++
		}
	}
	return n
}

func (s *scene) expectCalls(action string, want int) {
	s.t.Helper()
	if got := s.count(action); got != want {
		s.t.Errorf("%d %s calls, want %d", got, action, want)
	}
}

// connect is as a newly started manager, whose cache has these Nodes.
func (s *scene) connect(cached []*v1.Node, lines ...string) *Nodes {
	s.t.Helper()
	settings, _, err := config.Parse(strings.NewReader(s.Config(lines...)))
	check(s.t, err)
	a := looptest.Must(account.Connect(s.t.Context(), settings, account.Options{HTTPClient: s}))(s.t)
	n := NewNodes(a, NewDirectory(a), settings)
	store := cache.NewIndexer(cache.MetaNamespaceKeyFunc, nil)
	for _, node := range cached {
		check(s.t, store.Add(node))
	}
	n.WatchNodes(corelisters.NewNodeLister(store), func() bool { return true })
	return n
}

func (s *scene) terminate(id string) {
	s.t.Helper()
	looptest.Must(s.EC2.TerminateInstances(s.t.Context(), &ec2.TerminateInstancesInput{InstanceIds: []string{id}}))(s.t)
}

func (s *scene) stop(id string) {
	s.t.Helper()
	looptest.Must(s.EC2.StopInstances(s.t.Context(), &ec2.StopInstancesInput{InstanceIds: []string{id}}))(s.t)
}

// launchTwins makes two instances of the cluster with one private DNS name, in two VPCs.
func (s *scene) launchTwins() (first, second awstest.Instance) {
	s.t.Helper()
	ctx := s.t.Context()
	first = s.Launch(1)[0]
	vpc := looptest.Must(s.EC2.CreateVpc(ctx, &ec2.CreateVpcInput{CidrBlock: new("10.0.0.0/16")}))(s.t).Vpc
	subnet := looptest.Must(s.EC2.CreateSubnet(ctx, &ec2.CreateSubnetInput{VpcId: vpc.VpcId, CidrBlock: vpc.CidrBlock}))(s.t).Subnet
	return first, s.Launch(1, func(in *ec2.RunInstancesInput) {
		in.SubnetId, in.SecurityGroupIds, in.PrivateIpAddress = subnet.SubnetId, nil, &first.PrivateIP
	})[0]
}

func withTags(tags account.Tags) func(*ec2.RunInstancesInput) {
	return func(in *ec2.RunInstancesInput) {
		in.TagSpecifications = []ec2types.TagSpecification{{ResourceType: ec2types.ResourceTypeInstance, Tags: tags.EC2()}}
	}
}

func untagged(in *ec2.RunInstancesInput) { in.TagSpecifications = nil }

func ofType(name string) func(*ec2.RunInstancesInput) {
	return func(in *ec2.RunInstancesInput) { in.InstanceType = ec2types.InstanceType(name) }
}

func node(name, providerID string) *v1.Node {
	return &v1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: v1.NodeSpec{ProviderID: providerID}}
}

func waiting(node *v1.Node) *v1.Node {
	node.Spec.Taints = []v1.Taint{{Key: api.TaintExternalCloudProvider, Value: "true", Effect: v1.TaintEffectNoSchedule}}
	return node
}

func numbered(count int) (ids []string) {
	for i := range count {
		ids = append(ids, fmt.Sprintf("i-%017x", i))
	}
	return ids
}

// values returns those of a list parameter, such as InstanceId.
func values(params url.Values, name string) (list []string) {
	for i := 1; params.Has(fmt.Sprint(name, ".", i)); i++ {
		list = append(list, params.Get(fmt.Sprint(name, ".", i)))
	}
	return list
}

func reservation(instances ...string) string {
	return "<reservationSet><item><instancesSet><item>" + strings.Join(instances, "</item><item>") + "</item></instancesSet></item></reservationSet>"
}

// everyIDExists spares a test from launching a thousand instances.
func everyIDExists(_ *http.Request, params url.Values) string {
	var instances []string
	for _, id := range values(params, "Filter.1.Value") {
		instances = append(instances, "<instanceId>"+id+"</instanceId>")
	}
	if len(instances) > account.MaxFilterValues {
		return errorCode("FilterLimitExceeded")
	}
	return reservation(instances...)
}

// together makes the first call, and all the others while its request is held.
func together[Q, A any](s *scene, m *coalesce.Merger[Q, A], action string, next standIn, count int, call func(i int) error) []error {
	s.t.Helper()
	release, before := s.hold(action, next), s.count(action)
	defer release()
	errs := make([]error, count)
	var group sync.WaitGroup
	for i := range count {
		group.Go(func() { errs[i] = call(i) })
		if i == 0 {
			until(s.t, func() bool { return s.count(action) > before })
		}
	}
	until(s.t, func() bool { return len(m.Waiting()) == count-1 })
	release()
	group.Wait()
	return errs
}

func until(t *testing.T, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !done(); <-time.After(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("the condition never held")
		}
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func same[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

func failsWith(t *testing.T, err error, pattern string) {
	t.Helper()
	if err == nil || !regexp.MustCompile(pattern).MatchString(err.Error()) {
		t.Errorf("the error is %v, want one like %q", err, pattern)
	}
}
