package localcluster

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/tropopause/tropopause/internal/clusterspec"
	"github.com/tropopause/tropopause/internal/clusterspec/shape"
	"github.com/tropopause/tropopause/internal/clusterspec/specfile"
	"github.com/tropopause/tropopause/internal/localcloud"
	"github.com/tropopause/tropopause/internal/localcloud/cloudapi"
	"github.com/tropopause/tropopause/internal/programs"
)

func TestOnlyInstancesOfTheAppliedSpecOutliveAChangeOfSetup(t *testing.T) {
	f, applied, wanted := createdFolder(t), specfile.Defaults(), specfile.Defaults()
	applied.Groups[0].Spec.Count = 1
	// A start with three nodes has booted them, and then failed.
	failed, err := shape.All(specfile.Defaults(), nil)
	check(t, err)
	cloud, err := localcloud.Create(t.Context(), CloudDir(f.dir), localcloud.Options{})
	check(t, err)
	defer cloud.Close()
	c := &Cluster{folder: f, Cloud: cloud.Client(), instances: map[string]*instance{}}
	defer c.Cloud.Close()
	for _, s := range failed[1:] {
		machine, err := c.Cloud.CreateInstance(t.Context(), cloudapi.InstanceSpec{Name: s.Name, Zone: s.Setup.Zone})
		check(t, err)
		check(t, f.writeRecord(record{ID: machine.ID, Shape: s, Booted: true}))
	}
	wanted.Groups[0].Spec.Labels = map[string]string{"mended": "yes"}
	c.current, err = Plan{Spec: wanted}.target()
	check(t, err)
	check(t, c.findInstances(t.Context(), applied))
	for _, s := range c.current.withRole(clusterspec.Node) {
		if replaced := c.instance(s.Name).lostCause(s); replaced == (s.Name == "node-1") {
			t.Errorf("%s is replaced: %t", s.Name, replaced)
		}
	}
}

func TestNoSpecIsStoredBeforeItsTokens(t *testing.T) {
	f, spec := createdFolder(t), specfile.Defaults()
	spec.Cluster.Spec.BootstrapTokens = []clusterspec.BootstrapToken{{Token: "abcdef.0123456789abcdef"}}
	check(t, f.commit(spec))
	if issued, err := f.issuedTokens(); err != nil || issued["abcdef"].Secret != "0123456789abcdef" {
		t.Errorf("got %v, %v", issued, err)
	}
}

func TestOnlyADeletionThatHasBegunIsFinished(t *testing.T) {
	f := createdFolder(t)
	check(t, FinishDeletion(f.dir))
	wantEntries(t, f.dir, appliedFile, controlPlaneFolder, markFile)
	check(t, os.WriteFile(f.path(deletingFile), nil, 0o600))
	check(t, FinishDeletion(f.dir))
	wantEntries(t, f.dir, markFile)
}

func TestAVersionMustBeRolledOutBeforeTheNext(t *testing.T) {
	c := &Cluster{folder: createdFolder(t), instances: map[string]*instance{}}
	check(t, c.folder.checkVersionStep("1.34.3"))
	for member, version := range []string{"1.29.0", "1.32.3", "1.31.4"} {
		c.add(&instance{shape: shape.Shape{Name: version, Setup: shape.Setup{Member: member}, Software: shape.Software{Kubernetes: version}}})
	}
	check(t, c.noteServedVersion())
	check(t, c.folder.checkVersionStep("1.32.9"))
	wantError(t, c.folder.checkVersionStep("1.33.0"), "last ran 1.31.4, and cannot skip 1.32")
}

func TestTheDefaultSpecCanBeStoredWithAnyVersionThatItIsGiven(t *testing.T) {
	assets := t.TempDir()
	for _, name := range programs.Kubernetes() {
		check(t, os.WriteFile(filepath.Join(assets, name), nil, 0o700))
	}
	t.Setenv("KUBEBUILDER_ASSETS", assets)
	f, spec := createdFolder(t), specfile.Defaults()
	s := &spec.Cluster.Spec
	s.CoreManager.Implementation, s.CloudManager.Implementation = clusterspec.None, clusterspec.None
	s.Addons.Dashboard.Enabled = true

	t.Setenv(programs.VersionVariable, "1.30.9")
	plan, err := NewPlan(t.Context(), Options{Dir: f.dir, Spec: spec, Progress: t.Output()})
	check(t, err)
	check(t, f.commit(plan.Spec))
	_, err = f.applied()
	check(t, err)

	t.Setenv(programs.VersionVariable, "1.26.0")
	_, err = NewPlan(t.Context(), Options{Dir: f.dir, Spec: spec, Progress: t.Output()})
	wantError(t, err, "1.27.0 or later")
}
