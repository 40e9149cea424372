package e2esuite

import (
	"context"
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

const (
	podPort = 8080
	podUser = 65532
)

// startPod creates a pod that writes a page to a volume and serves it from there, so that
// its readiness proves the write. It meets the restricted Pod Security Standard.
func (t *trial) startPod(ctx context.Context, volume v1.VolumeSource) error {
	pod := &v1.Pod{ObjectMeta: t.meta(""), Spec: v1.PodSpec{
		NodeSelector:                 t.nodeLabels(),
		AutomountServiceAccountToken: new(false),
		// It needs no cluster DNS, and a container's first process ignores SIGTERM.
		DNSPolicy:                     v1.DNSDefault,
		TerminationGracePeriodSeconds: new(int64(1)),
		SecurityContext: &v1.PodSecurityContext{
			RunAsNonRoot: new(true), RunAsUser: new(int64(podUser)), RunAsGroup: new(int64(podUser)), FSGroup: new(int64(podUser)),
			SeccompProfile: &v1.SeccompProfile{Type: v1.SeccompProfileTypeRuntimeDefault},
		},
		Volumes: []v1.Volume{{Name: "pages", VolumeSource: volume}},
		Containers: []v1.Container{{
			Name:           "server",
			Image:          t.image,
			Command:        []string{"busybox", "sh", "-c", fmt.Sprintf("echo %s > /pages/index.html && exec busybox httpd -f -p %d -h /pages", programName, podPort)},
			VolumeMounts:   []v1.VolumeMount{{Name: "pages", MountPath: "/pages"}},
			ReadinessProbe: &v1.Probe{PeriodSeconds: 2, ProbeHandler: v1.ProbeHandler{HTTPGet: &v1.HTTPGetAction{Port: intstr.FromInt32(podPort)}}},
			SecurityContext: &v1.SecurityContext{
				AllowPrivilegeEscalation: new(false), ReadOnlyRootFilesystem: new(true),
				Capabilities: &v1.Capabilities{Drop: []v1.Capability{"ALL"}},
			},
		}},
	}}
	// A pod is refused until its account exists.
	err := poll(ctx, t.timeout, func() error {
		_, err := t.client.CoreV1().ServiceAccounts(t.namespace()).Get(ctx, "default", metav1.GetOptions{})
		return err
	}, func(missing error) { t.say("still waiting: %v", missing) })
	if err == nil {
		_, err = create(ctx, t.client.CoreV1().Pods(t.namespace()), pod)
	}
	return err
}

// awaitPod returns the Node on which the check's pod became Ready.
func (t *trial) awaitPod(ctx context.Context) (node string, err error) {
	err = t.await(ctx, "the pod is Ready", func() error {
		pod, err := t.client.CoreV1().Pods(t.namespace()).Get(ctx, t.slug(), metav1.GetOptions{})
		if err != nil {
			return err
		}
		if !slices.ContainsFunc(pod.Status.Conditions, func(c v1.PodCondition) bool { return c.Type == v1.PodReady && c.Status == v1.ConditionTrue }) {
			return fmt.Errorf("it is %s, and not Ready", pod.Status.Phase)
		}
		node = pod.Spec.NodeName
		return nil
	})
	return node, err
}

type getter[T metav1.Object] interface {
	Get(context.Context, string, metav1.GetOptions) (T, error)
}

func awaitGone[T metav1.Object](ctx context.Context, t *trial, kind string, client getter[T], name string) error {
	return t.await(ctx, fmt.Sprintf("the %s %s is gone", kind, name), func() error {
		switch object, err := client.Get(ctx, name, metav1.GetOptions{}); {
		case apierrors.IsNotFound(err):
			return nil
		case err != nil:
			return err
		default:
			return fmt.Errorf("it is still there%s", heldBy(object))
		}
	})
}
