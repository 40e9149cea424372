package volume_test

import (
	"errors"
	"net/http"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	volumehelpers "k8s.io/component-helpers/storage/volume"

	"github.com/tropopause/tropopause/internal/cloud"
	clt "github.com/tropopause/tropopause/internal/cloudlooptest"
	"github.com/tropopause/tropopause/internal/localcloud/cloudapi"
	"github.com/tropopause/tropopause/internal/looptest"
)

func TestADiskLivesFromClaimToReleaseAndRestsBetween(t *testing.T) {
	s := newScene(t)
	p, a := s.provision(quickSweep)
	s.WaitForEvent("data", "Provisioning")
	s.WaitForEvent("data", "ProvisioningSucceeded")
	s.askToAttach("a")
	s.Eventually("it is attached", s.attachedTo(a))
	p = s.AssertAtRest(p, 2)

	s.release()
	p.Restart().Settle()
	s.Check(s.attachedTo(a)())
	s.askToDetach()
	s.Eventually("nothing is left", s.nothingLeft)
}

func TestTheDiskIsMadeInTheChosenNodesZoneAndNotBefore(t *testing.T) {
	s := newScene(t)
	s.AddNodeIn("zone-a", "a")
	b := s.AddNodeIn("zone-b", "b")
	s.addClass(waitForConsumer, func(class *storagev1.StorageClass) {
		class.MountOptions, class.Parameters = []string{"noatime"}, map[string]string{"csi.storage.k8s.io/fstype": "xfs"}
	})
	s.addClaim()
	p := s.Run(loop)
	p.Settle()
	s.Check(clt.Same(p.Writes(), nil))

	s.patchClaim(`{"metadata":{"annotations":{"volume.kubernetes.io/selected-node":"b"}}}`)
	s.Eventually("it is provisioned", s.provisioned)
	volume := s.pv()
	s.Check(errors.Join(
		clt.Same(s.Disks()[0].Zone, "zone-b"),
		clt.Same(volume.Labels, map[string]string{v1.LabelTopologyZone: "zone-b", v1.LabelTopologyRegion: b.Region}),
		clt.Same(volume.Annotations[volumehelpers.AnnDynamicallyProvisioned], driver),
		clt.Same(volume.Spec.ClaimRef.UID, s.claim().UID),
		clt.Same([]string{volume.Spec.CSI.FSType, volume.Spec.MountOptions[0], volume.Spec.Capacity.Storage().String()}, []string{"xfs", "noatime", "1Gi"}),
		volumehelpers.CheckNodeAffinity(volume, s.Node("b").Labels)))
	if volumehelpers.CheckNodeAffinity(volume, s.Node("a").Labels) == nil {
		t.Error("the volume's affinity admits a Node in another zone")
	}
}

func TestAnImmediateClaimAvoidsZonesWherePodsCannotRun(t *testing.T) {
	s := newScene(t)
	s.AddNodeIn("zone-a", "control-plane", func(n *v1.Node) {
		n.Spec.Taints = []v1.Taint{{Key: "node-role.kubernetes.io/control-plane", Effect: v1.TaintEffectNoSchedule}}
	})
	s.AddNodeIn("zone-b", "not-allowed")
	s.AddNodeIn("zone-c", "worker")
	s.addClass(func(class *storagev1.StorageClass) {
		class.AllowedTopologies = []v1.TopologySelectorTerm{{MatchLabelExpressions: []v1.TopologySelectorLabelRequirement{
			{Key: v1.LabelTopologyZone, Values: []string{"zone-a", "zone-c"}},
		}}}
	})
	s.addClaim()
	s.Run(loop)
	s.Eventually("it is provisioned", s.provisioned)
	s.Check(clt.Same(s.Disks()[0].Zone, "zone-c"))
}

func TestAClaimThatCannotBeMetSaysWhyAndCanBeDeleted(t *testing.T) {
	for phrase, change := range map[string]func(*v1.PersistentVolumeClaim){
		"use ReadWriteOnce": func(c *v1.PersistentVolumeClaim) { c.Spec.AccessModes[0] = v1.ReadWriteMany },
		"spec.dataSource": func(c *v1.PersistentVolumeClaim) {
			c.Spec.DataSource = &v1.TypedLocalObjectReference{Kind: "PersistentVolumeClaim", Name: "original"}
		},
		`no StorageClass "missing"`: func(c *v1.PersistentVolumeClaim) { c.Spec.StorageClassName = new("missing") },
	} {
		t.Run(phrase, func(t *testing.T) {
			s := newScene(t)
			s.AddNode("a")
			s.addClass()
			s.addClaim(change)
			s.Run(loop)
			s.AssertEvent("data", "ProvisioningFailed", phrase)
			s.deleteClaim()
			s.Eventually("nothing is left", s.nothingLeft)
		})
	}
}

