package attachdetach

import (
	"cmp"
	"slices"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/tools/cache"

	"github.com/tropopause/tropopause/internal/manager"
)

func (c *controller) watch() {
	core, storage := c.loop.Informers.Core().V1(), c.loop.Informers.Storage().V1()
	manager.Watch(c.loop, core.Pods().Informer(), c.podChanged)
	manager.Watch(c.loop, core.Nodes().Informer(), c.nodeChanged)
	manager.Watch(c.loop, core.PersistentVolumes().Informer(), c.volumeChanged)
	manager.Watch(c.loop, core.PersistentVolumeClaims().Informer(), func(before, after *v1.PersistentVolumeClaim) {
		c.addPods(c.podsByClaim.Get(cache.MetaObjectToName(cmp.Or(after, before)))...)
	})
	manager.Watch(c.loop, storage.VolumeAttachments().Informer(), func(before, after *storagev1.VolumeAttachment) {
		a := c.interpret(cmp.Or(after, before))
		c.nodeWorker.Add(a.Spec.NodeName)
		if a.id != (volumeID{}) {
			c.volumeWorker.Add(a.id)
		}
	})
	manager.Watch(c.loop, storage.CSIDrivers().Informer(), func(before, after *storagev1.CSIDriver) {
		// A driver needs attachments again once its CSIDriver, which said otherwise, goes.
		if before != nil && (after == nil || before.Generation != after.Generation) {
			c.addAllVolumes()
		}
	})
}

func (c *controller) podChanged(before, after *v1.Pod) {
	if before != nil && after != nil && needsVolumes(before) == needsVolumes(after) {
		return
	}
	for _, pod := range []*v1.Pod{before, after} {
		if pod != nil && hasStorage(pod) {
			c.addPods(pod)
		}
	}
}

func (c *controller) addPods(pods ...*v1.Pod) {
	for _, pod := range pods {
		if needsVolumes(pod) {
			c.nodeWorker.Add(pod.Spec.NodeName)
		}
	}
	for _, u := range c.demandOf(pods...).uses {
		c.volumeWorker.Add(u.volume.id)
	}
}

func (c *controller) volumeChanged(before, after *v1.PersistentVolume) {
	pv := cmp.Or(after, before)
	c.addPods(c.podsByClaim.Get(claimOf(pv))...)
	for _, a := range c.attachmentsBySource.Get(pv.Name) {
		c.nodeWorker.Add(a.Spec.NodeName)
	}
	if v, _ := fromPersistentVolume(pv); v != nil {
		c.volumeWorker.Add(v.id)
	}
}

func (c *controller) nodeChanged(before, after *v1.Node) {
	name := cmp.Or(after, before).Name
	if managed(before) != managed(after) {
		c.addPods(c.podsByNode.Get(name)...)
	} else if before != nil && after != nil &&
		outOfService(before) == outOfService(after) && ready(before) == ready(after) &&
		slices.Equal(before.Status.VolumesInUse, after.Status.VolumesInUse) &&
		slices.Equal(before.Status.VolumesAttached, after.Status.VolumesAttached) {
		return
	}
	c.nodeWorker.Add(name)
	for uniqueName := range attachedNames(before).SymmetricDifference(attachedNames(after)) {
		if id, ok := parseVolumeID(uniqueName); ok {
			c.volumeWorker.Add(id)
		}
	}
}

func attachedNames(node *v1.Node) sets.Set[v1.UniqueVolumeName] {
	names := sets.New[v1.UniqueVolumeName]()
	if node != nil {
		for _, entry := range node.Status.VolumesAttached {
			names.Insert(entry.Name)
		}
	}
	return names
}

func (c *controller) addAllVolumes() {
	for _, name := range slices.Concat(c.volumesByID.Keys(), c.podsByInlineID.Keys()) {
		if id, ok := parseVolumeID(name); ok {
			c.volumeWorker.AddBackground(id)
		}
	}
}
