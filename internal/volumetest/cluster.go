package volumetest

import (
	"context"
	"fmt"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"

	"github.com/tropopause/tropopause/internal/looptest"
)

// Cluster is a test's API server, with the kinds that volumes involve.
// Namespaced ones are in the default namespace.
type Cluster struct {
	*looptest.Env
	T           *testing.T
	Volumes     Kind[*v1.PersistentVolume]
	Claims      Kind[*v1.PersistentVolumeClaim]
	Pods        Kind[*v1.Pod]
	Nodes       Kind[*v1.Node]
	Classes     Kind[*storagev1.StorageClass]
	Drivers     Kind[*storagev1.CSIDriver]
	Attachments Kind[*storagev1.VolumeAttachment]
}

// In wraps a test's environment.
func In(t *testing.T, env *looptest.Env) *Cluster {
	core, storage := env.Client.CoreV1(), env.Client.StorageV1()
	return &Cluster{
		Env:         env,
		T:           t,
		Volumes:     Kind[*v1.PersistentVolume]{t, core.PersistentVolumes()},
		Claims:      Kind[*v1.PersistentVolumeClaim]{t, core.PersistentVolumeClaims(metav1.NamespaceDefault)},
		Pods:        Kind[*v1.Pod]{t, core.Pods(metav1.NamespaceDefault)},
		Nodes:       Kind[*v1.Node]{t, core.Nodes()},
		Classes:     Kind[*storagev1.StorageClass]{t, storage.StorageClasses()},
		Drivers:     Kind[*storagev1.CSIDriver]{t, storage.CSIDrivers()},
		Attachments: Kind[*storagev1.VolumeAttachment]{t, storage.VolumeAttachments()},
	}
}

// StartStock runs one loop of the stock kube-controller-manager until stop is
// called or the test ends.
func (c *Cluster) StartStock(controller string) (stop func()) {
	c.T.Helper()
	return c.Env.StartStock("--controllers="+controller, "--pvclaimbinder-sync-period=1s")
}

// Equal is a check that passes once observe returns want.
func Equal[T any](observe func() T, want T) func() error {
	return func() error {
		if diff := cmp.Diff(want, observe(), cmpopts.EquateEmpty()); diff != "" {
			return fmt.Errorf("(-want +got):\n%s", diff)
		}
		return nil
	}
}

type client[T any] interface {
	Create(context.Context, T, metav1.CreateOptions) (T, error)
	Get(context.Context, string, metav1.GetOptions) (T, error)
	Update(context.Context, T, metav1.UpdateOptions) (T, error)
	Delete(context.Context, string, metav1.DeleteOptions) error
}

// Kind makes requests that fail the test on any error.
type Kind[T metav1.Object] struct {
	t      *testing.T
	client client[T]
}

// KindOf wraps the client of any other kind.
func KindOf[T metav1.Object](t *testing.T, c client[T]) Kind[T] { return Kind[T]{t, c} }

// Create returns the stored object.
func (k Kind[T]) Create(object T) T {
	k.t.Helper()
	return looptest.Must(k.client.Create(k.t.Context(), object, metav1.CreateOptions{}))(k.t)
}

// Get needs the object to exist.
func (k Kind[T]) Get(name string) T {
	k.t.Helper()
	return looptest.Must(k.client.Get(k.t.Context(), name, metav1.GetOptions{}))(k.t)
}

// Gone is a check that passes once the object does not exist.
func (k Kind[T]) Gone(name string) func() error {
	return func() error {
		object, err := k.client.Get(k.t.Context(), name, metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			return nil
		} else if err != nil {
			return err
		}
		return fmt.Errorf("%s exists, with the finalizers %q", name, object.GetFinalizers())
	}
}

// Edit changes an object, less its status.
func (k Kind[T]) Edit(name string, edit func(T)) {
	k.t.Helper()
	k.update(name, edit, k.client.Update)
}

// EditStatus changes an object's status.
func (k Kind[T]) EditStatus(name string, edit func(T)) {
	k.t.Helper()
	k.update(name, edit, k.client.(interface {
		UpdateStatus(context.Context, T, metav1.UpdateOptions) (T, error)
	}).UpdateStatus)
}

func (k Kind[T]) update(name string, edit func(T), update func(context.Context, T, metav1.UpdateOptions) (T, error)) {
	k.t.Helper()
	err := retry.RetryOnConflict(retry.DefaultRetry, func() error {
		object := k.Get(name)
		edit(object)
		_, err := update(k.t.Context(), object, metav1.UpdateOptions{})
		return err
	})
	if err != nil {
		k.t.Fatal(err)
	}
}

// Delete gives no grace period, and leaves finalizers alone.
func (k Kind[T]) Delete(name string) {
	k.t.Helper()
	if err := k.client.Delete(k.t.Context(), name, *metav1.NewDeleteOptions(0)); err != nil {
		k.t.Fatal(err)
	}
}