func TestAFullZoneSendsThePodBackToTheScheduler(t *testing.T) {
	s := newScene(t)
	s.AddNode("a")
	s.addClass(waitForConsumer)
	s.addClaim(selecting("a"))
	s.Cloud.Inject(t, cloudapi.Fault{Kind: cloudapi.Fail, Code: cloudapi.Exhausted, Operations: []cloudapi.Operation{cloudapi.OpCreateDisk}})
	s.Run(loop)
	s.AssertEvent("data", "ProvisioningFailed", "choose again")
	s.Check(clt.Same(s.claim().Annotations[volumehelpers.AnnSelectedNode], ""))
}

func TestProvisioningSurvivesAKill(t *testing.T) {
	looptest.KillAtEveryWrite(t, func(t *testing.T, env *looptest.Env) looptest.Scenario {
		s := sceneIn(t, env)
		s.AddNode("a")
		s.addClass()
		s.addClaim()
		return s.Scenario(s.provisioned, loop)
	})
}

func TestAttachingSurvivesAKill(t *testing.T) {
	looptest.KillAtEveryWrite(t, func(t *testing.T, env *looptest.Env) looptest.Scenario {
		s := sceneIn(t, env)
		p, a := s.provision()
		p.Stop()
		s.askToAttach("a")
		return s.Scenario(s.attachedTo(a), loop)
	})
}

func TestDetachingAndDeletingSurviveAKill(t *testing.T) {
	looptest.KillAtEveryWrite(t, func(t *testing.T, env *looptest.Env) looptest.Scenario {
		s := sceneIn(t, env)
		p, a := s.provision()
		s.askToAttach("a")
		s.Eventually("it is attached", s.attachedTo(a))
		p.Stop()
		s.askToDetach()
		s.release()
		return s.Scenario(func() error { return errors.Join(s.nothingLeft(), clt.Same(s.attachment(), nil)) }, loop)
	})
}

func TestADiskWhoseClaimWasDeletedDuringACrashIsRemoved(t *testing.T) {
	s := newScene(t)
	s.AddNode("a")
	s.addClass()
	s.addClaim()
	p := s.Launch(s.Command, func(r looptest.Request) int {
		if r.Verb == "create" && r.Resource == "persistentvolumes" {
			return http.StatusServiceUnavailable
		}
		return 0
	}, s.Args(loop)...)
	s.Eventually("the disk is made", func() error { return clt.Same(len(s.Disks()), 1) })
	p.Stop()
	s.deleteClaim()
	// Lookups that show nothing must not end the search.
	s.Cloud.Inject(t, cloudapi.Fault{Kind: cloudapi.Empty, Calls: 2})
	s.Run(loop)
	s.Eventually("nothing is left", s.nothingLeft)
}

func TestDeletingTheVolumeBeforeItsClaimStillRemovesTheDisk(t *testing.T) {
	s := newScene(t)
	p, _ := s.provision()
	s.deletePV()
	p.Restart().Settle()
	s.Check(s.provisioned())
	s.release()
	s.Eventually("nothing is left", s.nothingLeft)
}

func TestARetainedDiskOutlivesItsVolumeAndIsNoOrphan(t *testing.T) {
	s := newScene(t)
	p, _ := s.provision()
	p.Stop()
	s.patchPV(`{"spec":{"persistentVolumeReclaimPolicy":"Retain"}}`)
	s.release()
	s.deletePV()
	p = s.Run(loop+",orphan", quickSweep, "--delete-orphans", "--orphan-grace-period=1ns")
	s.Eventually("the volume goes", func() error { return clt.Same(s.pv(), nil) })
	p.WaitForSyncs(8)
	s.Check(errors.Join(clt.Same(len(s.Disks()), 1), clt.Same(s.Metric(p, "tropopause_orphans"), 0)))
}

func TestAVolumeDeletedBeforeBindingHoldsItsDiskUntilTheClaimGoes(t *testing.T) {
	s := newScene(t)
	s.AddNode("a")
	s.addClass()
	s.addClaim()
	s.Run(loop)
	s.Eventually("it is provisioned", s.provisioned)
	s.deletePV()
	s.AssertEvent(s.volume, "VolumeFailedDelete", "delete the claim")
	s.deleteClaim()
	s.Eventually("nothing is left", s.nothingLeft)
}

