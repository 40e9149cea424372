// +k8s:deepcopy-gen=package

// Package clusterspec is the internal version of the API that describes a local
// cluster. Every version that a file can have converts to it.
package clusterspec
