package azure

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	coordinationv1 "k8s.io/api/coordination/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tropopause/tropopause/internal/ccmtest"
	"github.com/tropopause/tropopause/internal/cloudlooptest"
	"github.com/tropopause/tropopause/internal/looptest"
	"github.com/tropopause/tropopause/internal/volumetest"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/annotation"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/arm"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/azuretest"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/balancer"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/disks"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/machines"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/routes"
	"github.com/tropopause/tropopause/test/armsim"
)

const clusterName, account = "prod", "azure-cloud-controller-manager"

func TestMain(m *testing.M) { os.Exit(ccmtest.Run(m)) }

// stage is a cluster and its subscription, in which the manager has the least role.
type stage struct {
	*ccmtest.Stage
	cloud            *azuretest.Cloud
	public, internal arm.ID
}

func newStage(t *testing.T) *stage {
	cloud := azuretest.Start(t)
	cloud.AllowOnly(machines.Needs, routes.Needs, balancer.Needs, disks.Needs)
	cloud.Tune(func(b *armsim.Behaviour) { b.RequireIfMatch = true })
	s := &stage{ccmtest.New(t), cloud, cloud.Group.Network("loadBalancers", clusterName), cloud.Group.Network("loadBalancers", clusterName+"-internal")}
	s.Environment, s.AnnotationPrefix = cloud.Env(), annotation.Prefix
	return s
}

func (s *stage) writeConfig(changes ...map[string]any) string {
	return s.Write("azure.json", string(s.cloud.Config(changes...)))
}

func (s *stage) flags(more ...string) []string {
	return append([]string{
		"--cloud-provider=azure", "--cloud-config=" + s.writeConfig(), "--cluster-name=" + clusterName, "--cluster-cidr=10.244.0.0/16",
		"--allocate-node-cidrs", "--use-service-account-credentials", "--service-account-prefix=azure-",
	}, more...)
}

// manage runs the program with each loop under its own account and only the roles that it prints.
func (s *stage) manage(more ...string) (stop func() string) {
	s.Grant(s.flags(more...)...)
	return s.Manage(account, s.flags(more...)...)
}

// register adds Nodes as the official node manager leaves them.
func (s *stage) register(all ...azuretest.Machine) {
	for i, node := range azuretest.Nodes(all...) {
		node.Spec.PodCIDR = fmt.Sprintf("10.244.%d.0/24", i)
		s.Nodes.Create(node)
	}
}

func (s *stage) address(service string) string {
	return s.Services.Get(service).Status.LoadBalancer.Ingress[0].IP
}

func (s *stage) lease() coordinationv1.LeaseSpec {
	return looptest.Must(s.Client.CoordinationV1().Leases(metav1.NamespaceSystem).Get(s.T.Context(), "cloud-controller-manager", metav1.GetOptions{}))(s.T).Spec
}

func TestABadConfigStopsTheProgramWithEveryMistake(t *testing.T) {
	s := newStage(t)
	const secret = `a "quoted" \secret`
	text := string(s.cloud.Config(map[string]any{"loadBalancerSku": "huge", "vmType": "pets", "aadClientSecret": secret}))
	bad := []string{"--cloud-provider=azure", "--cloud-config=" + s.Write("azure.json", "\ufeff"+strings.ReplaceAll(text, "\n", "\r\n"))}
	for _, args := range [][]string{append([]string{"check-config"}, bad...), append(bad, s.Kubeconfig("nobody"), "--secure-port=0")} {
		output, err := s.Output(args...)
		_, exited := errors.AsType[*exec.ExitError](err)
		if !exited || !strings.Contains(output, "azure.json") || !strings.Contains(output, "loadBalancerSku") || !strings.Contains(output, "vmType") || strings.Contains(output, "quoted") {
			t.Errorf("%s gave %v:\n%s", args[0], err, output)
		}
	}
	output, err := s.Output("check-config", "--cloud-provider=azure", "--cloud-config="+s.writeConfig(map[string]any{"vnetNmae": "a", "aadClientSecret": secret}))
	if err != nil || !strings.Contains(output, s.cloud.Subscription) || !strings.Contains(output, `did you mean "vnetName"`) || strings.Contains(output, "quoted") {
		t.Errorf("check-config gave %v:\n%s", err, output)
	}
	if calls := s.cloud.Calls(); len(calls)+len(s.cloud.Logins()) > 0 {
		t.Errorf("calls were made:%s", calls)
	}
}

func TestASwappedSecretIsUsedWithNoRestartAndAMalformedOneIsNot(t *testing.T) {
	for name, fromSecret := range map[string]bool{"mounted": false, "watched": true} {
		t.Run(name, func(t *testing.T) {
			s := newStage(t)
			secrets := volumetest.KindOf(t, s.Client.CoreV1().Secrets(metav1.NamespaceDefault))
			store, flags := func(text []byte) { s.Write("azure.json", string(text)) }, []string{}
			if fromSecret {
				secrets.Create(&v1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "azure"}, Data: map[string][]byte{"cloud-config": s.cloud.Config()}})
				store = func(text []byte) {
					secrets.Edit("azure", func(secret *v1.Secret) { secret.Data["cloud-config"] = text })
				}
				flags = []string{"--cloud-config=", "--cloud-config-secret-name=azure", "--cloud-config-secret-namespace=default"}
			}
			serves := func(name string) {
				t.Helper()
				s.AddService(name)
				s.WaitForCondition(name, "Ready", "")
			}
			s.register(s.cloud.AddVM("vm"))
			stop := s.manage(flags...)
			serves("first")
			leader := s.lease()

			const rotated = `the "next" \secret`
			s.cloud.SetIdentity(armsim.Identity{ClientID: azuretest.ClientID, Secret: rotated})
			s.cloud.RevokeTokens(azuretest.ClientID)
			s.AddService("refused")
			s.WaitForCondition("refused", "Failed", "aadClientSecret")
			next := s.cloud.Config(map[string]any{"aadClientSecret": rotated})
			store(next)
			s.WaitForCondition("refused", "Ready", "")

			store(next[:len(next)-10])
			s.WaitForLog("last good")
			s.cloud.RevokeTokens(azuretest.ClientID)
			serves("last")
			s.Check(cloudlooptest.Same(s.lease().AcquireTime, leader.AcquireTime))
			if log := stop(); strings.Contains(log, azuretest.ClientSecret) || strings.Contains(log, `\secret`) {
				t.Errorf("the log has a secret:\n%s", log)
			}
		})
	}
}

// The bodies of the requests for the loops' tokens hold those tokens.
func TestNoVerbosityLogsABody(t *testing.T) {
	s := newStage(t)
	stop := s.manage("--v=10", "--vmodule=request=10")
	s.register(s.cloud.AddVM("a"))
	s.AddService("web")
	s.WaitForCondition("web", "Ready", "")
	log := stop()
	if !strings.Contains(log, "/token") || !strings.Contains(log, "Verbosity is limited") || strings.Contains(log, " Body\"") {
		t.Errorf("want a log with the token requests and the limit, and with no body; it has %d bodies", strings.Count(log, " Body\""))
	}
}
