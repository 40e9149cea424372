apiVersion: cluster.tropopause.dev/v1alpha1
kind: Cluster
