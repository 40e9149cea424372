package ebs

import (
	"errors"
	"io"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/cloud-provider/api"
	"k8s.io/klog/v2"

	"github.com/tropopause/tropopause/pkg/cloudprovider"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/account"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/awstest"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/config"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/iam"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/instances"
)

func TestMain(m *testing.M) { awstest.Main(m) }

// rig is a manager's disks, on a clock that moves only when told.
type rig struct {
	*awstest.Cloud
	t     *testing.T
	disks *Disks
	clock atomic.Int64
	// edit, if set, changes each reply, to show the states that moto passes over.
	edit atomic.Pointer[func(string) string]
}

func newRig(t *testing.T) *rig { return rigOn(t, awstest.New(t, iam.Volume)) }

func rigOn(t *testing.T, cloud *awstest.Cloud) *rig {
	r := &rig{Cloud: cloud, t: t}
	r.restart()
	return r
}

func (r *rig) restart() { r.disks = r.connect("uid-1") }

// connect starts a manager of the cluster with this UID.
func (r *rig) connect(clusterUID string) *Disks {
	settings, _, err := config.Parse(strings.NewReader(r.Config()))
	succeeds(r.t, err)
	a := must(account.Connect(klog.NewContext(r.t.Context(), klog.Logger{}), settings, account.Options{HTTPClient: r}))(r.t)
	a.Cluster.UID = clusterUID
	d := New(a, instances.NewDirectory(a))
	d.now = func() time.Time { return time.Unix(1e9, r.clock.Load()) }
	return d
}

