package disks

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/cloud-provider/api"

	"github.com/tropopause/tropopause/pkg/cloudprovider"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/arm"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/azuretest"
	"github.com/tropopause/tropopause/test/armsim"
)

const dataDisksPath = "properties.storageProfile.dataDisks"

// scene is a cloud in which the manager's role has Needs and nothing else.
type scene struct {
	*azuretest.Cloud
	disks *Disks
	t     *testing.T
}

func newScene(t *testing.T) *scene {
	t.Parallel()
	return sceneIn(t, azuretest.Start(t))
}

func sceneIn(t *testing.T, cloud *azuretest.Cloud) *scene {
	s := &scene{Cloud: cloud, t: t}
	s.AllowOnly(Needs)
	s.Tune(func(b *armsim.Behaviour) { b.StrictRole, b.RequireIfMatch, b.IgnoreIfNoneMatch = true, true, true })
	s.restart()
	return s
}

func (s *scene) restart() { s.use(s.NewClient()) }

func (s *scene) use(client *arm.Client) {
	s.disks = New(client, s.Settings)
	s.disks.SetClusterUID(testCluster.uid)
}

// forEachKind runs a test on a VM, on one of a flexible set, and on an instance of a uniform set.
func forEachKind(t *testing.T, spec azuretest.Spec, test func(*testing.T, *scene, azuretest.Machine)) {
	t.Parallel()
	for kind, add := range map[string]func(*scene) azuretest.Machine{
		"VM":       func(s *scene) azuretest.Machine { return s.AddVM("Web", spec) },
		"flexible": func(s *scene) azuretest.Machine { return s.AddFlexibleSet("flex", 1, spec).Machines[0] },
		"uniform":  func(s *scene) azuretest.Machine { return s.AddUniformSet("Pool", 2, spec).Machines[1] },
	} {
		t.Run(kind, func(t *testing.T) {
			s := newScene(t)
			test(t, s, add(s))
		})
	}
}

func (s *scene) check(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatalf("%v\nthe calls were:%s", err, s.Calls())
	}
}

func (s *scene) create(request cloudprovider.VolumeRequest) (*cloudprovider.Volume, error) {
	return s.disks.CreateVolume(s.t.Context(), testCluster.name, request)
}

// made returns the handle of a new disk.
func (s *scene) made(request cloudprovider.VolumeRequest) string {
	s.t.Helper()
	volume, err := s.create(request)
	s.check(err)
	return volume.ID
}

// theirs returns the handle of a disk that has no tags.
func (s *scene) theirs(name string) string {
	return string(s.Seed(s.Group.Compute("disks", name), `{"properties":{"diskSizeGB":8,"creationData":{"createOption":"Empty"}}}`))
}

func (s *scene) attach(disk string, m azuretest.Machine) (lun string, err error) {
	device, err := s.disks.AttachVolume(s.t.Context(), cloudprovider.VolumeAttachment{VolumeID: disk, ProviderID: m.ProviderID()})
	return device["LUN"], err
}

func (s *scene) attached(disk string, m azuretest.Machine) (lun string) {
	s.t.Helper()
	lun, err := s.attach(disk, m)
	s.check(err)
	return lun
}

func (s *scene) detach(disk string, m azuretest.Machine) error {
	return s.disks.DetachVolume(s.t.Context(), cloudprovider.VolumeAttachment{VolumeID: disk, ProviderID: m.ProviderID()})
}

func (s *scene) expand(disk string, size int64) (int64, error) {
	bytes, err := s.disks.ExpandVolume(s.t.Context(), testCluster.name, cloudprovider.VolumeExpansion{VolumeID: disk, Bytes: size * gib})
	return bytes / gib, err
}

func (s *scene) delete(disk string) error {
	return s.disks.DeleteVolume(s.t.Context(), testCluster.name, disk)
}

func (s *scene) owned() (ids []string) {
	s.t.Helper()
	owned, err := s.disks.ListOwnedVolumes(s.t.Context())
	s.check(err)
	for _, o := range owned {
		ids = append(ids, o.ID)
	}
	return ids
}

// attachByHand acts as another tool, such as the official driver.
func (s *scene) attachByHand(disk string, m azuretest.Machine, lun int) {
	s.Change(m.ID, func(body armsim.Object) {
		entry := armsim.Object{"lun": lun, "createOption": "Attach", "caching": "ReadWrite", "managedDisk": armsim.Object{"id": disk}, "fieldOfTheFuture": "kept"}
		armsim.Set(body, dataDisksPath, append(armsim.Objects(body, dataDisksPath), entry))
	})
}

// listed returns the names of a machine's data disks.
func (s *scene) listed(m azuretest.Machine) (names []string) {
	for _, entry := range armsim.Objects(s.Read(m.ID), dataDisksPath) {
		names = append(names, armsim.Text(entry, "name"))
	}
	return names
}

func (s *scene) holder(disk string) string {
	return arm.ID(armsim.Text(s.Get(disk), "managedBy")).Name()
}

func (s *scene) machineWrites() armsim.Calls { return s.Calls().To(http.MethodPut, "virtualMachines") }

// together runs steps that all come while the machine is busy with a lone write.
func (s *scene) together(m azuretest.Machine, steps ...func() error) []error {
	s.t.Helper()
	editors := &s.disks.editors
	e, giveBack := editors.borrow(s.disks.client, m.ID)
	defer giveBack()
	results := make(chan []error, 1)
	start := sync.OnceValue(func() error {
		go func() { results <- atOnce(steps...) }()
		return wait.PollUntilContextTimeout(s.t.Context(), time.Millisecond, time.Minute, true, func(context.Context) (bool, error) {
			editors.mu.Lock()
			defer editors.mu.Unlock()
			return e.users > len(steps), nil
		})
	})
	_, err := e.Edit(s.t.Context(), "lone", func(*machine) (bool, error) { return true, start() })
	s.check(err)
	return <-results
}

// failOn gives a fault to each write that would have a machine keep a disk.
func (s *scene) failOn(disk string, fault armsim.Fault) (remove func()) {
	return s.Hook(func(call armsim.Call) armsim.Fault {
		for _, entry := range sentDisks(call) {
			if strings.EqualFold(armsim.Text(entry, "managedDisk.id"), disk) && entry["toBeDetached"] != true {
				return fault
			}
		}
		return armsim.Fault{}
	})
}

func sentDisks(call armsim.Call) []armsim.Object { return armsim.Objects(bodyOf(call), dataDisksPath) }

func bodyOf(call armsim.Call) (body armsim.Object) {
	if len(call.Body) > 0 {
		must(0, json.Unmarshal(call.Body, &body))
	}
	return body
}

func inProgress(t testing.TB, err error, phrase string) {
	t.Helper()
	fails(t, err, nil, phrase)
	if _, ok := errors.AsType[*api.RetryError](err); !ok {
		t.Errorf("%q should say that work is under way", err)
	}
}
