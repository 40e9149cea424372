# The values of provider. Each has a file in deploy/manifests.
aws:
  driver: ebs.tropopause.dev
azure:
  driver: disk.tropopause.dev
  reloadsConfig: true
  # The official manager's.
  secretName: azure-cloud-provider
  secretKey: cloud-config
local:
  driver: local.tropopause.dev
