package attachdetach

import (
	"errors"
	"slices"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/client-go/informers"
	corelisters "k8s.io/client-go/listers/core/v1"
	storagelisters "k8s.io/client-go/listers/storage/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/utils/ptr"

	"github.com/tropopause/tropopause/internal/cacheindex"
	"github.com/tropopause/tropopause/internal/podclaims"
)

// cluster answers questions from the caches. A lister fails only for an object
// that it lacks.
type cluster struct {
	nodes       corelisters.NodeLister
	volumes     corelisters.PersistentVolumeLister
	claims      corelisters.PersistentVolumeClaimLister
	drivers     storagelisters.CSIDriverLister
	attachments storagelisters.VolumeAttachmentLister

	podsByClaim                podclaims.Index
	podsByNode, podsByInlineID cacheindex.Index[*v1.Pod]
	volumesByID                cacheindex.Index[*v1.PersistentVolume]
	nodesByAttachedID          cacheindex.Index[*v1.Node]
	// An attachment's source is a PersistentVolume's name, or an inline volume's ID.
	attachmentsByNode, attachmentsBySource cacheindex.Index[*storagev1.VolumeAttachment]
}

func newCluster(factory informers.SharedInformerFactory) (*cluster, error) {
	core, storage := factory.Core().V1(), factory.Storage().V1()
	c := &cluster{
		nodes:       core.Nodes().Lister(),
		volumes:     core.PersistentVolumes().Lister(),
		claims:      core.PersistentVolumeClaims().Lister(),
		drivers:     storage.CSIDrivers().Lister(),
		attachments: storage.VolumeAttachments().Lister(),
	}
	pods, attachments := core.Pods().Informer(), storage.VolumeAttachments().Informer()
	return c, errors.Join(
		c.podsByClaim.Add(pods),
		c.podsByInlineID.Add(pods, "attachdetach/inline", inlineIDs),
		c.podsByNode.Add(pods, "attachdetach/node", func(pod *v1.Pod) []string {
			if pod.Spec.NodeName == "" || !hasStorage(pod) {
				return nil
			}
			return []string{pod.Spec.NodeName}
		}),
		c.volumesByID.Add(core.PersistentVolumes().Informer(), "attachdetach/id", func(pv *v1.PersistentVolume) []string {
			if v, _ := fromPersistentVolume(pv); v != nil {
				return []string{v.id.String()}
			}
			return nil
		}),
		c.nodesByAttachedID.Add(core.Nodes().Informer(), "attachdetach/attached", func(node *v1.Node) (names []string) {
			for _, entry := range node.Status.VolumesAttached {
				names = append(names, string(entry.Name))
			}
			return names
		}),
		c.attachmentsByNode.Add(attachments, "attachdetach/node", func(a *storagev1.VolumeAttachment) []string { return []string{a.Spec.NodeName} }),
		c.attachmentsBySource.Add(attachments, "attachdetach/source", func(a *storagev1.VolumeAttachment) []string {
			if inline := a.Spec.Source.InlineVolumeSpec; inline != nil && inline.CSI != nil {
				return []string{specID(inline).String()}
			}
			return []string{ptr.Deref(a.Spec.Source.PersistentVolumeName, "")}
		}),
	)
}

func inlineIDs(pod *v1.Pod) (ids []string) {
	for i := range pod.Spec.Volumes {
		if v, _ := fromInline(&pod.Spec.Volumes[i], pod.Namespace); v != nil {
			ids = append(ids, v.id.String())
		}
	}
	return ids
}

// hasStorage is false for the many pods that have nothing to attach.
func hasStorage(pod *v1.Pod) bool {
	return slices.ContainsFunc(pod.Spec.Volumes, func(source v1.Volume) bool {
		if source.Projected != nil || source.ConfigMap != nil || source.Secret != nil || source.EmptyDir != nil {
			return false
		}
		v, err := fromInline(&source, pod.Namespace)
		return v != nil || err != nil || source.PersistentVolumeClaim != nil || source.Ephemeral != nil
	})
}

