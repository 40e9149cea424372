package inspect_test

import (
	"context"
	"fmt"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	volumehelpers "k8s.io/component-helpers/storage/volume"

	clt "github.com/tropopause/tropopause/internal/cloudlooptest"
	"github.com/tropopause/tropopause/internal/inspecttest"
	"github.com/tropopause/tropopause/internal/localcloud/cloudapi"
	"github.com/tropopause/tropopause/internal/looptest"
	"github.com/tropopause/tropopause/internal/manager"
	"github.com/tropopause/tropopause/internal/manifest"
	"github.com/tropopause/tropopause/internal/volumetest"
)

const driver = "local.tropopause.dev"

func TestMain(m *testing.M) {
	// The tests play the core manager, so nothing would remove these finalizers.
	looptest.Main(m, "--disable-admission-plugins=StorageObjectInUseProtection")
}

// scene runs the commands as one would in the manager's pod: with its flags and its least rights.
type scene struct {
	*clt.Scene
	*inspecttest.Inspector
	api *volumetest.Cluster
	// prefix gives each test accounts and roles of its own.
	prefix string
}

var scenes int

func newScene(t *testing.T, flags ...string) *scene {
	scenes++
	s := &scene{Scene: clt.New(t), prefix: fmt.Sprint("t", scenes, "-")}
	s.api = volumetest.In(t, s.Scene.Env)
	s.Inspector = &inspecttest.Inspector{
		T: t, Env: s.Scene.Env, Run: s.execute, Account: s.prefix + "cloud-controller-manager",
		Flags:       s.Args("*", append([]string{"--use-service-account-credentials", "--service-account-prefix=" + s.prefix}, flags...)...),
		CloudWrites: func() int { return s.Cloud.Calls(t).Writes() },
	}
	s.Check(manifest.ApplyRBAC(t.Context(), s.Config, []byte(s.execute("", append([]string{"rbac"}, s.Flags...)...).Stdout)))
	return s
}

func (s *scene) execute(stdin string, args ...string) inspecttest.Result {
	return execute(s.T, s.Command(), strings.NewReader(stdin), args...)
}

func execute(t *testing.T, cmd *cobra.Command, stdin io.Reader, args ...string) inspecttest.Result {
	var stdout, stderr strings.Builder
	cmd.SetArgs(args)
	cmd.SetIn(stdin)
	cmd.SetOut(&stdout)
	cmd.SetErr(&stderr)
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	cmd.SetContext(logr.NewContext(ctx, logr.Discard()))
	code := manager.Execute(cmd)
	return inspecttest.Result{Stdout: stdout.String(), Stderr: stderr.String(), Code: code}
}

// manage runs a real manager.
func (s *scene) manage(flags ...string) *looptest.Process {
	return s.StartAs(s.Account, s.Command, append(s.Flags[:len(s.Flags):len(s.Flags)], flags...)...)
}

// settle runs one until the checks pass.
func (s *scene) settle(checks ...func() error) {
	s.T.Helper()
	p := s.manage()
	for _, check := range checks {
		s.Eventually("the manager has done its work", check)
	}
	p.Settle()
	p.Stop()
}

// addClaim hands one over, as the binder does.
func (s *scene) addClaim(name, class string) *v1.PersistentVolumeClaim {
	return s.api.Claims.Create(volumetest.Claim(name, func(claim *v1.PersistentVolumeClaim) {
		claim.Spec.StorageClassName, claim.Annotations = &class, map[string]string{volumehelpers.AnnStorageProvisioner: driver}
	}))
}

func (s *scene) addClass(name string, policy v1.PersistentVolumeReclaimPolicy) {
	s.api.Classes.Create(&storagev1.StorageClass{ObjectMeta: metav1.ObjectMeta{Name: name}, Provisioner: driver, ReclaimPolicy: &policy, AllowVolumeExpansion: new(true)})
}

func (s *scene) hasDisks(n int) func() error {
	return func() error { return clt.Same(len(s.Disks()), n) }
}

func volumeOf(claim *v1.PersistentVolumeClaim) string { return "pvc-" + string(claim.UID) }

func (s *scene) diskOf(claim *v1.PersistentVolumeClaim) string {
	return s.api.Volumes.Get(volumeOf(claim)).Spec.CSI.VolumeHandle
}

// bind does the binder's part.
func (s *scene) bind(claim *v1.PersistentVolumeClaim) {
	s.api.Claims.Edit(claim.Name, func(c *v1.PersistentVolumeClaim) { c.Spec.VolumeName = volumeOf(claim) })
	s.api.Claims.EditStatus(claim.Name, func(c *v1.PersistentVolumeClaim) {
		c.Status.Phase, c.Status.Capacity = v1.ClaimBound, c.Spec.Resources.Requests
	})
}

func (s *scene) askToAttach(claim *v1.PersistentVolumeClaim, node string) {
	s.api.Attachments.Create(&storagev1.VolumeAttachment{
		ObjectMeta: metav1.ObjectMeta{Name: claim.Name},
		Spec:       storagev1.VolumeAttachmentSpec{Attacher: driver, NodeName: node, Source: storagev1.VolumeAttachmentSource{PersistentVolumeName: new(volumeOf(claim))}},
	})
}

// writesSince lists the calls that asked the cloud for a change, with their counts.
func (s *scene) writesSince(before cloudapi.Calls) (writes []string) {
	for operation, n := range s.Cloud.Calls(s.T) {
		if !operation.IsRead() && n > before[operation] {
			// How many writes the backends take depends on when the Nodes change.
			if operation == cloudapi.OpSetBackends {
				n = before[operation] + 1
			}
			writes = append(writes, fmt.Sprint(n-before[operation], " ", operation))
		}
	}
	return writes
}

func (s *scene) says(result inspecttest.Result, code int, phrases ...string) {
	s.T.Helper()
	for _, phrase := range phrases {
		if result.Code != code || !strings.Contains(result.Stdout+result.Stderr, phrase) {
			s.T.Errorf("want the exit code %d and %q, got %s", code, phrase, result)
		}
	}
}
