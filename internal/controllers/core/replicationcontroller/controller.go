// Package replicationcontroller keeps each ReplicationController's number of pods running.
package replicationcontroller

import (
	"context"

	"github.com/spf13/pflag"
	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/tropopause/tropopause/internal/access"
	"github.com/tropopause/tropopause/internal/manager"
	"github.com/tropopause/tropopause/internal/replicas"
	"github.com/tropopause/tropopause/internal/workload"
)

// Controller declares the loop.
func Controller() manager.Controller {
	var concurrency manager.Concurrency
	return manager.Controller{
		Name:        "replicationcontroller-controller",
		Aliases:     []string{"replicationcontroller"},
		Summary:     "Keeps each ReplicationController's number of pods running.",
		Account:     "replication-controller",
		EventSource: "replication-controller",
		Watches: []schema.GroupVersionResource{
			v1.SchemeGroupVersion.WithResource("replicationcontrollers"),
			v1.SchemeGroupVersion.WithResource("pods"),
			v1.SchemeGroupVersion.WithResource("namespaces"),
		},
		Rules: []rbacv1.PolicyRule{
			access.Rule("", "replicationcontrollers", "get"),
			access.Rule("", "replicationcontrollers/status replicationcontrollers/finalizers", "update"),
			access.Rule("", "pods", "list create patch delete"),
		},
		Flags: func(flags *pflag.FlagSet) {
			concurrency.AddFlag(flags, "concurrent-rc-syncs", 5, "How many ReplicationControllers are synced at once.")
		},
		Validate: concurrency.Validate,
		Setup: func(_ context.Context, loop *manager.Loop) error {
			return replicas.Setup(loop, kind(loop), concurrency.Count())
		},
	}
}

func kind(loop *manager.Loop) replicas.Kind[*v1.ReplicationController] {
	client := loop.Client.CoreV1()
	return replicas.Kind[*v1.ReplicationController]{
		OwnerKind: workload.OwnerKind[*v1.ReplicationController]{
			Kind:     v1.SchemeGroupVersion.WithKind("ReplicationController"),
			Informer: loop.Informers.Core().V1().ReplicationControllers().Informer(),
			Selector: selector,
			Get: func(ctx context.Context, namespace, name string) (*v1.ReplicationController, error) {
				return client.ReplicationControllers(namespace).Get(ctx, name, metav1.GetOptions{})
			},
		},
		Queue: "replicationmanager",
		View:  asReplicaSet,
		UpdateStatus: func(ctx context.Context, rc *v1.ReplicationController, status appsv1.ReplicaSetStatus) (*v1.ReplicationController, error) {
			return client.ReplicationControllers(rc.Namespace).UpdateStatus(ctx, withStatus(rc, status), metav1.UpdateOptions{})
		},
	}
}
