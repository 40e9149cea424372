package inspect_test

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	v1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tropopause/tropopause/internal/access"
	clt "github.com/tropopause/tropopause/internal/cloudlooptest"
	"github.com/tropopause/tropopause/internal/inspect/doctor"
	"github.com/tropopause/tropopause/internal/inspecttest"
	"github.com/tropopause/tropopause/internal/localcloud/cloudapi"
	"github.com/tropopause/tropopause/internal/looptest"
	"github.com/tropopause/tropopause/internal/manifest"
	"github.com/tropopause/tropopause/internal/volumetest"
)

// hold writes the lease as a manager would have.
func (s *scene) hold(holder string, age time.Duration) {
	leases := s.Client.CoordinationV1().Leases(metav1.NamespaceSystem)
	_ = leases.Delete(s.T.Context(), "cloud-controller-manager", metav1.DeleteOptions{})
	volumetest.KindOf(s.T, leases).Create(&coordinationv1.Lease{
		ObjectMeta: metav1.ObjectMeta{Name: "cloud-controller-manager"},
		Spec:       coordinationv1.LeaseSpec{HolderIdentity: &holder, LeaseDurationSeconds: new(int32(300)), RenewTime: new(metav1.NewMicroTime(time.Now().Add(-age)))},
	})
}

func (s *scene) becomeAdmin() {
	s.Account = s.prefix + "admin"
	s.Install(s.Account, access.Rule("*", "*", "*"))
}

func TestAHealthyClusterHasNoProblemAndEachObjectIsExplained(t *testing.T) {
	s := newScene(t)
	instance := s.AddNode("a", clt.WithPodCIDRs("10.244.0.0/24"))
	s.AddService("web")
	s.addClass("disks", v1.PersistentVolumeReclaimDelete)
	claim := s.addClaim("data", "disks")
	p := s.manage()
	s.Eventually("it serves", s.Serves("web"))
	s.Eventually("there is a disk", s.hasDisks(1))
	p.Settle()
	s.bind(claim)
	p.Settle()

	s.says(s.Ask("doctor"), 0, "No problems.", "_tropopause leads", "region local", "the cluster's UID is", "all is granted for: cloud-node-controller", "Events could not be listed")
	for object, phrases := range map[string][]string{
		"node/a":           {clt.ProviderID(instance), "running", "10.244.0.0/24", "to a"},
		"svc/default/web":  {"service/default/web", "listener", "TCP/18080", "1 backend", "Ready: "},
		"PVC/default/data": {s.diskOf(claim), "not attached", "reclaim policy"},
	} {
		s.says(s.Ask("doctor", object), 0, phrases...)
	}
	s.says(s.Ask("doctor", "service/default/wbe"), 1, "did you mean service/default/web?")
}

func TestDoctorNamesAMissingRoleAndABindingToNone(t *testing.T) {
	s := newScene(t)
	s.hold("a_tropopause", 0)
	rbac, role := s.Client.RbacV1(), "tropopause:"+s.prefix
	s.Check(rbac.ClusterRoleBindings().Delete(t.Context(), role+"service-lb-controller", metav1.DeleteOptions{}))
	s.Check(rbac.ClusterRoles().Delete(t.Context(), role+"service-lb-controller", metav1.DeleteOptions{}))
	s.Check(rbac.ClusterRoles().Delete(t.Context(), role+"node-route-controller", metav1.DeleteOptions{}))
	s.Check(s.Client.CoreV1().ServiceAccounts(metav1.NamespaceSystem).Delete(t.Context(), s.prefix+"cloud-volume-controller", metav1.DeleteOptions{}))
	s.Eventually("the authorizer has noticed", func() error {
		account := rbacv1.Subject{Kind: rbacv1.ServiceAccountKind, Namespace: metav1.NamespaceSystem, Name: s.prefix + "node-route-controller"}
		return clt.Same(manifest.Allowed(t.Context(), s.Client, account, access.Permission{Verb: "list", Resource: "nodes"}) != nil, true)
	})
	check := func() doctor.Report {
		report := s.Doctor(2)
		s.Names(report, doctor.Problem, "permissions", s.prefix+"service-lb-controller may not", "patch services/status", "no role grants it", "the rbac command")
		s.Names(report, doctor.Problem, "permissions", "patch nodes/status", `"`+role+`node-route-controller" not found`)
		s.Names(report, doctor.OK, "permissions", "as system:serviceaccount:kube-system:"+s.prefix+"cloud-controller-manager,", "cloud-node-controller", "leader election")
		return report
	}
	check()
	s.becomeAdmin()
	s.Names(check(), doctor.Problem, "permissions", "cloud-volume-controller does not exist")
	s.Names(s.Doctor(2, "--user=nobody"), doctor.Problem, "permissions", "leader election", "nobody may not", "update leases")
}

func TestDoctorNamesTheWrongRegionOrAccount(t *testing.T) {
	s := newScene(t)
	s.AddNode("a", clt.WithLabel(v1.LabelTopologyRegion, "north"))
	s.Names(s.Doctor(2), doctor.Problem, "identity", "the region is wrong", "works in local", "set the region to north")

	s.EditNode("a", clt.WithLabel(v1.LabelTopologyRegion, "local"))
	s.Cloud.Inject(t, cloudapi.Fault{Kind: cloudapi.Empty})
	report := s.Doctor(2)
	s.Names(report, doctor.Problem, "identity", "the account", "node/a")
	s.Names(report, doctor.Skipped, "loops", "not rehearsed")
}

