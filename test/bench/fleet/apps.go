package fleet

import (
	"crypto/sha256"
	"fmt"
	"maps"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// TemplateHash labels seeded ReplicaSets. Both managers match templates by meaning.
const TemplateHash = "5d8f7c9b64"

const appLabel = "app.kubernetes.io/name"

// PlainPod is as cheap a pod as the API server takes.
func PlainPod() v1.PodTemplateSpec {
	return v1.PodTemplateSpec{Spec: v1.PodSpec{
		AutomountServiceAccountToken: new(false),
		Containers:                   []v1.Container{{Name: "app", Image: "example.com/app:v1.2.3"}},
	}}
}

// RealisticPod is a web server with a sidecar, as a chart would make it.
func RealisticPod(app string) v1.PodTemplateSpec {
	container := func(name, port string, number int32, variables int) v1.Container {
		probe := &v1.Probe{ProbeHandler: v1.ProbeHandler{HTTPGet: &v1.HTTPGetAction{Path: "/healthz", Port: intstr.FromString(port)}}}
		c := v1.Container{
			Name: name, Image: "example.com/" + app + "/" + name + ":v1.2.3", Args: []string{"--config=/etc/app/config.yaml", "--log-format=json"},
			Ports: []v1.ContainerPort{{Name: port, ContainerPort: number}},
			Resources: v1.ResourceRequirements{
				Requests: v1.ResourceList{v1.ResourceCPU: resource.MustParse("100m"), v1.ResourceMemory: resource.MustParse("128Mi")},
				Limits:   v1.ResourceList{v1.ResourceMemory: resource.MustParse("256Mi")},
			},
			VolumeMounts:  []v1.VolumeMount{{Name: "config", MountPath: "/etc/app"}},
			LivenessProbe: probe, ReadinessProbe: probe,
			SecurityContext: &v1.SecurityContext{RunAsNonRoot: new(true), AllowPrivilegeEscalation: new(false)},
		}
		for i := range variables {
			c.Env = append(c.Env, v1.EnvVar{Name: fmt.Sprint("SETTING_", i), Value: fmt.Sprintf("%s-value-%d", app, i)})
		}
		return c
	}
	return v1.PodTemplateSpec{
		ObjectMeta: metav1.ObjectMeta{
			Labels:      map[string]string{"app.kubernetes.io/instance": app, "app.kubernetes.io/version": "1.2.3", "example.com/team": "web"},
			Annotations: map[string]string{"example.com/scrape": "true", "example.com/config-checksum": digest(app)},
		},
		Spec: v1.PodSpec{
			Containers: []v1.Container{container("server", "http", 8080, 8), container("exporter", "metrics", 9090, 2)},
			Volumes: []v1.Volume{{Name: "config", VolumeSource: v1.VolumeSource{
				ConfigMap: &v1.ConfigMapVolumeSource{LocalObjectReference: v1.LocalObjectReference{Name: app}},
			}}},
		},
	}
}

func digest(text string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(text))) }

// Deployment selects its pods by its name.
func Deployment(name string, replicas int, template v1.PodTemplateSpec) *appsv1.Deployment {
	metav1.SetMetaDataLabel(&template.ObjectMeta, appLabel, name)
	return &appsv1.Deployment{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec: appsv1.DeploymentSpec{
			Replicas: new(int32(replicas)), Template: template, Selector: &metav1.LabelSelector{MatchLabels: map[string]string{appLabel: name}},
		},
	}
}

// ServiceOf selects the pods of a Deployment of realistic ones.
func ServiceOf(d *appsv1.Deployment) *v1.Service {
	return &v1.Service{
		ObjectMeta: metav1.ObjectMeta{Name: d.Name},
		Spec:       v1.ServiceSpec{Selector: d.Spec.Selector.MatchLabels, Ports: []v1.ServicePort{{Port: 80, TargetPort: intstr.FromString("http")}}},
	}
}

// ReplicaSetOf is the first revision of a stored Deployment.
func ReplicaSetOf(d *appsv1.Deployment) *appsv1.ReplicaSet {
	spec := d.Spec.DeepCopy()
	spec.Template.Labels[appsv1.DefaultDeploymentUniqueLabelKey] = TemplateHash
	spec.Selector.MatchLabels[appsv1.DefaultDeploymentUniqueLabelKey] = TemplateHash
	return &appsv1.ReplicaSet{
		ObjectMeta: metav1.ObjectMeta{
			Name: d.Name + "-" + TemplateHash, Labels: maps.Clone(spec.Template.Labels),
			Annotations:     map[string]string{"deployment.kubernetes.io/revision": "1"},
			OwnerReferences: []metav1.OwnerReference{*metav1.NewControllerRef(d, appsv1.SchemeGroupVersion.WithKind("Deployment"))},
		},
		Spec: appsv1.ReplicaSetSpec{Replicas: spec.Replicas, Selector: spec.Selector, Template: spec.Template},
	}
}

// PodOf is a pod of a stored ReplicaSet, on a node.
func PodOf(owner *appsv1.ReplicaSet, name, node string) *v1.Pod {
	template := owner.Spec.Template.DeepCopy()
	pod := &v1.Pod{ObjectMeta: template.ObjectMeta, Spec: template.Spec}
	pod.Name, pod.GenerateName, pod.Spec.NodeName = name, owner.Name+"-", node
	pod.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(owner, appsv1.SchemeGroupVersion.WithKind("ReplicaSet"))}
	return pod
}

// Run gives a stored pod the status of a ready one.
func Run(pod *v1.Pod, hostIP, podIP string) {
	status, now := &pod.Status, metav1.Now()
	status.Phase, status.StartTime = v1.PodRunning, &now
	status.HostIP, status.HostIPs = hostIP, []v1.HostIP{{IP: hostIP}}
	status.PodIP, status.PodIPs = podIP, []v1.PodIP{{IP: podIP}}
	for _, kind := range []v1.PodConditionType{v1.PodReadyToStartContainers, v1.PodInitialized, v1.PodReady, v1.ContainersReady, v1.PodScheduled} {
		status.Conditions = append(status.Conditions, v1.PodCondition{Type: kind, Status: v1.ConditionTrue, LastTransitionTime: now})
	}
	for _, c := range pod.Spec.Containers {
		running := v1.ContainerStatus{
			Name: c.Name, Image: c.Image, ImageID: c.Image + "@sha256:" + digest(c.Image), ContainerID: "containerd://" + digest(pod.Name+c.Name),
			Ready: true, Started: new(true), State: v1.ContainerState{Running: &v1.ContainerStateRunning{StartedAt: now}},
			AllocatedResources: c.Resources.Requests, Resources: &c.Resources,
		}
		for _, mount := range c.VolumeMounts {
			running.VolumeMounts = append(running.VolumeMounts, v1.VolumeMountStatus{Name: mount.Name, MountPath: mount.MountPath})
		}
		status.ContainerStatuses = append(status.ContainerStatuses, running)
	}
}

// SetReady changes a running pod as a probe's verdict does.
func SetReady(pod *v1.Pod, ready bool) {
	verdict := v1.ConditionFalse
	if ready {
		verdict = v1.ConditionTrue
	}
	for i, condition := range pod.Status.Conditions {
		if condition.Type == v1.PodReady || condition.Type == v1.ContainersReady {
			pod.Status.Conditions[i] = v1.PodCondition{Type: condition.Type, Status: verdict, LastTransitionTime: metav1.Now()}
		}
	}
	pod.Status.ContainerStatuses[0].Ready = ready
}
