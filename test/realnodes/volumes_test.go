//go:build realnodes

package realnodes

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

const (
	// XFS needs 300 MiB. The disks are sparse.
	firstSize = 320 << 20
	grownSize = 2 * firstSize

	chartClass = "tropopause"
	xfsClass   = "xfs"
)

// volume is a claim, and the place in a pod where it is used.
type volume struct {
	name, class string
	raw         bool
}

// file is where the workload keeps a record: in the filesystem, or on the device.
func (v volume) file() string {
	if v.raw {
		return "/dev/" + v.name
	}
	return "/" + v.name + "/record"
}

func (v volume) addTo(pod *v1.PodSpec) {
	claim := &v1.PersistentVolumeClaimVolumeSource{ClaimName: v.name}
	pod.Volumes = append(pod.Volumes, v1.Volume{Name: v.name, VolumeSource: v1.VolumeSource{PersistentVolumeClaim: claim}})
	if container := &pod.Containers[0]; v.raw {
		container.VolumeDevices = append(container.VolumeDevices, v1.VolumeDevice{Name: v.name, DevicePath: v.file()})
	} else {
		container.VolumeMounts = append(container.VolumeMounts, v1.VolumeMount{Name: v.name, MountPath: filepath.Dir(v.file())})
	}
}

func (c *cluster) createClaims(t *testing.T, volumes ...volume) {
	t.Helper()
	for _, v := range volumes {
		claim := &v1.PersistentVolumeClaim{
			ObjectMeta: metav1.ObjectMeta{Name: v.name},
			Spec: v1.PersistentVolumeClaimSpec{
				StorageClassName: &v.class,
				AccessModes:      []v1.PersistentVolumeAccessMode{v1.ReadWriteOnce},
				Resources:        v1.VolumeResourceRequirements{Requests: v1.ResourceList{v1.ResourceStorage: *resource.NewQuantity(firstSize, resource.BinarySI)}},
			},
		}
		if v.raw {
			claim.Spec.VolumeMode = new(v1.PersistentVolumeBlock)
		}
		must(c.client.CoreV1().PersistentVolumeClaims(namespace).Create(t.Context(), claim, metav1.CreateOptions{}))(t)
	}
}

func (c *cluster) claim(t *testing.T, v volume) *v1.PersistentVolumeClaim {
	t.Helper()
	return must(c.client.CoreV1().PersistentVolumeClaims(namespace).Get(t.Context(), v.name, metav1.GetOptions{}))(t)
}

func (c *cluster) writeRecord(ctx context.Context, pod *v1.Pod, v volume, text string) error {
	_, err := c.router.request(ctx, http.MethodPut, urlOf(pod)+"/content"+v.file(), text)
	return err
}

func (c *cluster) checkRecord(ctx context.Context, pod *v1.Pod, v volume, want string) error {
	got, err := c.router.request(ctx, http.MethodGet, urlOf(pod)+"/content"+v.file(), "")
	if err != nil {
		return err
	}
	return differs("the record in "+v.name, want, got)
}

func (c *cluster) sizeIn(t *testing.T, pod *v1.Pod, v volume) int {
	t.Helper()
	return must(strconv.Atoi(must(c.router.request(t.Context(), http.MethodGet, urlOf(pod)+"/size"+v.file(), ""))(t)))(t)
}

