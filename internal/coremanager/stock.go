package coremanager

import "github.com/spf13/pflag"

// uncovered lists the stock 1.34 controllers that this manager lacks, each with its alias.
func uncovered() []string {
	return []string{
		"bootstrap-signer-controller", "bootstrapsigner",
		"certificatesigningrequest-approving-controller", "csrapproving",
		"certificatesigningrequest-cleaner-controller", "csrcleaner",
		"certificatesigningrequest-signing-controller", "csrsigning",
		"cloud-node-lifecycle-controller", "cloud-node-lifecycle",
		"clusterrole-aggregation-controller", "clusterrole-aggregation",
		"cronjob-controller", "cronjob",
		"daemonset-controller", "daemonset",
		"deployment-controller", "deployment",
		"device-taint-eviction-controller",
		"disruption-controller", "disruption",
		"endpoints-controller", "endpoint",
		"endpointslice-controller", "endpointslice",
		"endpointslice-mirroring-controller", "endpointslicemirroring",
		"ephemeral-volume-controller", "ephemeral-volume",
		"garbage-collector-controller", "garbagecollector",
		"horizontal-pod-autoscaler-controller", "horizontalpodautoscaling",
		"job-controller", "job",
		"kube-apiserver-serving-clustertrustbundle-publisher-controller",
		"legacy-serviceaccount-token-cleaner-controller", "legacy-service-account-token-cleaner",
		"node-route-controller", "route",
		"persistentvolume-expander-controller", "persistentvolume-expander",
		"pod-garbage-collector-controller", "podgc",
		"podcertificaterequest-cleaner-controller",
		"replicaset-controller", "replicaset",
		"replicationcontroller-controller", "replicationcontroller",
		"resourceclaim-controller", "resource-claim-controller",
		"resourcequota-controller", "resourcequota",
		"selinux-warning-controller",
		"service-cidr-controller",
		"service-lb-controller", "service",
		"serviceaccount-token-controller", "serviceaccount-token",
		"statefulset-controller", "statefulset",
		"storage-version-migrator-controller", "svm",
		"storageversion-garbage-collector-controller", "storage-version-gc",
		"taint-eviction-controller",
		"token-cleaner-controller", "tokencleaner",
		"ttl-after-finished-controller", "ttl-after-finished",
		"ttl-controller", "ttl",
		"validatingadmissionpolicy-status-controller",
		"volumeattributesclass-protection-controller",
	}
}

// stockFlags are the stock 1.34 flags that no loop here reads.
func stockFlags() *pflag.FlagSet {
	fs := pflag.NewFlagSet("stock", pflag.ContinueOnError)
	for _, name := range []string{
		"configure-cloud-routes", "enable-garbage-collector", "enable-dynamic-provisioning", "enable-hostpath-provisioner",
		"allow-untagged-cloud",
	} {
		fs.Bool(name, false, "")
	}
	for _, name := range []string{
		"cloud-config", "cloud-provider", "cluster-name", "emulated-version", "external-cloud-volume-plugin",
		"route-reconciliation-period", "concurrent-service-syncs", "cluster-signing-cert-file", "cluster-signing-duration",
		"cluster-signing-key-file", "cluster-signing-kube-apiserver-client-cert-file",
		"cluster-signing-kube-apiserver-client-key-file", "cluster-signing-kubelet-client-cert-file",
		"cluster-signing-kubelet-client-key-file", "cluster-signing-kubelet-serving-cert-file",
		"cluster-signing-kubelet-serving-key-file", "cluster-signing-legacy-unknown-cert-file",
		"cluster-signing-legacy-unknown-key-file", "concurrent-deployment-syncs", "concurrent-statefulset-syncs",
		"concurrent-daemonset-syncs", "concurrent-endpoint-syncs", "endpoint-updates-batch-period",
		"concurrent-service-endpoint-syncs", "endpointslice-updates-batch-period", "max-endpoints-per-slice",
		"mirroring-concurrent-service-endpoint-syncs", "mirroring-endpointslice-updates-batch-period",
		"mirroring-max-endpoints-per-subset", "concurrent-ephemeralvolume-syncs", "concurrent-gc-syncs",
		"concurrent-horizontal-pod-autoscaler-syncs", "horizontal-pod-autoscaler-cpu-initialization-period",
		"horizontal-pod-autoscaler-downscale-stabilization", "horizontal-pod-autoscaler-initial-readiness-delay",
		"horizontal-pod-autoscaler-sync-period", "horizontal-pod-autoscaler-tolerance", "concurrent-job-syncs",
		"concurrent-cron-job-syncs", "legacy-service-account-token-clean-up-period", "flex-volume-plugin-dir",
		"pv-recycler-increment-timeout-nfs", "pv-recycler-minimum-timeout-hostpath", "pv-recycler-minimum-timeout-nfs",
		"pv-recycler-pod-template-filepath-hostpath", "pv-recycler-pod-template-filepath-nfs",
		"pv-recycler-timeout-increment-hostpath", "terminated-pod-gc-threshold", "concurrent-replicaset-syncs",
		"concurrent-rc-syncs", "concurrent-resource-quota-syncs", "resource-quota-sync-period",
		"concurrent-serviceaccount-token-syncs", "service-account-private-key-file", "concurrent-ttl-after-finished-syncs",
		"concurrent-validating-admission-policy-status-syncs",
	} {
		fs.String(name, "", "")
	}
	return fs
}