func TestDoctorNamesRejectedCredentialsAndBadConfigurationEvenWithNoCluster(t *testing.T) {
	s := newScene(t)
	write := func(name, text string) string {
		path := filepath.Join(t.TempDir(), name)
		s.Check(os.WriteFile(path, []byte(text), 0o600))
		return path
	}
	config := string(looptest.Must(os.ReadFile(s.Cloud.ConfigPath))(t))
	rejected := "--cloud-config=" + write("cloud.yaml", regexp.MustCompile(`/[^" ]*provider.token`).ReplaceAllString(config, write("token", "stale-secret")))
	s.Names(s.Doctor(2, rejected), doctor.Problem, "credentials", "rejects them", "tokenFile")
	if result := s.Ask("doctor", rejected); strings.Contains(result.String(), "stale-secret") {
		t.Errorf("the secret is shown: %s", result)
	}

	report := s.Doctor(2, rejected, "--master=https://127.0.0.1:1")
	s.Names(report, doctor.Problem, "cluster", "reaching the API server")
	s.Names(report, doctor.Problem, "credentials", "tokenFile")

	s.Names(s.Doctor(2, "--cloud-config="+write("cloud.yaml", "socket: here")), doctor.Problem, "config", "cloud.yaml", "line 1: socket must be")
	s.Names(s.Doctor(2, "--controllers=rout"), doctor.Problem, "config", `did you mean "route"`)
}

func TestDoctorSaysWhoHoldsTheLeaseAndWhatWaitsForIt(t *testing.T) {
	s := newScene(t)
	s.Names(s.Doctor(2), doctor.Problem, "lease", "no manager leads", "does not exist")
	s.hold("old_tropopause", time.Hour)
	s.Names(s.Doctor(2), doctor.Problem, "lease", "no manager leads", "old_tropopause last renewed the lease 60m ago")
	s.hold("control-1_7f3a", 0)
	s.Names(s.Doctor(0), doctor.Warning, "lease", "another manager holds the lease", "control-1_7f3a", "stop that manager")
	s.AddService("web")
	s.Names(s.Doctor(2), doctor.Problem, "objects", "service/default/web", "it has no address", "another manager holds the lease")
}

func TestDoctorGivesEachStuckObjectItsCauseAndFix(t *testing.T) {
	s := newScene(t)
	s.hold("a_tropopause", 0)
	s.AddNode("fine")
	s.Register("ghost", clt.Uninitialized)
	s.Cloud.SetState(t, s.AddNode("gone", clt.Ready(v1.ConditionUnknown)), cloudapi.Terminated)
	s.Register("elsewhere", clt.Uninitialized, clt.WithProviderID("gce://a/b/c"))
	s.AddService("sctp", func(service *v1.Service) { service.Spec.Ports[0].Protocol = v1.ProtocolSCTP })
	s.addClaim("classless", "absent")

	report := s.Doctor(2)
	s.Names(report, doctor.Problem, "objects", "node/ghost", "it has no instance", "kubectl delete node/ghost", "--provider-id")
	s.Names(report, doctor.Warning, "objects", "node/gone", "it has no instance", "the manager deletes the Node")
	s.Names(report, doctor.Problem, "objects", "service/default/sctp", "it has no address", "SCTP", "when the object is edited")
	s.Names(report, doctor.Problem, "objects", "pvc/default/classless", "it has no disk", `no StorageClass "absent"`)
	var subjects []string
	for _, f := range report.Findings {
		if f.Check == "objects" && f.Subject != "" {
			subjects = append(subjects, f.Subject)
		}
	}
	inspecttest.Same(t, "stuck objects", subjects, "node/ghost", "node/gone", "service/default/sctp", "pvc/default/classless")

	one := s.Doctor(0, "node/gone")
	s.Check(clt.Same(fmt.Sprint(one.Object.Changes), "[{node/gone cluster delete the Node   true false}]"))
	s.Names(s.Doctor(0, "node/elsewhere"), doctor.Skipped, "objects", "not in this cloud")
}

func TestAnOutageOfManyObjectsIsOneRow(t *testing.T) {
	s := newScene(t)
	for i := range 9 {
		s.AddService(fmt.Sprint("web", i))
	}
	s.says(s.Ask("doctor"), 2, "service/default/web0 and 8 more: it has no address", "10 problems")
}

func TestALoopThatOnlyWaitsIsNoProblem(t *testing.T) {
	s := newScene(t, "--controllers=*,-cloud-node")
	s.hold("a_tropopause", 0)
	s.AddNode("new", clt.Uninitialized)
	s.Names(s.Doctor(0), doctor.Warning, "objects", "the manager waits", "something else may yet initialise")
}

func TestAServiceOfNoClassIsNotStuckForAManagerOfOne(t *testing.T) {
	s := newScene(t, "--load-balancer-class=example.com/ours")
	s.hold("a_tropopause", 0)
	s.AddService("theirs")
	s.AddService("ours", func(service *v1.Service) { service.Spec.LoadBalancerClass = new("example.com/ours") })
	result := s.Ask("doctor")
	if s.says(result, 0, "service/default/ours: it has no address"); strings.Contains(result.Stdout, "theirs") {
		t.Error(result)
	}
}