func (s *story) useVolumes(t *testing.T) {
	class := must(s.client.StorageV1().StorageClasses().Get(t.Context(), chartClass, metav1.GetOptions{}))(t)
	class.ObjectMeta, class.Parameters = metav1.ObjectMeta{Name: xfsClass}, map[string]string{"csi.storage.k8s.io/fstype": "xfs"}
	must(s.client.StorageV1().StorageClasses().Create(t.Context(), class, metav1.CreateOptions{}))(t)
	ext4, xfs, raw := volume{name: "ext4", class: chartClass}, volume{name: "xfs", class: xfsClass}, volume{name: "raw", class: chartClass, raw: true}
	all := []volume{ext4, xfs, raw}
	var pod *v1.Pod

	step(t, "a pod writes", func(t *testing.T) {
		s.createClaims(t, all...)
		s.createPod(t, workloadPod("writer", doomedWorker, nil, all...))
		pod = s.awaitPod(t, "writer")
		equal(t, "the node's filesystems", []string{"ext4", "xfs"}, s.stagedFilesystems(t, doomedWorker))
		for _, v := range all {
			succeeds(t, s.writeRecord(t.Context(), pod, v, "written to "+v.name))
			if size := s.sizeIn(t, pod, v); size > firstSize || size < firstSize/2 {
				t.Errorf("%s has %d bytes of a disk of %d", v.name, size, firstSize)
			}
		}
	})
	step(t, "XFS and a raw device grow in use", func(t *testing.T) {
		for _, v := range all {
			patch := fmt.Appendf(nil, `{"spec":{"resources":{"requests":{"storage":"%d"}}}}`, grownSize)
			must(s.client.CoreV1().PersistentVolumeClaims(namespace).Patch(t.Context(), v.name, types.MergePatchType, patch, metav1.PatchOptions{}))(t)
		}
		s.awaitGrowth(t, pod, xfs, raw)
		equal(t, "the container", containerID(t, pod), containerID(t, s.pod(t, namespace, pod.Name)))
	})
	step(t, "ext4 grows in use or its claim says why not", func(t *testing.T) {
		eventually(t, func() error {
			for _, condition := range s.claim(t, ext4).Status.Conditions {
				if condition.Type == v1.PersistentVolumeClaimNodeResizeError && strings.Contains(condition.Message, "CAP_SYS_RESOURCE") {
					t.Log("This machine cannot grow a mounted ext4.")
					return nil
				}
			}
			return s.checkGrown(t, pod, ext4)
		})
	})
	step(t, "the data follows the pod to another node", func(t *testing.T) {
		s.deletePod(t, pod.Name)
		s.createPod(t, workloadPod("reader", steadyWorker, nil, all...))
		pod = s.awaitPod(t, "reader")
		for _, v := range all {
			succeeds(t, s.checkRecord(t.Context(), pod, v, "written to "+v.name))
		}
		s.checkHoldsNoDisk(t, doomedWorker)
	})
	step(t, "ext4 has grown once it is staged again", func(t *testing.T) { s.awaitGrowth(t, pod, all...) })
	step(t, "deleting the claims removes the disks", func(t *testing.T) {
		files := s.diskFiles(t)
		equal(t, "disks", len(all), len(files))
		equal(t, "loop devices, with the kubelet's", len(all)+1, loopDevicesOf(t, files))
		s.deletePod(t, pod.Name)
		succeeds(t, s.client.CoreV1().PersistentVolumeClaims(namespace).DeleteCollection(t.Context(), metav1.DeleteOptions{}, metav1.ListOptions{}))
		eventually(t, func() error {
			return errors.Join(
				differs("disks", 0, len(must(s.cloud.ListDisks(t.Context()))(t))),
				differs("volumes", 0, len(must(s.client.CoreV1().PersistentVolumes().List(t.Context(), metav1.ListOptions{}))(t).Items)))
		})
		equal(t, "the disks' files", nil, s.diskFiles(t))
		equal(t, "loop devices", 0, loopDevicesOf(t, files))
		s.checkHoldsNoDisk(t, steadyWorker)
	})
}

func (c *cluster) awaitGrowth(t *testing.T, pod *v1.Pod, volumes ...volume) {
	t.Helper()
	for _, v := range volumes {
		eventually(t, func() error { return c.checkGrown(t, pod, v) })
	}
}

// checkGrown wants both the claim and the pod to show the new size.
func (c *cluster) checkGrown(t *testing.T, pod *v1.Pod, v volume) error {
	t.Helper()
	status, size := c.claim(t, v).Status, c.sizeIn(t, pod, v)
	// A filesystem keeps some of its disk for itself.
	if grown := size == grownSize || !v.raw && size > grownSize*3/4; grown && status.Capacity.Storage().Value() == grownSize {
		return nil
	}
	// The kubelet looks at a pod's claims when the pod changes, or else after a minute or more.
	patch := fmt.Appendf(nil, `{"metadata":{"annotations":{"example.com/touched":"%d"}}}`, time.Now().Unix())
	must(c.client.CoreV1().Pods(namespace).Patch(t.Context(), pod.Name, types.MergePatchType, patch, metav1.PatchOptions{}))(t)
	return fmt.Errorf("%s has %d bytes, and its claim the status %+v", v.name, size, status)
}

// stagedFilesystems returns the sorted types of the CSI volumes that a node has staged.
func (c *cluster) stagedFilesystems(t *testing.T, node string) (kinds []string) {
	t.Helper()
	for line := range strings.Lines(c.on(t, node, "sort", "--key=3", "/proc/self/mounts")) {
		if fields := strings.Fields(line); strings.HasSuffix(fields[1], "/globalmount") {
			kinds = append(kinds, fields[2])
		}
	}
	return kinds
}

func (c *cluster) checkHoldsNoDisk(t *testing.T, node string) {
	t.Helper()
	equal(t, "the filesystems of "+node, nil, c.stagedFilesystems(t, node))
	equal(t, "the disks of "+node, "", c.on(t, node, "ls", "/dev/disk/by-id"))
}

func (c *cluster) diskFiles(t *testing.T) (files []string) {
	t.Helper()
	dir := filepath.Join(c.dir, "cloud", "disks")
	for _, entry := range must(os.ReadDir(dir))(t) {
		files = append(files, filepath.Join(dir, entry.Name()))
	}
	return files
}
