package walk

import (
	"context"
	"fmt"
	"net"
	"strconv"
	"strings"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tropopause/tropopause/internal/clusterspec"
	"github.com/tropopause/tropopause/internal/loopdevice"
)

func (w *Walk) real() bool { return w.Busybox != "" }

// server describes a pod that saves what a command prints in a folder, and
// serves it as its page. Simulated nodes pull and run nothing.
func (w *Walk) server(name, dir, command string) v1.PodSpec {
	pod := v1.PodSpec{
		Containers:  []v1.Container{{Name: name, Image: "simulated", Ports: []v1.ContainerPort{{Name: "http", ContainerPort: webPort}}}},
		Tolerations: []v1.Toleration{{Key: clusterspec.ControlPlaneKey, Operator: v1.TolerationOpExists}},
	}
	if w.real() {
		pod.Containers[0].Image = w.Busybox
		pod.Containers[0].Args = []string{"sh", "-c", fmt.Sprintf("%s > %s/index.html && exec busybox httpd -f -p %d -h %[2]s", command, dir, webPort)}
		// There is no cluster DNS, and a container's first process ignores SIGTERM.
		pod.DNSPolicy, pod.TerminationGracePeriodSeconds = v1.DNSDefault, new(int64(1))
	}
	return pod
}

// checkMounted asks the pod which device it has mounted, and the device which disk it is.
func (w *Walk) checkMounted(ctx context.Context, diskID string) error {
	pod, err := w.Client.CoreV1().Pods(w.namespace).Get(ctx, database, metav1.GetOptions{})
	if err != nil {
		return err
	}
	page, err := get(ctx, "http://"+net.JoinHostPort(pod.Status.PodIP, strconv.Itoa(webPort))+"/")
	if err != nil {
		return err
	}
	mount := strings.Fields(page)
	if len(mount) < 3 || !strings.HasPrefix(mount[0], "/dev/loop") {
		return fmt.Errorf("the pod has no disk at %s, but %q", mountPath, page)
	}
	device, filesystem := mount[0], mount[2]
	serial, err := loopdevice.Serial(device)
	if err != nil {
		return err
	}
	if !strings.HasSuffix(serial, ":"+diskID) {
		return fmt.Errorf("the pod has mounted %s, which is %q and not disk %s", device, serial, diskID)
	}
	w.say("the pod has it mounted at %s (%s, %s), and serves a file that it wrote there", mountPath, device, filesystem)
	return nil
}
