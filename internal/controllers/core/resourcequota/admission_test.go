package resourcequota

import (
	"fmt"
	"testing"

	"github.com/google/go-cmp/cmp"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tropopause/tropopause/internal/looptest"
)

func sized(name, cpu, extra string) string {
	return fmt.Sprintf(`{name: %s, image: i, resources: {requests: {cpu: %s, memory: 1Mi}, limits: {cpu: 9, memory: 9Mi}}, %s}`, name, cpu, extra)
}

func scoped(name, hard, scope, operator, values string) string {
	return quotaOf(name, fmt.Sprintf(`hard: {%s: 99}, scopeSelector: {matchExpressions: [{scopeName: %s, operator: %s, values: [%s]}]}`,
		hard, scope, operator, values))
}

func everyQuota() []string {
	return []string{
		quotaOf("compute", `scopes: [NotBestEffort], hard: {pods: 99, cpu: 999, memory: 1Ti, requests.cpu: 999, requests.memory: 1Ti,
  limits.cpu: 999, limits.memory: 1Ti}`),
		quotaOf("rest", `hard: {count/pods: 99, ephemeral-storage: 1Ti, requests.ephemeral-storage: 1Ti, limits.ephemeral-storage: 1Ti,
  hugepages-2Mi: 1Ti, requests.hugepages-2Mi: 1Ti, requests.example.com/gpu: 99,
  services: 99, count/services: 99, services.nodeports: 99, services.loadbalancers: 99,
  persistentvolumeclaims: 99, count/persistentvolumeclaims: 99, requests.storage: 1Ti,
  gold.storageclass.storage.k8s.io/requests.storage: 1Ti, gold.storageclass.storage.k8s.io/persistentvolumeclaims: 99,
  count/resourceclaims.resource.k8s.io: 99, gpu.deviceclass.resource.k8s.io/devices: 99, nic.deviceclass.resource.k8s.io/devices: 99,
  configmaps: 99, count/configmaps: 99, secrets: 99, count/widgets.example.com: 99}`),
		quotaOf("best-effort", `scopes: [BestEffort], hard: {pods: 99}`),
		quotaOf("terminating", `scopes: [Terminating], hard: {pods: 99}`),
		quotaOf("two-scopes", `scopes: [NotTerminating, BestEffort], hard: {pods: 99}`),
		scoped("affinity", "pods", "CrossNamespacePodAffinity", "Exists", ""),
		scoped("high", "pods", "PriorityClass", "In", "high"),
		scoped("not-high", "pods", "PriorityClass", "NotIn", "high"),
		scoped("some-priority", "pods", "PriorityClass", "Exists", ""),
		scoped("no-priority", "pods", "PriorityClass", "DoesNotExist", ""),
		scoped("fast", "persistentvolumeclaims", "VolumeAttributesClass", "In", "fast"),
		scoped("not-fast", "persistentvolumeclaims", "VolumeAttributesClass", "NotIn", "fast"),
		scoped("no-attributes", "persistentvolumeclaims", "VolumeAttributesClass", "DoesNotExist", ""),
	}
}

