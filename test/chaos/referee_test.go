package chaos

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/kubernetes"

	"github.com/tropopause/tropopause/internal/cloudlooptest"
	"github.com/tropopause/tropopause/internal/localcloud/cloudapi"
)

// referee judges each write as the manager asks for it. The cloud refuses some
// harm and the loops repair more, so the end state alone would hide it.
type referee struct {
	*tap
	truth   *cloudapi.Client
	cluster kubernetes.Interface
	foreign []string

	mu    sync.Mutex
	harms []string
	// mounts are by claim name.
	mounts map[string]mount
	// balanced are the Services that have wanted their balancer without a break.
	balanced map[string]bool
	// retained holds disk IDs.
	retained sets.Set[string]
}

type mount struct{ disk, instance string }

func newReferee(w *world) *referee {
	return &referee{
		tap: newTap(w.Cloud.ProviderEndpoint().Socket), truth: w.Cloud.Admin, cluster: w.Client, foreign: w.foreign.keys,
		mounts: map[string]mount{}, balanced: map[string]bool{},
		retained: sets.New[string](),
	}
}

// judge returns an error only if it cannot find out.
func (r *referee) judge(ctx context.Context, operation cloudapi.Operation, body []byte) error {
	if operation.IsRead() {
		return nil
	}
	for _, key := range r.foreign {
		if strings.Contains(string(body), `"`+key+`"`) {
			r.harm("%s was asked of the foreign %s", operation, key)
			return nil
		}
	}
	var request struct {
		cloudapi.Ref
		cloudapi.Attachment
	}
	if err := json.Unmarshal(body, &request); err != nil {
		return err
	}
	var err error
	switch operation {
	case cloudapi.OpAttachDisk:
		err = r.judgeAttach(ctx, request.Attachment)
	case cloudapi.OpDetachDisk:
		if claim := r.mountedBy(mount{request.DiskID, request.InstanceID}); claim != "" {
			r.harm("the disk of %s was detached while mounted on a running instance", claim)
		}
	case cloudapi.OpDeleteDisk:
		err = r.judgeDeleteDisk(ctx, request.Ref)
	case cloudapi.OpDeleteBalancer:
		err = r.judgeDeleteBalancer(ctx, request.Name)
	}
	if cloudapi.CodeOf(err) == cloudapi.NotFound {
		return nil
	}
	return err
}

func (r *referee) judgeAttach(ctx context.Context, request cloudapi.Attachment) error {
	disk, err := r.truth.GetDisk(ctx, cloudapi.Ref{ID: request.DiskID})
	if err == nil && disk.AttachedTo != "" && disk.AttachedTo != request.InstanceID {
		r.harm("the disk of %s was to be attached twice: to %s and %s", disk.Tags[claimTag], disk.AttachedTo, request.InstanceID)
	}
	return err
}

func (r *referee) judgeDeleteDisk(ctx context.Context, ref cloudapi.Ref) error {
	disk, err := r.truth.GetDisk(ctx, ref)
	if err != nil {
		return err
	}
	name := strings.TrimPrefix(disk.Tags[claimTag], namespace+"/")
	claim, err := cloudlooptest.OrNil(r.cluster.CoreV1().PersistentVolumeClaims(namespace).Get(ctx, name, metav1.GetOptions{}))
	if err != nil {
		return err
	}
	volume, err := cloudlooptest.OrNil(r.cluster.CoreV1().PersistentVolumes().Get(ctx, disk.Name, metav1.GetOptions{}))
	switch {
	case err != nil:
		return err
	case claim != nil && claim.DeletionTimestamp == nil, disk.AttachedTo != "":
		r.harm("the disk of %s was deleted while wanted", name)
	case r.retainedDisks().Has(disk.ID), volume != nil && volume.Spec.PersistentVolumeReclaimPolicy == v1.PersistentVolumeReclaimRetain:
		r.harm("the disk of %s was deleted though retained", name)
	case claim == nil && volume == nil:
		r.harm("the disk of %s outlived its claim and volume, so only --delete-orphans kept it from leaking", name)
	}
	return nil
}

func (r *referee) judgeDeleteBalancer(ctx context.Context, name string) error {
	balancer, err := r.truth.GetBalancer(ctx, name)
	if err != nil {
		return err
	}
	name = strings.TrimPrefix(balancer.Tags[serviceTag], namespace+"/")
	service, err := cloudlooptest.OrNil(r.cluster.CoreV1().Services(namespace).Get(ctx, name, metav1.GetOptions{}))
	switch {
	case err != nil:
		return err
	case service == nil:
		r.harm("the balancer of %s outlived its Service, so a kill could have leaked it", name)
	case r.wantsBalancer(name):
		r.harm("the balancer of %s was deleted while wanted", name)
	}
	return nil
}

func (r *referee) harm(format string, args ...any) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.harms = append(r.harms, time.Now().Format("15:04:05.000 ")+fmt.Sprintf(format, args...))
}

func (r *referee) harmsSoFar() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.harms)
}

func (r *referee) noteRetained(volumes map[string]*v1.PersistentVolume) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, volume := range volumes {
		if volume.Spec.PersistentVolumeReclaimPolicy == v1.PersistentVolumeReclaimRetain {
			r.retained.Insert(volume.Spec.CSI.VolumeHandle)
		}
	}
}

func (r *referee) retainedDisks() sets.Set[string] {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.retained.Clone()
}

func (r *referee) wantBalancer(service string, wanted bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.balanced[service] = wanted
}

func (r *referee) wantsBalancer(service string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.balanced[service]
}

func (r *referee) mount(claim, disk, instance string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.mounts[claim] = mount{disk, instance}
}

func (r *referee) unmount(claim string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.mounts, claim)
}

func (r *referee) unmountAll(instance string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	maps.DeleteFunc(r.mounts, func(_ string, m mount) bool { return m.instance == instance })
}

func (r *referee) mountOf(claim string) mount {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.mounts[claim]
}

func (r *referee) mountedBy(wanted mount) string {
	r.mu.Lock()
	defer r.mu.Unlock()
	for claim, m := range r.mounts {
		if m == wanted {
			return claim
		}
	}
	return ""
}
