package volumebinder

import (
	"sync/atomic"

	v1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/component-base/metrics"
	volumehelpers "k8s.io/component-helpers/storage/volume"
	csitranslation "k8s.io/csi-translation-lib"
	"k8s.io/utils/ptr"

	"github.com/tropopause/tropopause/internal/metric"
)

// collector counts the cached volumes and claims at each scrape, under the stock names.
type collector struct {
	metrics.BaseStableCollector
	volumes, claims                cache.Store
	defaultings, failedDefaultings atomic.Int64

	allVolumes, boundVolumes, unboundVolumes *metrics.Desc
	boundClaims, unboundClaims               *metrics.Desc
	defaulted, failedToDefault               *metrics.Desc
}

func newCollector(volumes, claims cache.Store) *collector {
	return &collector{
		volumes:         volumes,
		claims:          claims,
		allVolumes:      metric.Collected("pv_collector_total_pv_count", "PersistentVolumes in any phase.", "plugin_name", "volume_mode"),
		boundVolumes:    metric.Collected("pv_collector_bound_pv_count", "PersistentVolumes that are Bound.", "storage_class"),
		unboundVolumes:  metric.Collected("pv_collector_unbound_pv_count", "PersistentVolumes that are not Bound.", "storage_class"),
		boundClaims:     metric.Collected("pv_collector_bound_pvc_count", "PersistentVolumeClaims that are Bound.", "namespace", "storage_class", "volume_attributes_class"),
		unboundClaims:   metric.Collected("pv_collector_unbound_pvc_count", "PersistentVolumeClaims that are not Bound.", "namespace", "storage_class", "volume_attributes_class"),
		defaulted:       metric.Collected("retroactive_storageclass_total", "Attempts to give an existing claim the default storage class."),
		failedToDefault: metric.Collected("retroactive_storageclass_errors_total", "Failed attempts to give an existing claim the default storage class."),
	}
}

func (c *collector) DescribeWithStability(out chan<- *metrics.Desc) {
	for _, desc := range []*metrics.Desc{c.allVolumes, c.boundVolumes, c.unboundVolumes, c.boundClaims, c.unboundClaims, c.defaulted, c.failedToDefault} {
		out <- desc
	}
}

func (c *collector) CollectWithStability(out chan<- metrics.Metric) {
	type series struct {
		desc   *metrics.Desc
		labels [3]string
		used   int
	}
	counts := map[series]float64{}
	count := func(desc *metrics.Desc, labels ...string) {
		s := series{desc: desc}
		s.used = copy(s.labels[:], labels)
		counts[s]++
	}
	for _, object := range c.volumes.List() {
		volume, desc := object.(*v1.PersistentVolume), c.unboundVolumes
		if volume.Status.Phase == v1.VolumeBound {
			desc = c.boundVolumes
		}
		count(desc, volume.Spec.StorageClassName)
		count(c.allVolumes, pluginName(volume), string(ptr.Deref(volume.Spec.VolumeMode, v1.PersistentVolumeFilesystem)))
	}
	for _, object := range c.claims.List() {
		claim, desc := object.(*v1.PersistentVolumeClaim), c.unboundClaims
		if claim.Status.Phase == v1.ClaimBound {
			desc = c.boundClaims
		}
		count(desc, claim.Namespace, volumehelpers.GetPersistentVolumeClaimClass(claim), ptr.Deref(claim.Spec.VolumeAttributesClassName, ""))
	}
	for s, n := range counts {
		out <- metrics.NewLazyConstMetric(s.desc, metrics.GaugeValue, n, s.labels[:s.used]...)
	}
	out <- metrics.NewLazyConstMetric(c.defaulted, metrics.CounterValue, float64(c.defaultings.Load()))
	out <- metrics.NewLazyConstMetric(c.failedToDefault, metrics.CounterValue, float64(c.failedDefaultings.Load()))
}

func pluginName(volume *v1.PersistentVolume) string {
	switch source := &volume.Spec; {
	case source.CSI != nil:
		return "kubernetes.io/csi:" + source.CSI.Driver
	case source.HostPath != nil:
		return "kubernetes.io/host-path"
	case source.Local != nil:
		return "kubernetes.io/local-volume"
	case source.NFS != nil:
		return "kubernetes.io/nfs"
	case source.ISCSI != nil:
		return "kubernetes.io/iscsi"
	case source.FC != nil:
		return "kubernetes.io/fc"
	}
	if name, err := csitranslation.New().GetInTreePluginNameFromSpec(volume, nil); err == nil {
		return name
	}
	return "N/A"
}
