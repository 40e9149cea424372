provider: aws
name: east
image:
  registry: registry.example.com:5000/tropopause/
  tag: v1.2.3
  pullSecrets: [pull]
apiServer:
  host: api.example.com
  port: 443
cloudConfig:
  contents: |
    [Global]
    Region = eu-west-1
    VPC = vpc-0123456789abcdef0
    KubernetesClusterID = demo
clusterCIDR: 10.244.0.0/16, fd00:244::/56
controllers: [tagging]
extraArgs:
  - --resources=instance
  - "--tags=note=a: b #c"
  - --load-balancer-class=example.com/east
extraEnv:
  - name: AWS_SHARED_CREDENTIALS_FILE
    value: /etc/aws/credentials
extraVolumes:
  - name: credentials
    secret: {secretName: aws}
extraVolumeMounts:
  - {name: credentials, mountPath: /etc/aws, readOnly: true}
podAnnotations:
  example.com/note: "true"
serviceAccountAnnotations:
  example.com/role: manager
nodeSelector:
  example.com/cloud: east
port: 10358
leaseName: east
resources:
  limits: {memory: 1Gi}
volumes:
  storageClass:
    default: true
    reclaimPolicy: Retain
    parameters:
      encrypted: true
      iops: 16000
      tagSpecification_1: "team={{ .PVCNamespace }}"
  nodePlugin:
    kubeletDir: /data/kubelet/
    maxVolumes: 20
    port: 10368
    nodeSelector:
      example.com/cloud: east
monitoring:
  serviceMonitor: true
  alerts: true
  labels:
    release: prometheus
dashboard:
  enabled: true
  port: 10388
  allowAnonymous: true