// use is a pod's need of a volume.
type use struct {
	pod    *v1.Pod
	volume *volume
}

// unresolvedClaim is one that a pod names and that leads to no volume for certain.
type unresolvedClaim struct {
	name cache.ObjectName
	// volume is the PersistentVolume that it names, if that much is known.
	volume string
}

// refusal is a pod's volume that this loop cannot attach.
type refusal struct {
	pod    *v1.Pod
	volume string
	cause  error
}

// demand is what some pods need.
type demand struct {
	uses       []use
	unresolved []unresolvedClaim
	refusals   []refusal
}

func (d *demand) add(pod *v1.Pod, name string, v *volume, err error) {
	if err != nil {
		d.refusals = append(d.refusals, refusal{pod, name, err})
	} else if v != nil {
		d.uses = append(d.uses, use{pod, v})
	}
}

func (c *cluster) demandOf(pods ...*v1.Pod) demand {
	var d demand
	for _, pod := range pods {
		if !needsVolumes(pod) {
			continue
		}
		for i := range pod.Spec.Volumes {
			source := &pod.Spec.Volumes[i]
			v, err := fromInline(source, pod.Namespace)
			d.add(pod, source.Name, v, err)
		}
		for _, reference := range podclaims.Of(pod) {
			pv, name := c.boundVolume(pod, reference)
			if pv == nil {
				d.unresolved = append(d.unresolved, unresolvedClaim{reference.Claim, name})
				continue
			}
			v, err := fromPersistentVolume(pv)
			d.add(pod, name, v, err)
		}
	}
	return d
}

// boundVolume returns no volume unless it and the claim agree that they are bound.
func (c *cluster) boundVolume(pod *v1.Pod, reference podclaims.Reference) (pv *v1.PersistentVolume, name string) {
	claim, err := c.claims.PersistentVolumeClaims(pod.Namespace).Get(reference.Claim.Name)
	if err != nil {
		return nil, ""
	}
	name = claim.Spec.VolumeName
	pv, err = c.volumes.Get(name)
	if err != nil || !reference.Means(pod, claim) || claim.Status.Phase != v1.ClaimBound || pv.Spec.ClaimRef == nil || pv.Spec.ClaimRef.UID != claim.UID {
		return nil, name
	}
	return pv, name
}

// attachment is a VolumeAttachment with what is known of its volume.
type attachment struct {
	*storagev1.VolumeAttachment
	// id is zero if the source is missing or cannot be translated.
	id volumeID
	// claim is the one that its PersistentVolume points at, if any.
	claim cache.ObjectName
}

// ours is true of an attachment that is exactly what this loop would have made.
func (a attachment) ours() bool {
	return a.id.driver == a.Spec.Attacher && a.Name == a.id.attachmentName(a.Spec.NodeName)
}

func (c *cluster) interpret(object *storagev1.VolumeAttachment) attachment {
	a := attachment{VolumeAttachment: object}
	if inline := object.Spec.Source.InlineVolumeSpec; inline != nil && inline.CSI != nil {
		a.id = specID(inline)
	} else if pv, err := c.volumes.Get(ptr.Deref(object.Spec.Source.PersistentVolumeName, "")); err == nil {
		if v, _ := fromPersistentVolume(pv); v != nil && !v.id.direct() {
			a.id, a.claim = v.id, claimOf(pv)
		}
	}
	return a
}

func claimOf(pv *v1.PersistentVolume) cache.ObjectName {
	if pv.Spec.ClaimRef == nil {
		return cache.ObjectName{}
	}
	return cache.NewObjectName(pv.Spec.ClaimRef.Namespace, pv.Spec.ClaimRef.Name)
}

// attachRequired is true unless a CSIDriver says otherwise.
func (c *cluster) attachRequired(driver string) bool {
	object, err := c.drivers.Get(driver)
	return err != nil || ptr.Deref(object.Spec.AttachRequired, true)
}

// node returns nil for one that is not cached.
func (c *cluster) node(name string) *v1.Node {
	node, err := c.nodes.Get(name)
	if err != nil {
		return nil
	}
	return node
}