func (r *rig) Do(request *http.Request) (*http.Response, error) {
	response, err := r.HTTPClient().Do(request)
	edit := r.edit.Load()
	if err != nil || edit == nil {
		return response, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	edited := *response
	edited.Body, edited.ContentLength = io.NopCloser(strings.NewReader((*edit)(string(body)))), -1
	return &edited, err
}

// show replaces what matches in every reply, until showTruth.
func (r *rig) show(pattern, replacement string) {
	matches := regexp.MustCompile("(?s)" + pattern)
	r.edit.Store(new(func(body string) string { return matches.ReplaceAllString(body, replacement) }))
}

func (r *rig) showTruth() { r.edit.Store(nil) }

func (r *rig) pass(d time.Duration) { r.clock.Add(int64(d)) }

// refuse answers every call of an action with an error code.
func (r *rig) refuse(action, code string) {
	r.Inject(func(call awstest.Call) *awstest.Fault {
		if call.Action == action {
			return &awstest.Fault{Code: code}
		}
		return nil
	})
}

// await repeats a call while it says that work is under way.
func (r *rig) await(call func() error) error {
	r.t.Helper()
	for range 10 {
		if err := call(); !inProgress(err) {
			return err
		}
		r.pass(readLag / 2)
	}
	r.t.Fatalf("it never ends: %v", call())
	return nil
}

func claim(name string, parameters ...string) cloudprovider.VolumeRequest {
	request := cloudprovider.VolumeRequest{
		Name: "pvc-" + name, Claim: types.NamespacedName{Namespace: "shop", Name: name}, ClaimUID: types.UID(name),
		Bytes: 10 * gib, AccessModes: []v1.PersistentVolumeAccessMode{v1.ReadWriteOnce}, Zones: []string{"a"}, Parameters: map[string]string{},
	}
	for _, parameter := range parameters {
		key, value, _ := strings.Cut(parameter, ": ")
		request.Parameters[key] = value
	}
	return request
}

func (r *rig) claim(name string, parameters ...string) cloudprovider.VolumeRequest {
	request := claim(name, parameters...)
	request.Zones = r.Zones[:1]
	return request
}

func (r *rig) create(request cloudprovider.VolumeRequest) error {
	return errOf(r.disks.CreateVolume(r.t.Context(), "", request))
}

// made returns the id of a new disk.
func (r *rig) made(name string, parameters ...string) string {
	r.t.Helper()
	return must(r.disks.CreateVolume(r.t.Context(), "", r.claim(name, parameters...)))(r.t).ID
}

// madeByAdmin returns the id of a disk that has just these tags.
func (r *rig) madeByAdmin(tags account.Tags) string {
	input := &ec2.CreateVolumeInput{AvailabilityZone: &r.Zones[0], Size: number(10)}
	if len(tags) > 0 {
		input.TagSpecifications = []ec2types.TagSpecification{{ResourceType: ec2types.ResourceTypeVolume, Tags: tags.EC2()}}
	}
	return *must(r.EC2.CreateVolume(r.t.Context(), input))(r.t).VolumeId
}

func (r *rig) attach(id string, to awstest.Instance) (device string, err error) {
	found, err := r.disks.AttachVolume(r.t.Context(), cloudprovider.VolumeAttachment{VolumeID: id, ProviderID: to.ProviderID})
	return found["devicePath"], err
}

func (r *rig) detach(id string, from awstest.Instance) error {
	return r.disks.DetachVolume(r.t.Context(), cloudprovider.VolumeAttachment{VolumeID: id, ProviderID: from.ProviderID})
}

func (r *rig) expand(id string, size int64) error {
	bytes, err := r.disks.ExpandVolume(r.t.Context(), "", cloudprovider.VolumeExpansion{VolumeID: id, Bytes: size * gib})
	if err == nil && bytes != int64(*r.volume(id).Size)*gib {
		r.t.Errorf("the disk is said to have %d bytes, but has %d GiB", bytes, *r.volume(id).Size)
	}
	return err
}

func (r *rig) delete(id string) error { return r.disks.DeleteVolume(r.t.Context(), "", id) }

// volumes are the truth about all that the driver made.
func (r *rig) volumes() []ec2types.Volume {
	input := &ec2.DescribeVolumesInput{Filters: []ec2types.Filter{account.Filter("tag-key", "tropopause.dev/driver")}}
	return must(r.EC2.DescribeVolumes(r.t.Context(), input))(r.t).Volumes
}

func (r *rig) volume(id string) ec2types.Volume {
	r.t.Helper()
	return must(r.EC2.DescribeVolumes(r.t.Context(), &ec2.DescribeVolumesInput{VolumeIds: []string{id}}))(r.t).Volumes[0]
}

// holder is the instance that has a disk, if any.
func (r *rig) holder(id string) string {
	r.t.Helper()
	for _, a := range r.volume(id).Attachments {
		return *a.InstanceId
	}
	return ""
}

// writes checks which changes were asked for since the last check.
func (r *rig) writes(want ...string) []awstest.Call {
	r.t.Helper()
	calls := slices.DeleteFunc(r.TakeCalls(), func(call awstest.Call) bool { return !call.Mutates() })
	equal(r.t, "writes", want, awstest.Actions(calls))
	return calls
}

func inProgress(err error) bool {
	_, ok := errors.AsType[*api.RetryError](err)
	return ok
}

// The ways in which a call can end, as the loop tells them apart.
const (
	waits   = "in progress"
	invalid = "invalid"
	noRoom  = "exhausted"
	fails   = "failed"
)

func ends(t *testing.T, err error, want string, mentions ...string) {
	t.Helper()
	got := fails
	switch {
	case err == nil:
		got = "done"
	case inProgress(err):
		got = waits
	case errors.Is(err, cloudprovider.ErrInvalidRequest):
		got = invalid
	case errors.Is(err, cloudprovider.ErrExhausted):
		got = noRoom
	}
	if got != want {
		t.Fatalf("the call is %s, want %s: %v", got, want, err)
	}
	for _, text := range mentions {
		if !strings.Contains(err.Error(), text) {
			t.Errorf("%q does not mention %q", err, text)
		}
	}
}

func succeeds(t *testing.T, err error) {
	t.Helper()
	ends(t, err, "done")
}

func must[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		succeeds(t, err)
		return value
	}
}

func errOf[T any](_ T, err error) error { return err }

func equal[T any](t *testing.T, what string, want, got T) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}
