package coremanager

import (
	"reflect"
	"testing"

	"github.com/google/go-cmp/cmp"
	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"pgregory.net/rapid"

	"github.com/tropopause/tropopause/internal/proptest"
)

// slimPod has only what the loops read.
func slimPod() *v1.Pod {
	cpu := v1.ResourceList{v1.ResourceCPU: resource.MustParse("1")}
	container := v1.Container{
		Name: "app", Ports: []v1.ContainerPort{{Name: "http", ContainerPort: 80}},
		Resources: v1.ResourceRequirements{Requests: cpu}, RestartPolicy: new(v1.ContainerRestartPolicyAlways),
	}
	status := func(state v1.ContainerState) []v1.ContainerStatus {
		return []v1.ContainerStatus{{
			Name: "app", Ready: true, RestartCount: 2, State: state,
			AllocatedResources: cpu, Resources: &v1.ResourceRequirements{Requests: cpu},
		}}
	}
	return &v1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Name: "a", Labels: map[string]string{"app": "a"}, Finalizers: []string{"example.com/hold"},
			Annotations:     map[string]string{v1.PodDeletionCost: "5"},
			OwnerReferences: []metav1.OwnerReference{{UID: "owner", Controller: new(true)}},
		},
		Spec: v1.PodSpec{
			NodeName: "n", Hostname: "h", Subdomain: "s", PriorityClassName: "high", ActiveDeadlineSeconds: new(int64(9)),
			Tolerations: []v1.Toleration{{Key: "k"}}, Affinity: &v1.Affinity{PodAffinity: &v1.PodAffinity{}}, Overhead: cpu,
			InitContainers: []v1.Container{container}, Containers: []v1.Container{container},
			ResourceClaims: []v1.PodResourceClaim{{Name: "gpu", ResourceClaimTemplateName: new("t")}},
			Volumes: []v1.Volume{
				{Name: "claim", VolumeSource: v1.VolumeSource{PersistentVolumeClaim: &v1.PersistentVolumeClaimVolumeSource{ClaimName: "c"}}},
				{Name: "scratch", VolumeSource: v1.VolumeSource{Ephemeral: &v1.EphemeralVolumeSource{}}},
				{Name: "disk", VolumeSource: v1.VolumeSource{AWSElasticBlockStore: &v1.AWSElasticBlockStoreVolumeSource{VolumeID: "vol-1"}}},
			},
		},
		Status: v1.PodStatus{
			Phase: v1.PodRunning, PodIP: "10.0.0.2", PodIPs: []v1.PodIP{{IP: "10.0.0.2"}},
			StartTime:                  new(metav1.Unix(1, 0)),
			Conditions:                 []v1.PodCondition{{Type: v1.PodReady, Status: v1.ConditionFalse, Message: "why"}},
			ResourceClaimStatuses:      []v1.PodResourceClaimStatus{{Name: "gpu", ResourceClaimName: new("c")}},
			InitContainerStatuses:      status(v1.ContainerState{Terminated: &v1.ContainerStateTerminated{}}),
			ContainerStatuses:          status(v1.ContainerState{Running: &v1.ContainerStateRunning{}}),
			EphemeralContainerStatuses: status(v1.ContainerState{Waiting: &v1.ContainerStateWaiting{}}),
		},
	}
}

func TestACachedPodHasWhatTheLoopsReadAndNoMore(t *testing.T) {
	pod := slimPod()
	pod.Annotations["example.com/note"] = "long"
	pod.Spec.Containers[0].Env = []v1.EnvVar{{Name: "PASSWORD", Value: "secret"}}
	pod.Spec.Volumes = append(pod.Spec.Volumes, v1.Volume{Name: "token", VolumeSource: v1.VolumeSource{Projected: &v1.ProjectedVolumeSource{}}})
	pod.Status.ContainerStatuses[0].ImageID, pod.Status.ContainerStatuses[0].State.Running.StartedAt = "sha256:0", metav1.Now()
	Declare().Trim(pod)
	if diff := cmp.Diff(slimPod(), pod); diff != "" {
		t.Error(diff)
	}
}

func TestACachedNodeHasTheStatusThatTheLoopsRead(t *testing.T) {
	want := v1.NodeStatus{
		Allocatable:  v1.ResourceList{v1.ResourceCPU: resource.MustParse("1")},
		Conditions:   []v1.NodeCondition{{Type: v1.NodeReady}},
		VolumesInUse: []v1.UniqueVolumeName{"a"}, VolumesAttached: []v1.AttachedVolume{{Name: "a"}},
	}
	node := &v1.Node{Status: want}
	node.Status.Images, node.Status.Capacity, node.Status.NodeInfo.KubeletVersion = []v1.ContainerImage{{}}, want.Allocatable, "v1.34.3"
	Declare().Trim(node)
	if diff := cmp.Diff(want, node.Status); diff != "" {
		t.Error(diff)
	}
}

func TestOnlyTheRootCertificatesKeepTheirData(t *testing.T) {
	for name, want := range map[string]int{"kube-root-ca.crt": 1, "settings": 0} {
		configMap := &v1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name}, Data: map[string]string{"ca.crt": "text"}}
		if Declare().Trim(configMap); len(configMap.Data) != want {
			t.Errorf("%s has the data %v", name, configMap.Data)
		}
	}
}

func TestOnlyAnUnfinishedJobKeepsItsTemplate(t *testing.T) {
	for condition, want := range map[batchv1.JobConditionType]int{batchv1.JobFailureTarget: 1, batchv1.JobFailed: 0} {
		job := &batchv1.Job{Status: batchv1.JobStatus{Conditions: []batchv1.JobCondition{{Type: condition, Status: v1.ConditionTrue}}}}
		job.Spec.Template.Spec = slimPod().Spec
		if Declare().Trim(job); len(job.Spec.Template.Spec.Containers) != want {
			t.Errorf("with %s it has the template %v", condition, job.Spec.Template)
		}
	}
}

func TestSiblingsShareWhatTheyHaveInCommon(t *testing.T) {
	trim, a, b := Declare().Trim, slimPod(), slimPod()
	trim(a)
	trim(b)
	if reflect.ValueOf(a.Labels).Pointer() != reflect.ValueOf(b.Labels).Pointer() ||
		&a.Spec.Containers[0] != &b.Spec.Containers[0] || &a.Status.ContainerStatuses[0] != &b.Status.ContainerStatuses[0] {
		t.Error("each pod has copies of its own")
	}
}

func TestSharingChangesNoPod(t *testing.T) {
	proptest.Check(t, func(t *rapid.T) {
		trim, word := newTrimmer().trim, rapid.SampledFrom([]string{"1", "2"})
		var cached, want []*v1.Pod
		for range rapid.IntRange(1, 8).Draw(t, "pods") {
			pod := slimPod()
			pod.OwnerReferences[0].UID = types.UID(word.Draw(t, "owner"))
			pod.Labels["app"], pod.Spec.Tolerations[0].Key = word.Draw(t, "label"), word.Draw(t, "toleration")
			pod.Spec.Containers[0].Resources.Requests[v1.ResourceCPU] = resource.MustParse(word.Draw(t, "cpu"))
			pod.Status.ContainerStatuses[0].Ready = rapid.Bool().Draw(t, "ready")
			cached, want = append(cached, pod), append(want, pod.DeepCopy())
			trim(pod)
			trim(rapid.SampledFrom(cached).Draw(t, "again"))
		}
		if !reflect.DeepEqual(want, cached) {
			t.Fatal(cmp.Diff(want, cached))
		}
	})
}
