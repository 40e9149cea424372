// +k8s:deepcopy-gen=package
// +k8s:conversion-gen=github.com/tropopause/tropopause/internal/clusterspec

// Package v1alpha2 is the current version of the cluster file. Its fields are a
// promise, by their JSON names to files and by their Go names to templates.
package v1alpha2