func TestTheDiskOfAClaimThatTookAnotherVolumeIsDeleted(t *testing.T) {
	s := newScene(t)
	s.AddNode("a")
	s.addClass()
	s.addClaim()
	s.Run(loop)
	s.Eventually("it is provisioned", s.provisioned)
	s.patchClaim(`{"spec":{"volumeName":"another"}}`)
	s.patchPV(`{"status":{"phase":"Released"}}`, "status")
	s.Eventually("the disk and its volume go", func() error { return errors.Join(clt.Same(s.Disks(), nil), clt.Same(s.pv(), nil)) })
}

func TestTheSweepRestoresARetainedDisksMark(t *testing.T) {
	s := newScene(t)
	s.provision(quickSweep)
	s.patchPV(`{"spec":{"persistentVolumeReclaimPolicy":"Retain"}}`)
	s.Eventually("the finalizer goes", func() error { return clt.Same(s.pv().Finalizers, nil) })
	s.Check(s.Cloud.Admin.TagDisk(t.Context(), s.Disks()[0].ID, nil, cloudapi.Tags{"tropopause.dev/retained": ""}))
	s.Eventually("the mark is back", func() error { return clt.Same(s.Disks()[0].Tags["tropopause.dev/retained"], "true") })
}

func TestADiskIsKeptOnAnyDoubt(t *testing.T) {
	for name, arrange := range map[string]func(*scene, *looptest.Process){
		"the claim still exists": func(s *scene, _ *looptest.Process) { s.patchPV(`{"status":{"phase":"Released"}}`, "status") },
		"another volume has the disk": func(s *scene, _ *looptest.Process) {
			s.addTwin(driver)
			s.release()
			s.AssertEvent(s.volume, "VolumeFailedDelete", "twin")
		},
		"another driver has taken the disk over": func(s *scene, _ *looptest.Process) {
			s.addTwin("ebs.example.com")
			s.release()
			s.AssertEvent(s.volume, "VolumeFailedDelete", "twin")
		},
		"a proxy says that the claim is gone": func(s *scene, p *looptest.Process) {
			p.Intercept(func(r looptest.Request) int {
				if r.Verb == "get" && r.Resource == "persistentvolumeclaims" {
					return http.StatusNotFound
				}
				return 0
			})
			s.patchPV(`{"status":{"phase":"Released"}}`, "status")
			s.AssertEvent(s.volume, "VolumeFailedDelete", "checking that claim default/data is gone")
		},
		"an admin made the volume": func(s *scene, _ *looptest.Process) {
			s.patchPV(`{"metadata":{"annotations":null}}`)
			s.release()
		},
		"the cache misses a change to Retain": func(s *scene, p *looptest.Process) {
			asked, answer := make(chan struct{}, 10), make(chan struct{})
			p.Intercept(func(r looptest.Request) int {
				if r.Verb == "get" && r.Resource == "persistentvolumes" {
					asked <- struct{}{}
					<-answer
				}
				return 0
			})
			s.release()
			s.Eventually("the loop reads the volume", func() error { return clt.Same(len(asked), 1) })
			s.patchPV(`{"spec":{"persistentVolumeReclaimPolicy":"Retain"}}`)
			close(answer)
			p.Settle()
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			p, _ := s.provision()
			arrange(s, p)
			p.Restart().Settle()
			s.Check(clt.Same(len(s.Disks()), 1))
		})
	}
}

func TestAFailedAttachIsShownOnTheAttachmentAndTheClaim(t *testing.T) {
	s := newScene(t)
	s.provision()
	s.AddNodeIn("zone-b", "far")
	s.askToAttach("far")
	s.AssertEvent("data", "FailedAttachVolume", "use an instance in the disk's zone")
	if status := s.attachment().Status; status.Attached || status.AttachError == nil {
		t.Errorf("the status is %+v", status)
	}
	s.askToDetach()
	s.Eventually("it goes", s.detached)
}

