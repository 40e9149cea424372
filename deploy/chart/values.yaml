# Required: aws, azure or local.
provider: ""

# Starts the name of every object, and names the StorageClass.
name: tropopause

# Install on a Kubernetes that is newer than any that this chart was tested on.
allowUntestedKubernetes: false

image:
  # No image is published. Push the output of make image, and name the place here.
  registry: localhost/tropopause
  # Empty means the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  # Names of Secrets in kube-system.
  pullSecrets: []

# Where the manager finds the API server. With no host, it is the address in the
# ConfigMap kube-public/cluster-info, or else the kubernetes Service, which needs
# a service proxy. The port counts only with a host.
apiServer:
  host: ""
  port: 6443

# The manager's --cluster-name. Empty means kubernetes. On Azure, balancers and addresses are
# named after it: keep the official manager's, and never change it.
clusterName: ""

# The provider's configuration, from at most one of three places. With none, azure
# reads the Secret azure-cloud-provider.
cloudConfig:
  # The file's text, in UTF-8: --set-file cloudConfig.contents=cloud.conf
  contents: ""
  # A Secret of yours in kube-system, and the file's key in it. An empty key means
  # cloud.conf, or for azure cloud-config.
  secretName: ""
  secretKey: ""
  # azure follows that Secret through the API server, and so can take it from another
  # namespace. With mountSecret it gets a mount, as the others do, and no right to read it.
  secretNamespace: kube-system
  mountSecret: false
  # A file on each of the manager's nodes that user 65532 can read, such as /etc/kubernetes/azure.json.
  hostPath: ""
  # Run the manager as root, with no capability, for a file that only root can read.
  readAsRoot: false

# The pod range, or one for each IP family with a comma between.
clusterCIDR: ""
# Whether to keep routes to the pod ranges. Unset, they are on if clusterCIDR is set.
configureCloudRoutes: null
# For azure: give each Node its pod ranges, out of clusterCIDR. The core manager must not do so too.
allocateNodeCIDRs: false

azure:
  # Log in with a token of the pod's account. It needs no webhook.
  workloadIdentity:
    enabled: false
    # Empty leaves it to aadClientId in the cloud config.
    clientID: ""
    # That of the identity's federated credential.
    audience: api://AzureADTokenExchange

# Loops to turn on, or with a leading "-" off, such as [-service]. tagging needs
# --tags and --resources in extraArgs.
controllers: []
# More flags for the manager, such as [--v=2].
extraArgs: []
# These three have the form that they have in a pod.
extraEnv: []
extraVolumes: []
extraVolumeMounts: []
podAnnotations: {}
# For the pod's own account, such as a cloud's workload identity.
serviceAccountAnnotations: {}

# Where the manager runs. Empty means on every control-plane node.
nodeSelector: {}
# The manager's HTTPS port on the host.
port: 10258
# The stock name, so that this manager and one that it replaces never both act.
leaseName: cloud-controller-manager
resources:
  requests:
    cpu: 100m
    memory: 128Mi

volumes:
  # The volume loop, the node plugin, the CSIDriver and the StorageClass.
  enabled: true
  storageClass:
    create: true
    default: false
    reclaimPolicy: Delete
    parameters: {}
  nodePlugin:
    kubeletDir: /var/lib/kubelet
    # The attach limit that the scheduler is told. 0 leaves it to the plugin.
    maxVolumes: 0
    # Empty means on every Linux node.
    nodeSelector: {}
    # The health port, on the host's loopback. 10268 is the official Azure manager's.
    port: 10278
    resources:
      requests:
        cpu: 10m
        memory: 32Mi

monitoring:
  # Listen on the node's addresses as well as loopback, behind a headless Service.
  service: false
  # A ServiceMonitor with an account of its own. It implies the Service.
  serviceMonitor: false
  # A PrometheusRule with files/alerts.yaml. It is of use only with one of those two.
  alerts: false
  # Labels by which your Prometheus selects the ServiceMonitor and the PrometheusRule.
  labels: {}

dashboard:
  # A read-only page behind the Service NAME-dashboard, and a role and an account for its viewers.
  enabled: false
  # Its HTTPS port, on every address of the manager's nodes.
  port: 10288
  # Show it with no token to anyone who can reach that port or the Service, as most pods can.
  allowAnonymous: false
