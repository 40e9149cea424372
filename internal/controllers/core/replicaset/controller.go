// Package replicaset keeps each ReplicaSet's number of pods running.
package replicaset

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
		Name:        "replicaset-controller",
		Aliases:     []string{"replicaset"},
		Summary:     "Keeps each ReplicaSet's number of pods running.",
		EventSource: "replicaset-controller",
		Watches: []schema.GroupVersionResource{
			appsv1.SchemeGroupVersion.WithResource("replicasets"),
			v1.SchemeGroupVersion.WithResource("pods"),
			v1.SchemeGroupVersion.WithResource("namespaces"),
		},
		Rules: []rbacv1.PolicyRule{
			access.Rule("apps", "replicasets", "get"),
			access.Rule("apps", "replicasets/status replicasets/finalizers", "update"),
			access.Rule("", "pods", "list create patch delete"),
		},
		Flags: func(flags *pflag.FlagSet) {
			concurrency.AddFlag(flags, "concurrent-replicaset-syncs", 5, "How many ReplicaSets are synced at once.")
		},
		Validate: concurrency.Validate,
		Setup: func(_ context.Context, loop *manager.Loop) error {
			return replicas.Setup(loop, kind(loop), concurrency.Count())
		},
	}
}

func kind(loop *manager.Loop) replicas.Kind[*appsv1.ReplicaSet] {
	client := loop.Client.AppsV1()
	return replicas.Kind[*appsv1.ReplicaSet]{
		OwnerKind: workload.OwnerKind[*appsv1.ReplicaSet]{
			Kind:     appsv1.SchemeGroupVersion.WithKind("ReplicaSet"),
			Informer: loop.Informers.Apps().V1().ReplicaSets().Informer(),
			Selector: func(set *appsv1.ReplicaSet) *metav1.LabelSelector { return set.Spec.Selector },
			Get: func(ctx context.Context, namespace, name string) (*appsv1.ReplicaSet, error) {
				return client.ReplicaSets(namespace).Get(ctx, name, metav1.GetOptions{})
			},
		},
		Queue: "replicaset",
		View:  func(set *appsv1.ReplicaSet) *appsv1.ReplicaSet { return set },
		UpdateStatus: func(ctx context.Context, set *appsv1.ReplicaSet, status appsv1.ReplicaSetStatus) (*appsv1.ReplicaSet, error) {
			set = set.DeepCopy()
			set.Status = status
			return client.ReplicaSets(set.Namespace).UpdateStatus(ctx, set, metav1.UpdateOptions{})
		},
	}
}