func everyObject() []string {
	claim := func(name, size, rest string) string {
		return object("v1", "PersistentVolumeClaim", name, `spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: `+size+`}}, `+rest+`}`)
	}
	return []string{
		podOf("plain", plain),
		podOf("deadline", plain+`, activeDeadlineSeconds: 5, priorityClassName: high`),
		podOf("low", plain+`, priorityClassName: low, affinity: {podAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: z}]}}`),
		podOf("near", plain+`, affinity: {podAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: z, namespaces: [a]}]}}`),
		podOf("apart", plain+`, affinity: {podAntiAffinity: {preferredDuringSchedulingIgnoredDuringExecution: [
  {weight: 1, podAffinityTerm: {topologyKey: z, namespaceSelector: {}}}]}}`),
		podOf("sidecar", `runtimeClassName: heavy, containers: [`+sized("c", "100m", "")+`],
  initContainers: [`+sized("side", "200m", "restartPolicy: Always")+`, `+sized("init", "400m", "")+`]`),
		podOf("whole", `resources: {requests: {cpu: 3, memory: 5Mi}, limits: {cpu: 11, memory: 11Mi}}, containers: [`+sized("c", "1", "")+`]`),
		podOf("special", `containers: [{name: c, image: i, resources: {requests: {ephemeral-storage: 1Gi},
  limits: {cpu: 1, memory: 1Mi, ephemeral-storage: 2Gi, hugepages-2Mi: 4Mi, example.com/gpu: 2}}}]`),
		podOf("resized", `containers: [`+sized("up", "1", "")+`, `+sized("down", "4", "")+`]`),
		object("v1", "Service", "inside", `spec: {ports: [{port: 1}]}`),
		object("v1", "Service", "ports", `spec: {type: NodePort, ports: [{name: a, port: 1}, {name: b, port: 2}]}`),
		object("v1", "Service", "balanced", `spec: {type: LoadBalancer, ports: [{port: 1}]}`),
		object("v1", "Service", "direct", `spec: {type: LoadBalancer, allocateLoadBalancerNodePorts: false,
  ports: [{name: a, port: 1}, {name: b, port: 2, nodePort: 30001}]}`),
		claim("gold", "1Gi", "storageClassName: gold, volumeAttributesClassName: fast"),
		claim("slow", "2Gi", "volumeAttributesClassName: slow"),
		claim("fraction", "1500m", ""),
		object("resource.k8s.io/v1", "ResourceClaim", "devices", `spec: {devices: {requests: [
  {name: a, exactly: {deviceClassName: gpu, count: 2}}, {name: b, exactly: {deviceClassName: nic, allocationMode: All}},
  {name: c, firstAvailable: [{name: d, deviceClassName: gpu, count: 3}, {name: e, deviceClassName: gpu}, {name: f, deviceClassName: nic}]}]}}`),
		object("v1", "ConfigMap", "c", ""), object("v1", "Secret", "s", ""), object("example.com/v1", "Widget", "w", ""),
	}
}

// resize moves one container up and another down, with a kubelet that has done neither yet.
func (s *scene) resize(name string) {
	ctx, pods := s.t.Context(), s.Client.CoreV1().Pods(s.namespace)
	pod := looptest.Must(pods.Get(ctx, name, metav1.GetOptions{}))(s.t)
	for _, c := range pod.Spec.Containers {
		pod.Status.ContainerStatuses = append(pod.Status.ContainerStatuses,
			v1.ContainerStatus{Name: c.Name, Resources: &c.Resources, AllocatedResources: c.Resources.Requests})
	}
	pod = looptest.Must(pods.UpdateStatus(ctx, pod, metav1.UpdateOptions{}))(s.t)
	pod.Spec.Containers[0].Resources.Requests = amounts("cpu=3 memory=1Mi")
	pod.Spec.Containers[1].Resources.Requests = amounts("cpu=3 memory=1Mi")
	looptest.Must(pods.UpdateResize(ctx, name, pod, metav1.UpdateOptions{}))(s.t)
}

// The server's admission adds up the objects while the loop is stopped. The loop must then reach the same from nothing.
func TestTheCountAgreesWithAdmission(t *testing.T) {
	s := newScene(t, looptest.New(t))
	s.apply(widgetKind,
		`{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: high}, value: 2}`,
		`{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: low}, value: 1}`,
		`{apiVersion: node.k8s.io/v1, kind: RuntimeClass, metadata: {name: heavy}, handler: h, overhead: {podFixed: {cpu: 7m, memory: 7Ki}}}`)
	s.apply(everyQuota()...)
	quotas := s.Client.CoreV1().ResourceQuotas(s.namespace)
	list := func() []v1.ResourceQuota {
		return looptest.Must(quotas.List(t.Context(), metav1.ListOptions{}))(t).Items
	}
	count := func() *looptest.Process {
		p := s.Start(looptest.Only(Controller))
		s.Eventually("every name is counted", func() error {
			for _, q := range list() {
				if len(q.Status.Used) != len(q.Spec.Hard) {
					return fmt.Errorf("%s has only %v", q.Name, describe(q.Status.Used))
				}
			}
			return nil
		})
		return p
	}
	count().Stop()
	s.apply(everyObject()...)
	s.resize("resized")

	charged := list()
	for _, q := range charged {
		q.Status = v1.ResourceQuotaStatus{}
		looptest.Must(quotas.UpdateStatus(t.Context(), &q, metav1.UpdateOptions{}))(t)
	}
	p := count()
	for _, q := range charged {
		for name, amount := range q.Status.Used {
			if amount.IsZero() {
				t.Errorf("admission charged nothing to %s of %s", name, q.Name)
			}
		}
		if diff := cmp.Diff(describe(q.Status.Used), describe(s.quota(q.Name).Status.Used)); diff != "" {
			t.Errorf("%s (-admission +loop):\n%s", q.Name, diff)
		}
	}
	p.AssertAtRest(0)
}
