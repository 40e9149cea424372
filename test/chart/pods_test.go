package chart_test

import (
	"slices"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/klog/v2"

	"github.com/tropopause/tropopause/internal/looptest"
)

func TestEveryPodCanStartOnANodeWithNoAddress(t *testing.T) {
	all := render(t)
	for name, pod := range map[string]v1.PodSpec{
		cloudManager: all.pod(t, cloudManager), nodePlugin: all.pod(t, nodePlugin), coreManager: staticPod(t, "").Spec,
	} {
		container := pod.Containers[0]
		if !pod.HostNetwork || pod.DNSPolicy != v1.DNSDefault || pod.PriorityClassName != "system-node-critical" {
			t.Errorf("%s: want the host's network and resolver, and critical priority", name)
		}
		for _, variable := range container.Env {
			if from := variable.ValueFrom; from != nil && from.FieldRef != nil && strings.HasPrefix(from.FieldRef.FieldPath, "status.") {
				t.Errorf("%s: %s waits for the node's address", name, variable.Name)
			}
		}
		for _, probe := range probesOf(pod) {
			if probe == nil || probe.HTTPGet.Host != "127.0.0.1" {
				t.Errorf("%s: want a probe of 127.0.0.1: %v", name, probe)
			}
		}
		if requests := container.Resources.Requests; requests.Cpu().IsZero() || requests.Memory().IsZero() {
			t.Errorf("%s: want requests of CPU and memory: %v", name, requests)
		}
		if !*container.SecurityContext.ReadOnlyRootFilesystem {
			t.Errorf("%s can write to its image", name)
		}
	}
}

func probesOf(pod v1.PodSpec) []*v1.Probe {
	container := pod.Containers[0]
	return []*v1.Probe{container.StartupProbe, container.LivenessProbe, container.ReadinessProbe}
}

func TestTheDaemonSetsTolerateANewNodeAndNeverSurge(t *testing.T) {
	all := render(t)
	for _, component := range []string{cloudManager, nodePlugin} {
		spec := all.daemonSet(t, component).Spec
		if rolling := spec.UpdateStrategy.RollingUpdate; rolling.MaxSurge.String() != "0" {
			t.Errorf("%s would start a second pod on the same port: %v", component, rolling)
		}
		for _, taint := range []v1.Taint{
			{Key: "node.cloudprovider.kubernetes.io/uninitialized", Value: "true", Effect: v1.TaintEffectNoSchedule},
			{Key: "node-role.kubernetes.io/control-plane", Effect: v1.TaintEffectNoSchedule},
			{Key: v1.TaintNodeNotReady, Effect: v1.TaintEffectNoSchedule},
			{Key: v1.TaintNodeNetworkUnavailable, Effect: v1.TaintEffectNoSchedule},
			{Key: "example.com/network-agent-not-ready", Value: "true", Effect: v1.TaintEffectNoExecute},
		} {
			tolerates := func(toleration v1.Toleration) bool {
				return toleration.ToleratesTaint(klog.Background(), &taint, false)
			}
			if !slices.ContainsFunc(spec.Template.Spec.Tolerations, tolerates) {
				t.Errorf("%s does not tolerate %s", component, taint.ToString())
			}
		}
	}
}

func TestWhereThePodsRun(t *testing.T) {
	const controlPlane = "node-role.kubernetes.io/control-plane"
	defaults, selected := render(t), render(t, everything()...)
	for _, c := range []struct {
		all                     objects
		label, value, os        string
		wantManager, wantPlugin bool
	}{
		{defaults, controlPlane, "", "linux", true, true},
		{defaults, controlPlane, "true", "linux", true, true},
		{defaults, "worker", "", "linux", false, true},
		{defaults, "worker", "", "windows", false, false},
		{selected, controlPlane, "", "linux", false, false},
		{selected, "example.com/cloud", "east", "linux", true, true},
	} {
		node := &v1.Node{ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{c.label: c.value, v1.LabelOSStable: c.os}}}
		for component, want := range map[string]bool{cloudManager: c.wantManager, nodePlugin: c.wantPlugin} {
			if got := looptest.Must(nodeaffinity.GetRequiredNodeAffinity(&v1.Pod{Spec: c.all.pod(t, component)}).Match(node))(t); got != want {
				t.Errorf("%s runs on %v: %t, want %t", component, node.Labels, got, want)
			}
		}
	}
}

func TestTheManagerIsUnprivilegedAndListensOnlyWhereAsked(t *testing.T) {
	pod := render(t).pod(t, cloudManager)
	container := pod.Containers[0].SecurityContext
	if !*pod.SecurityContext.RunAsNonRoot || *container.AllowPrivilegeEscalation || !slices.Contains(container.Capabilities.Drop, "ALL") {
		t.Errorf("the manager has privileges: %v, %v", pod.SecurityContext, container)
	}
	for set, want := range map[string]string{"monitoring.alerts=true": "127.0.0.1", "monitoring.service=true": "0.0.0.0", "monitoring.serviceMonitor=true": "0.0.0.0"} {
		wantText(t, strings.Join(render(t, "--set="+set).pod(t, cloudManager).Containers[0].Args, " "), "--bind-address="+want)
	}
}

func TestThePluginsMountsAreTheHosts(t *testing.T) {
	pod := render(t, everything()...).pod(t, nodePlugin)
	const dir = "/data/kubelet"
	wantText(t, strings.Join(pod.Containers[0].Args, " "), "--kubelet-dir="+dir+" ", "--max-volumes=20")
	mount, volume := pod.Containers[0].VolumeMounts[0], pod.Volumes[0]
	if mount.Name != volume.Name || mount.MountPath != dir || volume.HostPath.Path != dir || *mount.MountPropagation != v1.MountPropagationBidirectional {
		t.Errorf("want the kubelet's folder at its own path, and shared both ways: %v, %v", &mount, &volume)
	}
	if *pod.AutomountServiceAccountToken {
		t.Error("the privileged pod gets a token")
	}
}