func TestAMountedDiskLeavesARunningInstanceOnlyWhenItIsSafe(t *testing.T) {
	outOfService := func(value string) clt.NodeOption {
		return func(n *v1.Node) {
			n.Spec.Taints = []v1.Taint{{Key: v1.TaintNodeOutOfService, Value: value, Effect: v1.TaintEffectNoExecute}}
		}
	}
	for name, makeSafe := range map[string]func(*scene, cloudapi.Instance){
		"it is unmounted": func(s *scene, _ cloudapi.Instance) {
			s.EditNodeStatus("a", func(n *v1.Node) { n.Status.VolumesInUse = nil })
		},
		"the instance is off": func(s *scene, a cloudapi.Instance) {
			s.Cloud.SetState(s.t, a, cloudapi.Stopped)
			s.EditNode("a", func(n *v1.Node) { n.Spec.Taints = nil })
		},
		"an operator says so": func(s *scene, _ cloudapi.Instance) { s.EditNode("a", outOfService("nodeshutdown")) },
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			p, a := s.provision()
			s.askToAttach("a")
			s.Eventually("it is attached", s.attachedTo(a))
			p.Stop()
			s.mount("a")
			// The lifecycle loop's taint is left from before the instance came back.
			s.EditNode("a", outOfService(cloud.FailoverTaintValue))
			s.askToDetach()
			s.Run(loop)
			s.AssertEvent("data", "FailedDetachVolume", "reports the disk as mounted")
			s.Check(clt.Same(s.Disks()[0].AttachedTo, a.ID))
			makeSafe(s, a)
			s.Eventually("it is detached", s.detached)
		})
	}
}

func TestAMountThatTheCacheMissesKeepsTheDiskAttached(t *testing.T) {
	s := newScene(t)
	p, a := s.provision()
	s.askToAttach("a")
	s.Eventually("it is attached", s.attachedTo(a))
	defer p.HoldWatch("nodes")()
	s.mount("a")
	s.EditNodeStatus("a", clt.Ready(v1.ConditionUnknown))
	s.askToDetach()
	s.AssertEvent("data", "FailedDetachVolume", "reports the disk as mounted")
	s.Check(clt.Same(s.Disks()[0].AttachedTo, a.ID))
}

func TestADiskWhoseNodeIsGoneStaysUntilTheInstanceIsOff(t *testing.T) {
	s := newScene(t)
	p, a := s.provision(quickSweep)
	s.askToAttach("a")
	s.Eventually("it is attached", s.attachedTo(a))
	p.Stop()
	s.DeleteNode("a")
	s.askToDetach()
	p.Restart()
	s.AssertEvent("data", "FailedDetachVolume", "has no Node")
	s.Check(clt.Same(s.Disks()[0].AttachedTo, a.ID))
	s.Cloud.SetState(t, a, cloudapi.Stopped)
	s.Eventually("it is detached", s.detached)
}

func TestAPodThatWaitsForTheDiskOnTheSameNodeDoesNotBlockItsDetach(t *testing.T) {
	s := newScene(t)
	p, a := s.provision()
	s.askToAttach("a")
	s.Eventually("it is attached", s.attachedTo(a))
	p.Stop()
	s.askToDetach()
	s.mount("a")
	p.Restart()
	s.Eventually("it is detached", s.detached)
}

func TestADetachThatWasForcedStillWaitsOnceTheNodeIsBack(t *testing.T) {
	s := newScene(t)
	p, a := s.provision()
	s.askToAttach("a")
	s.Eventually("it is attached", s.attachedTo(a))
	p.Stop()
	s.askToDetach()
	s.mount("a")
	s.EditNodeStatus("a", func(n *v1.Node) {
		n.Status.Conditions[0].LastTransitionTime = metav1.NewTime(s.attachment().DeletionTimestamp.Add(time.Second))
	})
	p.Restart()
	s.AssertEvent("data", "FailedDetachVolume", "reports the disk as mounted")
	s.Check(clt.Same(s.Disks()[0].AttachedTo, a.ID))
}

func TestTheSweepAttachesADiskThatSomeoneDetached(t *testing.T) {
	s := newScene(t)
	_, a := s.provision(quickSweep)
	s.askToAttach("a")
	s.Eventually("it is attached", s.attachedTo(a))
	s.Check(s.Cloud.Admin.DetachDisk(t.Context(), s.Disks()[0].ID, a.ID))
	s.WaitForEvent("data", "Repaired")
	s.Check(s.attachedTo(a)())
}

func TestAnotherFormOfProviderIDIsNotDrift(t *testing.T) {
	s := newScene(t)
	p, a := s.provision(quickSweep)
	s.Register("odd", clt.WithProviderID("local://another-zone/"+a.ID))
	s.askToAttach("odd")
	s.Eventually("it is attached", s.attachedTo(a))
	s.AssertAtRest(p, 3)
}
