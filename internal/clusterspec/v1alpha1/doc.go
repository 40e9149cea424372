// +k8s:deepcopy-gen=package

// Package v1alpha1 is the first version of the cluster file, in which one object
// describes the nodes too. It is read, and never written.
package v1alpha1
