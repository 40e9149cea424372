// Package bootstrapsigner signs the ConfigMap cluster-info with each bootstrap token, so
// that a machine which has only a token can tell that it has found the right cluster.
package bootstrapsigner

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"time"

	v1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/cluster-bootstrap/token/api"
	"k8s.io/klog/v2"

	"github.com/tropopause/tropopause/internal/access"
	"github.com/tropopause/tropopause/internal/bootstraptoken"
	"github.com/tropopause/tropopause/internal/live"
	"github.com/tropopause/tropopause/internal/manager"
	"github.com/tropopause/tropopause/internal/subset"
)

// Controller declares the loop.
func Controller() manager.Controller {
	return manager.Controller{
		Name:         "bootstrap-signer-controller",
		Aliases:      []string{"bootstrapsigner"},
		Summary:      "Keeps a signature of the kubeconfig in the ConfigMap cluster-info for each bootstrap token.",
		Account:      "bootstrap-signer",
		OffByDefault: true,
		Subsets:      []subset.Subset{clusterInfo(), bootstraptoken.Secrets()},
		NamespaceRules: map[string][]rbacv1.PolicyRule{
			metav1.NamespacePublic: {access.Rule("", "configmaps", "update", api.ConfigMapClusterInfo)},
		},
		Setup: setup,
	}
}

// clusterInfo is needed because the shared cache of ConfigMaps has no data.
func clusterInfo() subset.Subset {
	return subset.Subset{Selection: subset.Selection{
		Resource:  v1.SchemeGroupVersion.WithResource("configmaps"),
		Namespace: metav1.NamespacePublic, FieldSelector: "metadata.name=" + api.ConfigMapClusterInfo,
	}}
}

type signer struct {
	loop       *manager.Loop
	configMaps corelisters.ConfigMapNamespaceLister
	tokens     corelisters.SecretLister
}

func setup(_ context.Context, loop *manager.Loop) error {
	configMaps, configMapsErr := loop.Subset(clusterInfo())
	tokens, tokensErr := loop.Subset(bootstraptoken.Secrets())
	if err := errors.Join(configMapsErr, tokensErr); err != nil {
		return err
	}
	s := &signer{
		loop:       loop,
		configMaps: corelisters.NewConfigMapLister(configMaps.GetIndexer()).ConfigMaps(metav1.NamespacePublic),
		tokens:     corelisters.NewSecretLister(tokens.GetIndexer()),
	}
	worker := manager.NewWorker(loop, manager.WorkerSpec[string]{Name: "bootstrap_signer_queue", Sync: s.sync})
	for _, informer := range []cache.SharedIndexInformer{configMaps, tokens} {
		manager.Watch(loop, informer, func(_, _ metav1.Object) { worker.Add(api.ConfigMapClusterInfo) })
	}
	return nil
}

func (s *signer) sync(ctx context.Context, name string) error {
	info, _ := s.configMaps.Get(name) // Nil if there is none.
	if info == nil {
		return nil
	}
	tokens, err := s.tokens.List(labels.Everything())
	if err != nil {
		return fmt.Errorf("listing the cached bootstrap tokens: %w", err)
	}
	signed, until, err := bootstraptoken.Sign(info.Data, tokens, time.Now())
	if err == nil && !maps.Equal(signed, info.Data) {
		err = s.publish(ctx, info.DeepCopy(), signed)
	}
	if err != nil || until == nil {
		return err
	}
	return manager.WaitUntil(*until, "a token expires at")
}

func (s *signer) publish(ctx context.Context, info *v1.ConfigMap, signed map[string]string) error {
	info.Data = signed
	// The resource version makes this fail if the kubeconfig has changed since it was signed.
	written, err := s.loop.Client.CoreV1().ConfigMaps(info.Namespace).Update(ctx, info, metav1.UpdateOptions{})
	switch {
	case live.Gone(err):
		return nil
	case apierrors.IsInvalid(err) && info.Immutable != nil && *info.Immutable:
		return manager.Stuck(fmt.Errorf("the ConfigMap %s/%s cannot be signed: make it again without immutable", info.Namespace, info.Name))
	case err != nil:
		return fmt.Errorf("signing ConfigMap %s/%s: %w", info.Namespace, info.Name, err)
	}
	s.loop.Wrote(ctx, written)
	klog.FromContext(ctx).V(2).Info("Updated the signatures")
	return nil
}
