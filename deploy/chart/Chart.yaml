apiVersion: v2
name: tropopause
description: The Tropopause cloud-controller-manager and its volume node plugin.
type: application
# make dist puts the release's version in both.
version: 0.0.0-dev
appVersion: v0.0.0-dev
# -0 admits vendors' versions, such as v1.31.4-eks-2d5f260. The upper bound is in
# templates/_checks.tpl, because this one cannot be overridden.
kubeVersion: ">=1.31.0-0"
keywords: [cloud-controller-manager, cloud-provider, csi]
