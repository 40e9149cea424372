package coremanager

import (
	"github.com/spf13/pflag"

	"github.com/tropopause/tropopause/internal/manager"
)

// stockControllers lists every controller of the stock 1.34 manager.
func stockControllers() []manager.StockController {
	on := func(name string, aliases ...string) manager.StockController {
		return manager.StockController{Name: name, Aliases: aliases, Default: true}
	}
	off := func(name string, aliases ...string) manager.StockController {
		return manager.StockController{Name: name, Aliases: aliases}
	}
	return []manager.StockController{
		on("certificatesigningrequest-approving-controller", "csrapproving"),
		on("certificatesigningrequest-cleaner-controller", "csrcleaner"),
		on("certificatesigningrequest-signing-controller", "csrsigning"),
		on("clusterrole-aggregation-controller", "clusterrole-aggregation"),
		on("cronjob-controller", "cronjob"),
		on("daemonset-controller", "daemonset"),
		on("deployment-controller", "deployment"),
		on("disruption-controller", "disruption"),
		on("endpoints-controller", "endpoint"),
		on("endpointslice-controller", "endpointslice"),
		on("endpointslice-mirroring-controller", "endpointslicemirroring"),
		on("ephemeral-volume-controller", "ephemeral-volume"),
		on("garbage-collector-controller", "garbagecollector"),
		on("horizontal-pod-autoscaler-controller", "horizontalpodautoscaling"),
		on("job-controller", "job"),
		on("legacy-serviceaccount-token-cleaner-controller", "legacy-service-account-token-cleaner"),
		on("namespace-controller", "namespace"),
		on("node-ipam-controller", "nodeipam"),
		on("node-lifecycle-controller", "nodelifecycle"),
		on("persistentvolume-attach-detach-controller", "attachdetach"),
		on("persistentvolume-binder-controller", "persistentvolume-binder"),
		on("persistentvolume-expander-controller", "persistentvolume-expander"),
		on("persistentvolume-protection-controller", "pv-protection"),
		on("persistentvolumeclaim-protection-controller", "pvc-protection"),
		on("pod-garbage-collector-controller", "podgc"),
		on("replicaset-controller", "replicaset"),
		on("replicationcontroller-controller", "replicationcontroller"),
		on("resourceclaim-controller", "resource-claim-controller"),
		on("resourcequota-controller", "resourcequota"),
		on("root-ca-certificate-publisher-controller", "root-ca-cert-publisher"),
		on("service-cidr-controller"),
		on("serviceaccount-controller", "serviceaccount"),
		on("serviceaccount-token-controller", "serviceaccount-token"),
		on("statefulset-controller", "statefulset"),
		{Name: "taint-eviction-controller", Default: true, SeparatedBy: "SeparateTaintEvictionController"},
		on("ttl-after-finished-controller", "ttl-after-finished"),
		on("ttl-controller", "ttl"),
		on("validatingadmissionpolicy-status-controller"),
		on("volumeattributesclass-protection-controller"),

		// These run only if they are named.
		off("bootstrap-signer-controller", "bootstrapsigner"),
		off("selinux-warning-controller"),
		off("token-cleaner-controller", "tokencleaner"),

		// These need a feature gate.
		off("device-taint-eviction-controller"),
		off("kube-apiserver-serving-clustertrustbundle-publisher-controller"),
		off("podcertificaterequest-cleaner-controller"),
		off("storage-version-migrator-controller", "svm"),
		off("storageversion-garbage-collector-controller", "storage-version-gc"),

		// These moved to the cloud manager. The stock manager knows their names and never runs them.
		off("cloud-node-lifecycle-controller", "cloud-node-lifecycle"),
		off("node-route-controller", "route"),
		off("service-lb-controller", "service"),
	}
}

// stockFlags are the stock 1.34 flags that no loop here reads. They are accepted, and have no effect.
func stockFlags() *pflag.FlagSet {
	fs := pflag.NewFlagSet("stock", pflag.ContinueOnError)
	for _, name := range []string{"allow-untagged-cloud", "configure-cloud-routes", "enable-dynamic-provisioning", "enable-hostpath-provisioner"} {
		fs.Bool(name, false, "")
	}
	for _, name := range []string{
		"cloud-config", "cloud-provider", "cluster-name", "concurrent-service-syncs", "emulated-version",
		"external-cloud-volume-plugin", "flex-volume-plugin-dir", "node-sync-period", "route-reconciliation-period",
		"pv-recycler-increment-timeout-nfs", "pv-recycler-minimum-timeout-hostpath", "pv-recycler-minimum-timeout-nfs",
		"pv-recycler-pod-template-filepath-hostpath", "pv-recycler-pod-template-filepath-nfs", "pv-recycler-timeout-increment-hostpath",
	} {
		fs.String(name, "", "")
	}
	return fs
}
