# Every key that has an effect, with a value that is not its default.
cloud: AzureStackCloud
disableAzureStackCloud: true
resourceManagerEndpoint: https://arm.depot.example/
subscriptionId: 0a0a0a0a-0000-4000-8000-00000000000a
resourceGroup: Depot-Nodes
location: Sweden Central
extendedLocationType: EdgeZone
extendedLocationName: harbour
tenantId: 0b0b0b0b-0000-4000-8000-00000000000b
aadClientId: 0c0c0c0c-0000-4000-8000-00000000000c
aadFederatedTokenFile: /run/token
useFederatedWorkloadIdentityExtension: true
useManagedIdentityExtension: true
userAssignedIdentityID: 0d0d0d0d-0000-4000-8000-00000000000d
aadClientSecret: Zq8~hunter2hunter2
aadClientCertPath: /run/client.pfx
aadClientCertPassword: " swordfish"
networkResourceTenantID: 0B0B0B0B-0000-4000-8000-00000000000B
vmType: vmss
disableAvailabilitySetNodes: true
enableVmssFlexNodes: true
nodeInstanceNotFoundGracePeriodInSeconds: 90
putVMSSVMBatchSize: 7
networkResourceSubscriptionID: 0e0e0e0e-0000-4000-8000-00000000000e
vnetName: depot-net
vnetResourceGroup: nets
subnetName: workers
securityGroupName: depot-rules
securityGroupResourceGroup: rules
routeTableName: depot-routes
routeTableResourceGroup: routes
routeTableLimit: 1000
loadBalancerSku: standard
loadBalancerName: front
loadBalancerResourceGroup: fronts
loadBalancerBackendPoolConfigurationType: nodeIP
enableMigrateToIPBasedBackendPoolAPI: true
preConfiguredBackendPoolLoadBalancerTypes: internal
excludeMasterFromStandardLB: false
disableOutboundSNAT: true
clusterServiceLoadBalancerHealthProbeMode: shared
clusterServiceSharedLoadBalancerHealthProbePort: 10356
clusterServiceSharedLoadBalancerHealthProbePath: /livez
enableIPTagMutationForExistingPublicIP: true
privateLinkServiceResourceGroup: links
tags: stage=live, Owner=freight
tagsMap:
  owner: docks
  budget: "x=1,y=2"
systemTags: audit-, hidden
userAgent: depot/1
cloudProviderBackoff: true
cloudProviderBackoffRetries: 2
cloudProviderBackoffDuration: 3
enableMinimumRetryAfter: true
