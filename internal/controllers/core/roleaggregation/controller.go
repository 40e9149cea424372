// Package roleaggregation keeps the rules of each aggregated ClusterRole equal to those
// of the roles that it selects.
package roleaggregation

import (
	"context"
	"encoding/json"
	"fmt"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	rbaclisters "k8s.io/client-go/listers/rbac/v1"
	"k8s.io/klog/v2"

	"github.com/tropopause/tropopause/internal/access"
	"github.com/tropopause/tropopause/internal/cacheindex"
	"github.com/tropopause/tropopause/internal/manager"
)

// name is also the field manager, which deployment tools are told to leave the rules to.
const name = "clusterrole-aggregation-controller"

// Controller declares the loop.
func Controller() manager.Controller {
	return manager.Controller{
		Name:    name,
		Aliases: []string{"clusterrole-aggregation"},
		Summary: "Gives each aggregated ClusterRole, such as admin, edit and view, the rules of the roles that it selects.",
		Watches: []schema.GroupVersionResource{rbacv1.SchemeGroupVersion.WithResource("clusterroles")},
		Rules:   []rbacv1.PolicyRule{access.Rule(rbacv1.GroupName, "clusterroles", "patch escalate")},
		Setup:   setup,
	}
}

type aggregator struct {
	loop  *manager.Loop
	roles rbaclisters.ClusterRoleLister
}

func setup(_ context.Context, loop *manager.Loop) error {
	roles := loop.Informers.Rbac().V1().ClusterRoles()
	a := &aggregator{loop: loop, roles: roles.Lister()}
	worker := manager.NewWorker(loop, manager.WorkerSpec[string]{Name: "ClusterRoleAggregator", Concurrency: 5, Sync: a.sync})
	var aggregated cacheindex.Index[*rbacv1.ClusterRole]
	if err := aggregated.Add(roles.Informer(), "roleaggregation/aggregated", keyIfAggregated); err != nil {
		return err
	}
	// Any role may be a source of any other, and few are aggregated.
	manager.Watch(loop, roles.Informer(), func(_, _ *rbacv1.ClusterRole) {
		for _, role := range aggregated.Get("") {
			worker.Add(role.Name)
		}
	})
	return nil
}

func keyIfAggregated(role *rbacv1.ClusterRole) []string {
	if role.AggregationRule == nil {
		return nil
	}
	return []string{""}
}

func (a *aggregator) sync(ctx context.Context, roleName string) error {
	role, _ := a.roles.Get(roleName) // Nil if there is none.
	if role == nil || role.AggregationRule == nil {
		return nil
	}
	all, err := a.roles.List(labels.Everything())
	if err != nil {
		return fmt.Errorf("listing the cached ClusterRoles: %w", err)
	}
	rules, err := aggregate(role, all)
	if err != nil || sameRules(rules, role.Rules) {
		return manager.Stuck(err)
	}
	// A typed apply would leave an empty list out, and so leave rules that another manager wrote.
	body, err := json.Marshal(map[string]any{
		"apiVersion": rbacv1.SchemeGroupVersion.String(), "kind": "ClusterRole", "rules": rules,
		// These keep the write from a role that has since been deleted, or is no longer aggregated.
		"metadata": map[string]any{"name": role.Name, "uid": role.UID, "resourceVersion": role.ResourceVersion},
	})
	if err != nil {
		return err
	}
	written, err := a.loop.Client.RbacV1().ClusterRoles().Patch(ctx, role.Name, types.ApplyPatchType, body, metav1.PatchOptions{FieldManager: name, Force: new(true)})
	if err != nil {
		return fmt.Errorf("writing the rules of ClusterRole %s: %w", role.Name, err)
	}
	a.loop.Wrote(ctx, written)
	klog.FromContext(ctx).V(2).Info("Updated the rules", "count", len(rules))
	return nil
}
