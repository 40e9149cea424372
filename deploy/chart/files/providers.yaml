# The values of provider. Each has a file in deploy/manifests.
aws:
  driver: ebs.tropopause.dev
local:
  driver: local.tropopause.dev
