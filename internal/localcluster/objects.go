package localcluster

import (
	"context"
	"errors"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coreapply "k8s.io/client-go/applyconfigurations/core/v1"

	"github.com/tropopause/tropopause/internal/clusterspec"
	"github.com/tropopause/tropopause/internal/manifest"
)

const (
	csiDriver = "local.tropopause.dev"
	// specConfigMap is in kube-system, and has the applied spec under appliedFile.
	specConfigMap = "tropopause-cluster-spec"
)

const storage = `apiVersion: storage.k8s.io/v1
kind: CSIDriver
metadata: {name: ` + csiDriver + `}
spec: {attachRequired: true}
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: local
  annotations: {storageclass.kubernetes.io/is-default-class: "true"}
provisioner: ` + csiDriver + `
volumeBindingMode: WaitForFirstConsumer
allowVolumeExpansion: true
`

func applyOptions() metav1.ApplyOptions {
	return metav1.ApplyOptions{FieldManager: "local-cluster", Force: true}
}

// prepareAPI makes what the nodes and the managers need before they start.
func (c *Cluster) prepareAPI(ctx context.Context) error {
	ctx, cancel := c.patiently(ctx)
	defer cancel()
	return await(ctx, func() (err error) {
		// Whoever held these died with the last run, as the folder's lock proves.
		for _, name := range clientNames() {
			err = errors.Join(err, c.freeLease(ctx, name))
		}
		if c.sandboxed() {
			err = errors.Join(err, c.controlPlane.PublishEndpoints(ctx), c.openToJoiners(ctx, c.target().spec))
		}
		return err
	})
}

// publish brings the objects that come from the spec up to date, and writes nothing if they are.
func (c *Cluster) publish(ctx context.Context, spec *clusterspec.Spec) error {
	text, err := encodeApplied(spec)
	if err != nil {
		return err
	}
	stored := coreapply.ConfigMap(specConfigMap, metav1.NamespaceSystem).WithData(map[string]string{appliedFile: string(text)})
	if _, err := c.Client.CoreV1().ConfigMaps(metav1.NamespaceSystem).Apply(ctx, stored, applyOptions()); err != nil {
		return err
	}
	if spec.Cluster.Spec.CloudManager.Implementation != clusterspec.None {
		if err := manifest.Apply(ctx, c.controlPlane.AdminConfig(), []byte(storage)); err != nil {
			return err
		}
	}
	return errors.Join(c.bindJoiners(ctx, joinTokens(spec)), c.publishTokens(ctx, spec.Cluster.Spec.BootstrapTokens))
}
