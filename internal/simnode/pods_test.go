package simnode_test

import (
	"slices"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tropopause/tropopause/internal/looptest"
)

func (r *rig) createPod(podName string, shape func(*v1.Pod)) {
	r.t.Helper()
	pod := &v1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: podName},
		Spec:       v1.PodSpec{NodeName: name, Containers: []v1.Container{{Name: "app", Image: "app"}}},
	}
	if shape != nil {
		shape(pod)
	}
	looptest.Must(r.Client.CoreV1().Pods("default").Create(r.t.Context(), pod, metav1.CreateOptions{}))(r.t)
}

func (r *rig) pod(podName string) *v1.Pod {
	return looptest.Must(r.Client.CoreV1().Pods("default").Get(r.t.Context(), podName, metav1.GetOptions{}))(r.t)
}

// waitForPhase waits until the node has reported the phase.
func (r *rig) waitForPhase(podName string, phase v1.PodPhase) *v1.Pod {
	r.t.Helper()
	var pod *v1.Pod
	r.Eventually("pod "+podName+" is "+string(phase), func() error {
		pod = r.pod(podName)
		return expect([]string{string(phase), r.config.IP.String()}, []string{string(pod.Status.Phase), pod.Status.HostIP})
	})
	return pod
}

func (r *rig) deletePod(podName string) {
	r.t.Helper()
	pods := r.Client.CoreV1().Pods("default")
	if err := pods.Delete(r.t.Context(), podName, metav1.DeleteOptions{}); err != nil {
		r.t.Fatal(err)
	}
	r.Eventually("pod "+podName+" is gone", func() error {
		_, err := pods.Get(r.t.Context(), podName, metav1.GetOptions{})
		return expect(true, apierrors.IsNotFound(err))
	})
}

func ready(pod *v1.Pod) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(c v1.PodCondition) bool { return c.Type == v1.PodReady && c.Status == v1.ConditionTrue })
}

func TestRunsPodsWithAddressesFromItsRange(t *testing.T) {
	r := newRig(t).start()
	r.createPod("first", func(pod *v1.Pod) { pod.Spec.InitContainers = []v1.Container{{Name: "init", Image: "init"}} })
	r.createPod("host", func(pod *v1.Pod) { pod.Spec.HostNetwork = true })
	r.waitForPhase("first", v1.PodPending)
	check(t, "a host network pod's IP", r.config.IP.String(), r.waitForPhase("host", v1.PodRunning).Status.PodIP)

	// There is room for five pods.
	r.patchNode(`{"spec":{"podCIDRs":["10.1.0.0/29","fd00:1::/64"]}}`)
	first := r.waitForPhase("first", v1.PodRunning)
	check(t, "addresses", []v1.PodIP{{IP: "10.1.0.2"}, {IP: "fd00:1::2"}}, first.Status.PodIPs)
	check(t, "readiness", true, ready(first))

	r.stop()
	later := []string{"a", "b", "c", "d"}
	for _, podName := range later {
		r.createPod(podName, nil)
	}
	looptest.Must(r.Client.CoreV1().Pods("default").Patch(t.Context(), "first", types.StrategicMergePatchType,
		[]byte(`{"status":{"conditions":[{"type":"Ready","status":"False"}]}}`), metav1.PatchOptions{}, "status"))(t)
	r.start()
	var addresses []string
	for _, podName := range later {
		addresses = append(addresses, r.waitForPhase(podName, v1.PodRunning).Status.PodIP)
	}
	slices.Sort(addresses)
	check(t, "addresses after a restart", []string{"10.1.0.3", "10.1.0.4", "10.1.0.5", "10.1.0.6"}, addresses)
	r.Eventually("the first pod is ready again", func() error { return expect(true, ready(r.pod("first"))) })

	r.createPod("extra", nil)
	r.waitForPhase("extra", v1.PodPending)
	r.deletePod("first")
	check(t, "the freed address", "10.1.0.2", r.waitForPhase("extra", v1.PodRunning).Status.PodIP)

	r.createPod("held", func(pod *v1.Pod) { pod.Finalizers, pod.Spec.HostNetwork = []string{"tropopause.dev/test"}, true })
	r.waitForPhase("held", v1.PodRunning)
	if err := r.Client.CoreV1().Pods("default").Delete(t.Context(), "held", metav1.DeleteOptions{}); err != nil {
		t.Fatal(err)
	}
	r.waitForPhase("held", v1.PodSucceeded)
	r.assertGoesQuiet()
}

