// Package rootca publishes, in every active namespace, the certificates with
// which pods verify the API server.
package rootca

import (
	"context"
	"fmt"

	v1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/klog/v2"

	"github.com/tropopause/tropopause/internal/access"
	"github.com/tropopause/tropopause/internal/manager"
	"github.com/tropopause/tropopause/internal/pernamespace"
	"github.com/tropopause/tropopause/internal/rootbundle"
)

// Controller declares the loop.
func Controller() manager.Controller {
	source := &rootbundle.Source{}
	return manager.Controller{
		Name:    "root-ca-certificate-publisher-controller",
		Aliases: []string{"root-ca-cert-publisher"},
		Summary: "Keeps the API server's root certificates in the ConfigMap kube-root-ca.crt of every active namespace.",
		Account: "root-ca-cert-publisher",
		Watches: []schema.GroupVersionResource{
			v1.SchemeGroupVersion.WithResource("namespaces"),
			v1.SchemeGroupVersion.WithResource("configmaps"),
		},
		Rules: []rbacv1.PolicyRule{
			access.Rule("", "configmaps", "create"),
			access.Rule("", "configmaps", "update", configMapName),
		},
		Flags:    source.AddFlag,
		Validate: source.Validate,
		Setup: func(ctx context.Context, loop *manager.Loop) error {
			roots, err := source.Bundle(loop.Config)
			if err != nil {
				return err
			}
			return setup(ctx, loop, roots)
		},
	}
}

type publisher struct {
	loop         *manager.Loop
	configMaps   corelisters.ConfigMapLister
	certificates string
}

func setup(ctx context.Context, loop *manager.Loop, roots rootbundle.Bundle) error {
	if roots.Trimmed {
		klog.FromContext(ctx).Info("The root CA file holds more than certificates; only they are published")
	} else if roots.Text == "" {
		klog.FromContext(ctx).Info("No root CA is known, so new namespaces get an empty bundle; set --root-ca-file")
	}
	configMaps := loop.Informers.Core().V1().ConfigMaps()
	p := &publisher{loop: loop, configMaps: configMaps.Lister(), certificates: roots.Text}
	pernamespace.Keep(loop, pernamespace.Object{
		Name: configMapName, Informer: configMaps.Informer(), Queue: "root_ca_cert_publisher", Ensure: p.ensure,
	})
	return nil
}

func (p *publisher) ensure(ctx context.Context, namespace string) error {
	current, _ := p.configMaps.ConfigMaps(namespace).Get(configMapName) // Nil if there is none.
	wanted, changed := decide(current, p.certificates)
	if !changed {
		return nil
	}
	var written *v1.ConfigMap
	var err error
	if client := p.loop.Client.CoreV1().ConfigMaps(namespace); current == nil {
		written, err = client.Create(ctx, wanted, metav1.CreateOptions{})
	} else {
		written, err = client.Update(ctx, wanted, metav1.UpdateOptions{})
	}
	if err != nil {
		err = fmt.Errorf("writing ConfigMap %s/%s: %w", namespace, configMapName, err)
		if wanted.Immutable != nil && *wanted.Immutable {
			return manager.Stuck(fmt.Errorf("%w; it is immutable, so delete it to have it made again", err))
		}
		return err
	}
	p.loop.Wrote(ctx, written)
	if current != nil {
		klog.FromContext(ctx).Info("Corrected the published root certificates")
	}
	return nil
}
