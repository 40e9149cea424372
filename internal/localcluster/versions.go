package localcluster

import (
	"fmt"

	"k8s.io/apimachinery/pkg/util/version"
)

// servedFile is in the control plane's folder, and has the oldest version that its API servers last ran.
// The applied spec cannot tell, as it may not have been rolled out.
const servedFile = "kubernetes-version.json"

// checkVersionStep keeps two applies from skipping a minor version.
func (f *folder) checkVersionStep(wanted string) error {
	var served string
	if _, err := readJSON(f.path(controlPlaneFolder, servedFile), &served); err != nil {
		return fmt.Errorf("%w: remove it", err)
	}
	from, fromErr := version.ParseGeneric(served)
	to, toErr := version.ParseGeneric(wanted)
	if fromErr == nil && toErr == nil && to.Minor() > from.Minor()+1 {
		return fmt.Errorf("spec.kubernetesVersion: the control plane last ran %s, and cannot skip 1.%d: roll that out first, with 'local-cluster start' and 'local-cluster rolling-update'",
			served, from.Minor()+1)
	}
	return nil
}

func (c *Cluster) noteServedVersion() error {
	var oldest *version.Version
	for _, in := range c.all() {
		if v, err := version.ParseGeneric(in.shape.Software.Kubernetes); err == nil && in.shape.Setup.Member > 0 && (oldest == nil || v.LessThan(oldest)) {
			oldest = v
		}
	}
	path, noted := c.folder.path(controlPlaneFolder, servedFile), ""
	if _, err := readJSON(path, &noted); err != nil || oldest == nil || oldest.String() == noted {
		return err
	}
	return writeJSON(path, oldest.String())
}