// createPodWithClaim makes a bound claim, its volume and a pod, all with one name.
func (r *rig) createPodWithClaim(id, csiDriver string) {
	r.t.Helper()
	size, modes := v1.ResourceList{v1.ResourceStorage: resource.MustParse("1Gi")}, []v1.PersistentVolumeAccessMode{v1.ReadWriteOnce}
	looptest.Must(r.Client.CoreV1().PersistentVolumes().Create(r.t.Context(), &v1.PersistentVolume{
		ObjectMeta: metav1.ObjectMeta{Name: id},
		Spec: v1.PersistentVolumeSpec{
			Capacity: size, AccessModes: modes,
			ClaimRef:               &v1.ObjectReference{Namespace: "default", Name: id},
			PersistentVolumeSource: v1.PersistentVolumeSource{CSI: &v1.CSIPersistentVolumeSource{Driver: csiDriver, VolumeHandle: "disk-" + id}},
		},
	}, metav1.CreateOptions{}))(r.t)
	claims := r.Client.CoreV1().PersistentVolumeClaims("default")
	claim := looptest.Must(claims.Create(r.t.Context(), &v1.PersistentVolumeClaim{
		ObjectMeta: metav1.ObjectMeta{Name: id},
		Spec:       v1.PersistentVolumeClaimSpec{VolumeName: id, AccessModes: modes, Resources: v1.VolumeResourceRequirements{Requests: size}},
	}, metav1.CreateOptions{}))(r.t)
	claim.Status.Phase = v1.ClaimBound
	looptest.Must(claims.UpdateStatus(r.t.Context(), claim, metav1.UpdateOptions{}))(r.t)
	r.createPod(id, func(pod *v1.Pod) {
		pod.Spec.Volumes = []v1.Volume{{Name: "data", VolumeSource: v1.VolumeSource{PersistentVolumeClaim: &v1.PersistentVolumeClaimVolumeSource{ClaimName: id}}}}
	})
}

func TestFinishesTheExpansionOfARunningPodsVolume(t *testing.T) {
	r := newRig(t)
	r.config.ClaimInterval = 20 * time.Millisecond
	r.start().patchNode(`{"spec":{"podCIDRs":["10.1.0.0/24"]}}`)
	r.patchNode(`{"status":{"volumesAttached":[{"name":"kubernetes.io/csi/`+driver+`^disk-running","devicePath":""}]}}`, "status")
	claims := r.Client.CoreV1().PersistentVolumeClaims("default")
	for _, id := range []string{"pending", "running"} {
		r.createPodWithClaim(id, driver)
		looptest.Must(claims.Patch(t.Context(), id, types.MergePatchType, []byte(`{"status":{
			"capacity":{"storage":"1Gi"}, "allocatedResources":{"storage":"2Gi"}, "allocatedResourceStatuses":{"storage":"NodeResizePending"},
			"conditions":[{"type":"FileSystemResizePending","status":"True"}]}}`), metav1.PatchOptions{}, "status"))(t)
	}
	status := func(id string) []any {
		status := looptest.Must(claims.Get(t.Context(), id, metav1.GetOptions{}))(t).Status
		return []any{status.Capacity.Storage().String(), len(status.AllocatedResourceStatuses), len(status.Conditions)}
	}
	r.Eventually("the claim has its new size", func() error { return expect([]any{"2Gi", 0, 0}, status("running")) })
	r.requestsDuring(2)
	check(t, "the claim of a pod that has not started", []any{"1Gi", 1, 1}, status("pending"))
}

func TestAPodWaitsForItsVolumeAndHoldsItUntilItIsGone(t *testing.T) {
	r := newRig(t).start()
	r.patchNode(`{"spec":{"podCIDRs":["10.1.0.0/24"]}}`)
	inUse := func(want ...v1.UniqueVolumeName) {
		t.Helper()
		r.Eventually("the volumes in use are reported", func() error { return expect(want, r.node().Status.VolumesInUse) })
	}
	const volume = "kubernetes.io/csi/" + driver + "^disk-db"

	r.createPodWithClaim("db", driver)
	inUse(volume)
	looptest.Must(r.Client.StorageV1().CSIDrivers().Create(t.Context(), &storagev1.CSIDriver{
		ObjectMeta: metav1.ObjectMeta{Name: "share.tropopause.dev"},
		Spec:       storagev1.CSIDriverSpec{AttachRequired: new(false)},
	}, metav1.CreateOptions{}))(t)
	r.createPodWithClaim("share", "share.tropopause.dev")
	r.waitForPhase("share", v1.PodRunning)
	r.assertGoesQuiet()
	check(t, "the phase before the attach", v1.PodPending, r.pod("db").Status.Phase)

	r.patchNode(`{"status":{"volumesAttached":[{"name":"`+volume+`","devicePath":""}]}}`, "status")
	r.waitForPhase("db", v1.PodRunning)
	inUse(volume)

	r.deletePod("db")
	inUse()
	check(t, "volumes attached", 1, len(r.node().Status.VolumesAttached))
}
